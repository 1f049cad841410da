"""The log, its projections and their views, leases and checkpoints."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from migrations.views import first_views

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


def index(name: str, table: str, columns: str, where: str = "") -> None:
    condition = sa.text(where) if where else None
    op.create_index(
        name, table, columns.split(), sqlite_where=condition, postgresql_where=condition
    )


def texts(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), sa.Text)


def moments(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), MOMENT)


def upgrade() -> None:
    by_position = {"position": sa.BigInteger}
    sizes = dict.fromkeys(("floor", "claimed", "desired", "count"), sa.Integer)
    told = {"at": MOMENT, "author": sa.Text, "kind": sa.Text, "event": JSON, "note": sa.Text}

    create(
        "heads",
        {},
        {"log_id": sa.Text, **by_position, "token": sa.Text, "disrupted_position": sa.BigInteger},
        cluster_uid=sa.Text,
        pods_wait=sa.Boolean,
    )
    create(
        "events",
        by_position,
        {**told, "token": sa.Text, "previous": sa.Text, "skippable": sa.Boolean},
        basis_position=sa.BigInteger,
        basis_at=MOMENT,
        basis_logic=sa.Integer,
    )
    create(
        "intents",
        {"group_name": sa.Text},
        {**sizes, "intent": JSON},
        **texts("claims holds roll"),
        removals=sa.Integer,
        changed_at=MOMENT,
    )
    create(
        "history",
        by_position,
        {"group_name": sa.Text, **told},
        **sizes,
        desired_before=sa.Integer,
        count_before=sa.Integer,
        **texts("who reason why"),
    )
    create_lives()
    create_indexes()
    for name, query in first_views(op.get_bind().dialect.name).items():
        op.get_bind().exec_driver_sql(f"CREATE VIEW {name} AS {query}")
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


def create_lives() -> None:
    by_position = {"position": sa.BigInteger}
    create(
        "spans",
        {**by_position, **texts("group_name kind name")},
        {**texts("who note state"), "replaced": sa.Integer, "started_at": MOMENT},
        ended_at=MOMENT,
        why=sa.Text,
    )
    create("prices", texts("group_name"), {"price": sa.Double})
    create(
        "machine_lives",
        {"machine": sa.Text, **by_position},
        {
            **texts("uid group_name"),
            **moments("seen_at priced_at"),
            "found": sa.Boolean,
            "accrued": sa.Double,
        },
        price=sa.Double,
        **moments("ready_at gone_at"),
        **texts("node instance zone removed_by reason why"),
    )
    create(
        "node_standings",
        texts("node"),
        {},
        **moments("ready_at since"),
        **texts("instance reason pod budget detail"),
    )
    create(
        "waits",
        {**by_position, "pod": sa.Text},
        {**texts("namespace shape"), **moments("created_at started_at")},
        ended_at=MOMENT,
        seconds=sa.Double().with_variant(sa.Numeric(14, 3), "postgresql"),
        node=sa.Text,
    )
    create(
        "sleeps",
        {**by_position, "workload": sa.Text},
        {"who": sa.Text, "replicas": sa.Integer, "hourly_saving": sa.Double, "slept_at": MOMENT},
        woke_at=MOMENT,
        woke_to=sa.Integer,
        **texts("namespace reason detail"),
    )


def create_indexes() -> None:
    index("history_by_group", "history", "cluster group_name at")
    index("steps_by_time", "history", "at", "who IS NOT NULL")
    index("foreign_writes_by_time", "history", "at", "kind = 'foreign_write_seen'")
    index("open_spans", "spans", "cluster group_name", "ended_at IS NULL")
    index("living_machines", "machine_lives", "cluster machine", "gone_at IS NULL")
    index("living_machines_by_node", "machine_lives", "cluster node", "gone_at IS NULL")
    index("booting_machines", "machine_lives", "cluster ready_at", "gone_at IS NULL")
    index("machines_by_end", "machine_lives", "gone_at", "gone_at IS NOT NULL")
    index("nodes_by_instance", "node_standings", "cluster instance")
    index("sleeps_by_workload", "sleeps", "cluster workload position")
    index("open_sleeps", "sleeps", "cluster workload", "woke_at IS NULL")
    index("open_waits", "waits", "cluster pod", "ended_at IS NULL")
    index("waits_by_time", "waits", "started_at")
    index("waits_by_namespace", "waits", "cluster namespace started_at seconds node")
