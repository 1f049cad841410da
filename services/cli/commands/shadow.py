"""`tidemark shadow report`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from random import Random
from typing import TYPE_CHECKING

import typer

from services.app.shadow_log import shadow_name
from services.cli.flags import options
from services.cli.flags.times import From, To, When, resolve_range
from services.cli.output.terminal import say_json
from services.common.errors import SetupError

if TYPE_CHECKING:
    from services.history.shadow import ShadowReport
    from store.log import Log

app = typer.Typer(rich_markup_mode=None, help="What `tidemark run --shadow` has recorded.")


@app.command()
def report(
    start: From = None,
    end: To = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    as_json: options.AsJson = False,
) -> None:
    """Show where a shadow and the other autoscaler differed, in time and in cost."""
    from services.cli.output.shadow import say_report

    made = asyncio.run(_compare(database, cluster, start, end))
    (say_json if as_json else say_report)(made)


async def _compare(
    database: str, cluster: str, start: When | None, end: When | None
) -> "ShadowReport":
    from services.history.shadow import compare

    async with _open_shadow(database, cluster) as log:
        return await compare(log, *await resolve_range(log, start, end))


@asynccontextmanager
async def _open_shadow(database: str, cluster: str) -> AsyncIterator["Log"]:
    from services.app.storage import open_storage
    from services.runtime.follower import Follower
    from store.bus import LocalBus
    from store.log import Log

    async with open_storage(database) as opened:
        known = await Log(opened, cluster, Random()).clusters()
        # An export keeps its own name, and an import may have any.
        alone = known if cluster == options.DEFAULT_CLUSTER and len(known) == 1 else []
        for name in dict.fromkeys((shadow_name(cluster), cluster, *alone)):
            follower = Follower(Log(opened, name, Random()), LocalBus(), Random(), may_write=False)
            await follower.catch_up()
            if follower.state.settings.shadow:
                yield follower.log
                return
    raise SetupError(
        f"The database has no shadow of {cluster!r}; its logs are {', '.join(known) or 'none'}. "
        "Start one with `tidemark run --shadow`, or check --cluster."
    )
