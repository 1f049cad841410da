"""Opening a cluster's log, for the commands that work from the database alone."""

import random
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from services.cli.logs import configure_logs
from services.errors import SetupError
from services.runtime.follower import Follower
from store.bus import Bus, LocalBus
from store.database import open_database
from store.log import Log


def open_bus(nats: str | None) -> AbstractAsyncContextManager[Bus]:
    if not nats:
        return nullcontext(LocalBus())
    from store.nats_bus import open_nats

    return open_nats(nats)


@asynccontextmanager
async def open_log(database: str, cluster: str) -> AsyncIterator[Log]:
    configure_logs()
    async with open_database(database) as opened:
        log = Log(opened, cluster, random.Random())
        known = await log.clusters()
        if known and cluster not in known:
            raise SetupError(
                f"The database has no cluster {cluster!r}. "
                f"Pass --cluster with one of: {', '.join(known)}."
            )
        yield log


@asynccontextmanager
async def follow(database: str, cluster: str, nats: str | None = None) -> AsyncIterator[Follower]:
    """A follower that has caught up."""
    async with open_log(database, cluster) as log, open_bus(nats) as bus:
        follower = Follower(log, bus, random.Random(), may_write=False)
        await follower.catch_up()
        yield follower
