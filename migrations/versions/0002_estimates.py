"""Marks the prices that are only estimates, in two tables and in the views of them.

Databases that this changed exist, so it never changes, and imports nothing that could.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("prices", "machine_lives"):
        op.add_column(table, sa.Column("estimated", sa.Integer))
    connection = op.get_bind()
    is_postgres = connection.dialect.name == "postgresql"
    for name, query in views(is_postgres).items():
        if is_postgres:
            # This keeps the view's grants, and the views that users have built on it.
            connection.exec_driver_sql(f"CREATE OR REPLACE VIEW {name} AS {query}")
        else:
            connection.exec_driver_sql(f"DROP VIEW {name}")
            connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}")
    op.execute("UPDATE schema_version SET version = 2")


def views(is_postgres: bool) -> dict[str, str]:
    """Each is as it was, with one more column at its end."""

    def seconds(start: str, end: str) -> str:
        if is_postgres:
            return f"round(extract(epoch FROM {end} - {start})::numeric, 3)"
        return f"round((julianday({end}) - julianday({start})) * 86400, 3)"

    def number(expression: str) -> str:
        return f"({expression})::numeric" if is_postgres else expression

    last = "SELECT at FROM events e WHERE e.cluster = t.cluster ORDER BY position DESC LIMIT 1"
    now = "now()" if is_postgres else "'now'"
    end = f"coalesce(gone_at, ({last}), {now})"
    cost = f"accrued + price * {seconds('priced_at', end)} / 3600"
    # Nothing says where an older release's prices came from, so they count as estimates.
    mark = "CASE WHEN price IS NOT NULL THEN coalesce(estimated, 1) END AS price_is_estimated"
    return {
        "current_intents": f"""
            SELECT cluster, group_name, floor, claimed, desired, count, claims, holds, removals,
                roll, {number("price")} AS price, changed_at, {mark}
            FROM intents LEFT JOIN prices USING (cluster, group_name)""",
        "machine_lifetimes": f"""
            SELECT cluster, group_name, machine, node, zone, seen_at, ready_at, gone_at,
                CASE WHEN NOT found AND ready_at >= seen_at
                    THEN {seconds("seen_at", "ready_at")} END AS boot_seconds,
                {seconds("seen_at", end)} / 3600 AS hours,
                {number("price")} AS price, {number(cost)} AS cost,
                removed_by, reason, why, {mark}
            FROM machine_lives t""",
    }
