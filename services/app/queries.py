"""The SQL behind `tidemark history` and `tidemark sql`."""

from datetime import UTC, datetime
from random import Random

import sqlalchemy as sa

from events.wording import listed
from services.app.storage import LogStorage
from services.common.errors import SetupError
from services.common.names import called
from services.common.times import When
from services.history.cost.recorder import record_costs
from store import heads
from store.database import SqlDatabase, open_database
from store.history import steps
from store.log import Log
from store.tables import history
from store.transfer import FileCopy

MOST_NAMES = 10
BEGINNING, END = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


async def size_changes(
    storage: LogStorage,
    group: str | None,
    since: When | None,
    until: When | None,
    limit: int,
    all_clusters: bool,
) -> list[steps.SizeChange]:
    bounds = [_bound(when, is_start) for when, is_start in ((since, True), (until, False)) if when]

    def select(sql: sa.Connection, clusters: list[str]) -> list[steps.SizeChange]:
        known = sorted({name for each in clusters for name in steps.group_names(sql, each)})
        storage.on_groups(known)
        scope = [] if all_clusters else [history.c.cluster == clusters[0]]
        if group:
            scope.append(history.c.group_name.in_(groups_named(group, known)))
        return steps.latest(sql, limit, *scope, *bounds)

    if all_clusters:
        async with storage.open() as opened:
            return await opened.read(lambda sql: select(sql, heads.clusters(sql)))
    async with storage.open_log() as log:
        return await log.database.read(lambda sql: select(sql, [log.cluster]))


def _bound(when: When, is_start: bool) -> sa.ColumnElement[bool]:
    column, value = (history.c.at, when.at) if when.at else (history.c.position, when.position)
    return column >= value if is_start else column <= value


def groups_named(typed: str, known: list[str]) -> list[str]:
    if found := called(typed, known):
        return found
    raise SetupError(
        f"No group {typed!r} is in the history. It has {listed(known, MOST_NAMES) or 'none yet'}."
    )


async def query_parameters(
    database: SqlDatabase, cluster: str, since: When | None, until: When | None
) -> dict[str, str | datetime]:
    log = Log(database, cluster, Random())
    start = await time_of(log, since) if since else BEGINNING
    return {"cluster": cluster, "from": start, "to": await time_of(log, until) if until else END}


async def time_of(log: Log, when: When) -> datetime:
    if when.at or not when.position:
        return when.at or BEGINNING
    tail = await log.tail(when.position - 1, most=1)
    if not tail.entries or tail.entries[0].position != when.position:
        raise SetupError(
            f"The log of {log.cluster!r} does not hold position {when.position}. "
            "Give a time instead."
        )
    return tail.entries[0].at


async def meter_a_file(database: SqlDatabase) -> None:
    """Fill the views of costs in an export's throwaway copy, since no Tidemark runs on that."""
    if isinstance(database, FileCopy):
        async with open_database(database.url.target) as writable:
            log = Log(writable, database.header.cluster, Random())
            await record_costs(log, at_least=database.header.last)


def views(connection: sa.Connection) -> dict[str, list[str]]:
    inspector = sa.inspect(connection)
    names = sorted(inspector.get_view_names())
    return {name: [each["name"] for each in inspector.get_columns(name)] for name in names}
