"""Opening a cluster's log, for the commands that work from the database alone."""

import random
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path

from services.cli.flags.options import DEFAULT_CLUSTER
from services.cli.output.logs import configure_logs
from services.cli.output.progress import progress
from services.common.errors import SetupError
from services.runtime.follower import Follower
from store import heads
from store.archive import is_archive
from store.bus import Bus, LocalBus
from store.database import SqlDatabase, open_database
from store.log import Log
from store.transfer import FileCopy, open_file


def open_bus(nats: str | None) -> AbstractAsyncContextManager[Bus]:
    if not nats:
        return nullcontext(LocalBus())
    from store.nats_bus import open_nats

    return open_nats(nats)


@asynccontextmanager
async def open_storage(database: str) -> AsyncIterator[SqlDatabase]:
    """A database, or an exported file as a database that cannot be written."""
    path = Path(database.removeprefix("sqlite:///"))
    async with AsyncExitStack() as stack:
        if is_archive(path):
            with progress("Reading the file") as advance:
                copy = await stack.enter_async_context(open_file(path, advance))
            yield copy
        else:
            yield await stack.enter_async_context(open_database(database))


@asynccontextmanager
async def open_log(database: str, cluster: str) -> AsyncIterator[Log]:
    configure_logs()
    async with open_storage(database) as opened:
        if isinstance(opened, FileCopy) and cluster == DEFAULT_CLUSTER:
            cluster = opened.header.cluster
        log = Log(opened, cluster, random.Random())
        known = await log.clusters()
        _require(cluster, known)
        yield log


async def cluster_meant(database: SqlDatabase, cluster: str) -> str:
    """For commands that see every cluster: left unnamed, it is "default", or else the first."""
    known = await database.read(heads.clusters)
    if known and cluster == DEFAULT_CLUSTER and cluster not in known:
        return known[0]
    _require(cluster, known)
    return cluster


def _require(cluster: str, known: list[str]) -> None:
    if known and cluster not in known:
        raise SetupError(
            f"The database has no cluster {cluster!r}. "
            f"Pass --cluster with one of: {', '.join(known)}."
        )


async def follow_each(database: str) -> AsyncIterator[Follower]:
    """A follower for each cluster in turn, so that one state is held at once. Catch it up."""
    configure_logs()
    async with open_storage(database) as opened:
        for cluster in await opened.read(heads.clusters):
            log = Log(opened, cluster, random.Random())
            yield Follower(log, LocalBus(), random.Random(), may_write=False)


@asynccontextmanager
async def follow(database: str, cluster: str, nats: str | None = None) -> AsyncIterator[Follower]:
    """A follower that has caught up."""
    async with open_log(database, cluster) as log, open_bus(nats) as bus:
        follower = Follower(log, bus, random.Random(), may_write=False)
        await follower.catch_up()
        yield follower
