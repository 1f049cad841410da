"""`tidemark savings`."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.flags.storage import storage_from
from services.cli.flags.times import At, inquiry_at
from services.cli.output.terminal import say_json

if TYPE_CHECKING:
    from services.history.why.inquiry import Inquiry


def savings(
    at: At = None,
    limit: Annotated[
        int, typed_flag("limit", "Spell out this many causes.", min=1, max=10**6)
    ] = 10,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    as_json: options.AsJson = False,
) -> None:
    """Say what the cluster costs, how much of that is idle, and what keeps it so."""
    from services.cli.output.savings import say_savings
    from services.history.savings import savings_of

    async def read() -> "Inquiry":
        async with storage_from(database, cluster).open_log() as log:
            return await inquiry_at(log, at)

    report = savings_of(asyncio.run(read()))
    if as_json:
        say_json(report)
    else:
        say_savings(report, limit)
