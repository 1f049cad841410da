"""The log, its projections, leases and checkpoints."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MOMENT = sa.DateTime(timezone=True)
JSON = sa.Text().with_variant(sa.JSON(), "postgresql")


def create(table: str, key: dict[str, Any], required: dict[str, Any], **optional: Any) -> None:
    op.create_table(
        table,
        sa.Column("cluster", sa.Text, primary_key=True),
        *(sa.Column(name, kind, primary_key=True) for name, kind in key.items()),
        *(sa.Column(name, kind, nullable=False) for name, kind in required.items()),
        *(sa.Column(name, kind) for name, kind in optional.items()),
    )


def upgrade() -> None:
    by_position = {"position": sa.BigInteger}
    sizes = dict.fromkeys(("floor", "claimed", "desired", "count"), sa.Integer)
    told = {"at": MOMENT, "author": sa.Text, "kind": sa.Text, "event": JSON, "note": sa.Text}

    create(
        "heads",
        {},
        {"log_id": sa.Text, **by_position, "token": sa.Text, "disrupted_position": sa.BigInteger},
        cluster_uid=sa.Text,
    )
    create(
        "events",
        by_position,
        {**told, "token": sa.Text, "previous": sa.Text, "skippable": sa.Boolean},
        basis_position=sa.BigInteger,
        basis_at=MOMENT,
        basis_logic=sa.Integer,
    )
    create("intents", {"group_name": sa.Text}, {**sizes, "intent": JSON})
    create("history", by_position, {"group_name": sa.Text, **told}, **sizes)
    op.create_index("history_by_group", "history", ["cluster", "group_name", "at"])
    create(
        "leases",
        {"role": sa.Text},
        {"holder": sa.Text, "epoch": sa.BigInteger, "expires_at": MOMENT},
    )
    create("checkpoints", by_position, {"at": MOMENT, "state": sa.LargeBinary})

    schema_version = op.create_table(
        "schema_version",
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("oldest_program", sa.Integer, nullable=False),
    )
    op.bulk_insert(schema_version, [{"version": 1, "oldest_program": 1}])
