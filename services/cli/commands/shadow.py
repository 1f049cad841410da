"""`tidemark shadow report`."""

import asyncio
from typing import TYPE_CHECKING

import typer

from services.cli.flags import options
from services.cli.flags.storage import storage_from
from services.cli.flags.times import From, To, resolve_range
from services.cli.output.terminal import say_json
from services.common.times import When

if TYPE_CHECKING:
    from services.history.shadow import ShadowReport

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

    async with storage_from(database, cluster).open_shadow_log() as log:
        return await compare(log, *await resolve_range(log, start, end))
