"""The tables as the code sees them. Only the migrations create them."""

from datetime import UTC, datetime

import sqlalchemy as sa


class Moment(sa.TypeDecorator[datetime]):
    """SQLite keeps no zone, so every time is stored as UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC)


# Not jsonb, which reorders keys and refuses \u0000: replay needs back exactly what was written.
Json = sa.Text().with_variant(sa.JSON(), "postgresql")

metadata = sa.MetaData()

schema_version = sa.Table(
    "schema_version",
    metadata,
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("oldest_program", sa.Integer, nullable=False),
)

heads = sa.Table(
    "heads",
    metadata,
    sa.Column("cluster", sa.Text, primary_key=True),
    sa.Column("cluster_uid", sa.Text),
    sa.Column("log_id", sa.Text, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("disrupted_position", sa.BigInteger, nullable=False),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("cluster", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("previous", sa.Text, nullable=False),
    sa.Column("at", Moment, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("event", Json, nullable=False),
    sa.Column("basis_position", sa.BigInteger),
    sa.Column("basis_at", Moment),
    sa.Column("basis_logic", sa.Integer),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("skippable", sa.Boolean, nullable=False),
)

intents = sa.Table(
    "intents",
    metadata,
    sa.Column("cluster", sa.Text, primary_key=True),
    sa.Column("group_name", sa.Text, primary_key=True),
    sa.Column("floor", sa.Integer, nullable=False),
    sa.Column("claimed", sa.Integer, nullable=False),
    sa.Column("desired", sa.Integer, nullable=False),
    sa.Column("count", sa.Integer, nullable=False),
    sa.Column("intent", Json, nullable=False),
)

history = sa.Table(
    "history",
    metadata,
    sa.Column("cluster", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("at", Moment, nullable=False),
    sa.Column("group_name", sa.Text, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("floor", sa.Integer),
    sa.Column("claimed", sa.Integer),
    sa.Column("desired", sa.Integer),
    sa.Column("count", sa.Integer),
    sa.Column("event", Json, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Index("history_by_group", "cluster", "group_name", "at"),
)

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("cluster", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("expires_at", Moment, nullable=False),
)

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("cluster", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("at", Moment, nullable=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
)


def of_cluster(table: sa.Table) -> sa.ColumnElement[bool]:
    """For statements that are built once, and run with the parameter `of`."""
    return table.c.cluster == sa.bindparam("of")
