"""The documented views. They have the same columns on both databases, and so no booleans."""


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


def first_views(dialect: str) -> dict[str, str]:
    """As the first migration makes them. A change is a new migration, with its own function."""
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
                roll, {sql.number("price")} AS hourly_price, changed_at
            FROM intents LEFT JOIN prices USING (cluster, group_name)""",
        "machine_lifetimes": f"""
            SELECT cluster, group_name, machine, node, zone, seen_at, ready_at, gone_at,
                CASE WHEN NOT found AND ready_at >= seen_at
                    THEN {sql.seconds("seen_at", "ready_at")} END AS boot_seconds,
                {lasted("seen_at", "gone_at")} / 3600 AS hours,
                {sql.number("price")} AS hourly_price, {sql.number(cost)} AS cost,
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
                CASE kind WHEN 'roll' THEN who ELSE why END AS who, state, started_at, ended_at,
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
