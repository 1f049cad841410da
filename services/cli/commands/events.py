"""`tidemark events`."""

import asyncio
from contextlib import suppress
from typing import Annotated

from msgspec.structs import replace

from events.observations import GroupsChanged
from services.cli.flags import options
from services.cli.flags.options import AS_TEXT, typed_flag
from services.cli.flags.storage import storage_from
from services.cli.flags.times import Since, Until
from services.cli.output.entries import say_entry
from services.cli.output.terminal import say_json
from services.common.errors import SetupError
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
    kinds: Annotated[
        list[str] | None,
        typed_flag("kind", "Only these kinds. Repeats.", metavar="KIND,...", **options.AS_FILLED),
    ] = None,
    group: Annotated[
        str | None, typed_flag("group", "Only about this group, its machines and nodes.", **AS_TEXT)
    ] = None,
    since: Since = None,
    until: Until = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the log. With --json, each entry is one line."""
    from services.app.event_search import EventSearch
    from services.app.storage import open_bus

    if follow and until:
        raise SetupError("--follow has no end. Leave out either it or --to.")
    storage = storage_from(database, cluster)
    wanted = [kind.strip() for each in kinds or () for kind in each.split(",")]

    async def print_more(search: EventSearch) -> None:
        async for entry in search.more():
            if isinstance(entry.event, GroupsChanged):
                storage.on_groups(each.name for each in entry.event.seen)
            if as_json:
                say_json(entry)
            else:
                say_entry(replace(entry, event=search.narrowed(entry.event)))

    async def print_log() -> None:
        async with storage.open_log() as log, open_bus(nats if follow else None) as bus:
            more = Alarm()
            await bus.subscribe(cluster, lambda _: more.ring())
            search = await EventSearch.of(log, after, wanted, group, since, until)
            await print_more(search)
            while follow:
                await more.wait(Pace.poll_s / 3)
                with suppress(DatabaseDown):
                    await print_more(search)

    asyncio.run(print_log())
