"""The log, its projections and their views, leases and checkpoints.

Databases that this made exist, so it never changes, and imports nothing that could.
"""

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
    for name, query in views(op.get_bind().dialect.name).items():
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
        {**texts("who note phase"), "replaced": sa.Integer, "started_at": MOMENT},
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


class Sqlite:
    now = "'now'"

    def seconds(self, start: str, end: str) -> str:
        return f"round((julianday({end}) - julianday({start})) * 86400, 3)"

    def number(self, expression: str) -> str:
        return expression


class Postgres:
    """Its numbers are numeric, since round(x, 2) takes no other kind."""

    now = "now()"

    def seconds(self, start: str, end: str) -> str:
        return f"round(extract(epoch FROM {end} - {start})::numeric, 3)"

    def number(self, expression: str) -> str:
        return f"({expression})::numeric"


def views(dialect: str) -> dict[str, str]:
    """The documented views. They have the same columns on both databases, and so no booleans."""
    sql = Postgres() if dialect == "postgresql" else Sqlite()

    def lasted(start: str, end: str) -> str:
        """What has not ended counts up to the log's last event, so an old file stays as it was."""
        last = "SELECT at FROM events e WHERE e.cluster = t.cluster ORDER BY position DESC LIMIT 1"
        return sql.seconds(start, f"coalesce({end}, ({last}), {sql.now})")

    cost = f"accrued + price * {lasted('priced_at', 'gone_at')} / 3600"
    slept = f"{lasted('slept_at', 'woke_at')} / 3600"
    return {
        "scaling_history": """
            SELECT cluster, position, at, group_name, desired_before AS from_size,
                desired AS to_size, floor, claimed, who, reason, why, nullif(note, '') AS note
            FROM history WHERE who IS NOT NULL""",
        "current_intents": f"""
            SELECT cluster, group_name, floor, claimed, desired, count, claims, holds, removals,
                roll, {sql.number("price")} AS price, changed_at
            FROM intents LEFT JOIN prices USING (cluster, group_name)""",
        "machine_lifetimes": f"""
            SELECT cluster, group_name, machine, node, zone, seen_at, ready_at, gone_at,
                CASE WHEN NOT found AND ready_at >= seen_at
                    THEN {sql.seconds("seen_at", "ready_at")} END AS boot_seconds,
                {lasted("seen_at", "gone_at")} / 3600 AS hours,
                {sql.number("price")} AS price, {sql.number(cost)} AS cost,
                removed_by, reason, why
            FROM machine_lives t""",
        "pod_waits": f"""
            SELECT cluster, namespace, pod, shape, started_at, ended_at,
                coalesce(seconds, {lasted("started_at", "NULL")}) AS seconds,
                CASE WHEN seconds IS NULL THEN 'waiting' WHEN node IS NULL THEN 'gone'
                    ELSE 'scheduled' END AS outcome, node
            FROM waits t""",
        "rolls": f"""
            SELECT cluster, group_name, CASE kind WHEN 'roll' THEN name END AS roll,
                CASE kind WHEN 'roll' THEN why ELSE 'foreign' END AS cause,
                CASE kind WHEN 'roll' THEN who ELSE why END AS who, phase,
                started_at, ended_at,
                {lasted("started_at", "ended_at")} AS seconds,
                CASE kind WHEN 'roll' THEN replaced END AS replaced, nullif(note, '') AS note
            FROM spans t WHERE kind = 'roll' OR name = 'rollout'""",
        "holds": f"""
            SELECT cluster, group_name, name AS hold, who, why, started_at, ended_at,
                {lasted("started_at", "ended_at")} AS seconds
            FROM spans t WHERE kind = 'hold'""",
        "foreign_writes": """
            SELECT cluster, position, at, group_name, count_before AS from_count,
                count AS to_count, who, reason, why
            FROM history WHERE kind = 'foreign_write_seen'""",
        "scale_down_blockers": """
            SELECT n.cluster, m.group_name, n.node, n.reason, n.pod, n.budget, n.detail, n.since
            FROM node_standings n LEFT JOIN machine_lives m
                ON m.cluster = n.cluster AND m.node = n.node AND m.gone_at IS NULL
            WHERE n.reason IS NOT NULL""",
        "workload_sleeps": f"""
            SELECT cluster, namespace, workload, who, slept_at, woke_at, {slept} AS hours,
                replicas, {sql.number("hourly_saving")} AS hourly_saving,
                {sql.number(f"hourly_saving * {slept}")} AS saved, woke_to, reason, detail
            FROM sleeps t""",
    }
