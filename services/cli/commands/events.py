"""`tidemark events`."""

import asyncio
from contextlib import suppress
from typing import Annotated

from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.flags.storage import storage_from
from services.cli.output.entries import say_entry
from services.cli.output.terminal import say_json
from services.common.tasks import Alarm
from services.runtime.pace import Pace
from store.errors import DatabaseDown


def events(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    follow: Annotated[
        bool, typed_flag("follow", "Go on printing as events come.", metavar="")
    ] = False,
    after: Annotated[int, typed_flag("after", "Start after this position.", min=0, max=2**62)] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Print the log. With --json, each entry is one line."""
    from services.app.storage import open_bus
    from store.log import Log

    storage = storage_from(database, cluster)

    async def print_after(log: Log, position: int) -> int:
        while entries := (await log.tail(position)).entries:
            for entry in entries:
                (say_json if as_json else say_entry)(entry)
            position = entries[-1].position
        return position

    async def print_log() -> None:
        async with storage.open_log() as log, open_bus(nats if follow else None) as bus:
            more = Alarm()
            await bus.subscribe(cluster, lambda _: more.ring())
            position = await print_after(log, after)
            while follow:
                await more.wait(Pace.poll_s / 3)
                with suppress(DatabaseDown):
                    head = (await log.tail(0, most=0)).head.position
                    position = await print_after(log, min(position, head))

    asyncio.run(print_log())
