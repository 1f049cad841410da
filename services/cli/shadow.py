"""`tidemark shadow report`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from random import Random
from typing import TYPE_CHECKING

import typer

from services.cli import options
from services.cli.output import moment, say, say_json, say_table
from services.cli.replay import From, To
from services.cli.shadow_log import shadow_name
from services.cli.times import When, resolve
from services.durations import format_duration
from services.errors import SetupError

if TYPE_CHECKING:
    from services.history.shadow import Difference, Report
    from services.history.shadow.report import Totals
    from store.log import Log

MOST_ROWS = 50
_OUTCOMES = {
    "tidemark_first": "Tidemark first",
    "other_first": "the other first",
    "only_tidemark": "only Tidemark",
    "only_other": "only the other",
    "open": "only Tidemark so far",
}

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
    made = asyncio.run(_compare(database, cluster, start, end))
    (say_json if as_json else _say_report)(made)


async def _compare(database: str, cluster: str, start: When | None, end: When | None) -> "Report":
    from services.history.shadow import compare
    from store import past

    async with _open_shadow(database, cluster) as log:
        known = await past.extent(log)
        first = await resolve(log, start, clamp=True) if start else known.first
        last = await resolve(log, end) if end else known.head
        if first > last:
            raise SetupError("--from is after --to. Swap them.")
        return await compare(log, first, last)


@asynccontextmanager
async def _open_shadow(database: str, cluster: str) -> AsyncIterator["Log"]:
    from services.cli.storage import open_storage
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


def _say_report(made: "Report") -> None:
    if made.start and made.end:
        say(f"{made.cluster}, from {moment(made.start)} to {moment(made.end)}")
    if not made.differences:
        say("Neither Tidemark nor the other autoscaler changed a count.")
        return
    say()
    header = ("WHEN", "GROUP", "MACHINES", "WHO", "APART FOR", "PRICE/H", "COST")
    say_table(header, [_row(each) for each in made.differences[-MOST_ROWS:]])
    if (earlier := len(made.differences) - MOST_ROWS) > 0:
        say(f"{earlier} earlier ones are left out; --json has them all.")
    say()
    _say_totals("Bought", made.purchases)
    _say_totals("Removed", made.removals)
    cost = made.purchases.cost + made.removals.cost
    amount = f"{abs(cost):.4f} {'more' if cost > 0 else 'less'}"
    say(f"While its wishes stood, Tidemark would have spent {amount}.")


def _row(each: "Difference") -> tuple[str, ...]:
    apart = (_length(each.seconds), f"{each.cost:+.4f}") if each.seconds else ("", "")
    who, price = _OUTCOMES[each.outcome], f"{each.price:.3f}"
    return moment(each.at), each.group, f"{each.change:+d}", who, apart[0], price, apart[1]


def _say_totals(verb: str, totals: "Totals") -> None:
    lead = totals.median_lead_seconds
    remarks = {
        "tidemark_first": f" (by a median of {_length(lead or 0)})",
        "only_tidemark": f" ({totals.only_tidemark_per_hour:.3f} an hour)",
        "only_other": f" ({totals.only_other_per_hour:.3f} an hour)",
    }
    parts = [
        f"{machines} {_OUTCOMES[outcome]}{remarks.get(outcome, '')}"
        for outcome, machines in totals.machines.items()
        if machines
    ]
    say(f"{verb}: {', '.join(parts) or 'none'}.")


def _length(seconds: float) -> str:
    return format_duration(timedelta(seconds=round(seconds, 1 if seconds < 60 else 0)))
