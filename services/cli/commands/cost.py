"""`tidemark cost`."""

import asyncio
from datetime import timedelta
from typing import Annotated

from services.cli.flags import options
from services.cli.flags.options import AS_DURATION, typed_flag
from services.cli.flags.storage import storage_from
from services.cli.flags.times import AS_WHEN, To
from services.cli.output.rows import Format
from services.common.times import When


def cost(
    by: Annotated[
        str,
        typed_flag(
            "by", "What a row is.", metavar="namespace|owner|group|label:KEY", **options.AS_FILLED
        ),
    ] = "namespace",
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    since: Annotated[
        When | None, typed_flag("from", "By default, 30 days before the end.", **AS_WHEN)
    ] = None,
    until: To = None,
    step: Annotated[
        timedelta | None,
        typed_flag("step", "Divide the period into steps, such as 1d.", **AS_DURATION),
    ] = None,
    form: options.FormatFlag = Format.TABLE,
    as_json: options.AsJson = False,
) -> None:
    """Show what the machines cost in a period, by who asked for their room."""
    from services.app.garbage_collection import ease_collector
    from services.app.queries import time_of
    from services.cli.output.cost import say_costs
    from services.history.cost.report import cost_report

    async def answer() -> None:
        async with storage_from(database, cluster).open_log() as log:
            start = await time_of(log, since) if since else None
            end = await time_of(log, until) if until else None
            report = await cost_report(log, by, start, end, step)
        say_costs(report, Format.JSON if as_json else form)

    ease_collector()
    asyncio.run(answer())
