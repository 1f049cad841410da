"""`tidemark status`."""

import asyncio

from events.entries import UnreadableEvent
from services.cli.flags import options
from services.cli.flags.storage import storage_from
from services.cli.output.terminal import say_json
from services.common.errors import SetupError


def status(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    all_clusters: options.AllClusters = False,
    as_json: options.AsJson = False,
) -> None:
    """Show each group's intent beside what it has, and who leads each service."""
    from services.app.status import ClusterStatus, status_of
    from services.cli.output.status import say_status, say_statuses
    from services.runtime.follower import Follower

    async def read(follower: Follower) -> ClusterStatus:
        log = follower.log
        return status_of(log.cluster, follower.state, await log.leaders(), follower.now())

    async def read_one() -> ClusterStatus:
        async with storage_from(database, cluster).follow() as follower:
            return await read(follower)

    async def show_all() -> None:
        statuses, unread = [], []
        async for follower in storage_from(database, cluster).follow_each():
            try:
                await follower.catch_up()
                statuses.append(await read(follower))
            except UnreadableEvent as error:
                unread.append(f"{follower.log.cluster}: {error}")
        (say_json if as_json else say_statuses)(statuses)
        if unread:
            raise SetupError(f"Not every cluster could be read. {' '.join(unread)}")

    if all_clusters:
        asyncio.run(show_all())
    else:
        (say_json if as_json else say_status)(asyncio.run(read_one()))
