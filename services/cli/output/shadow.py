"""A shadow's report, in words."""

from datetime import timedelta

from services.cli.output.terminal import say, say_table
from services.cluster.prices import ESTIMATED
from services.common.times import format_duration, moment
from services.history.shadow import ShadowDifference, ShadowReport
from services.history.shadow.report import Totals

MOST_ROWS = 50
_OUTCOMES = {
    "tidemark_first": "Tidemark first",
    "other_first": "the other first",
    "only_tidemark": "only Tidemark",
    "only_other": "only the other",
    "open": "only Tidemark so far",
}


def say_report(made: ShadowReport) -> None:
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
    mark = "*" * (made.purchases.price_is_estimated or made.removals.price_is_estimated)
    amount = f"{abs(cost):.4f}{mark} {'more' if cost > 0 else 'less'}"
    say(f"While its wishes stood, Tidemark would have spent {amount}.")
    if mark:
        say(ESTIMATED)


def _row(each: ShadowDifference) -> tuple[str, ...]:
    apart = (_length(each.seconds), f"{each.cost:+.4f}") if each.seconds else ("", "")
    who, price = _OUTCOMES[each.outcome], f"{each.price:.3f}{'*' * each.price_is_estimated}"
    return moment(each.at), each.group, f"{each.change:+d}", who, apart[0], price, apart[1]


def _say_totals(verb: str, totals: Totals) -> None:
    lead, mark = totals.median_lead_seconds, "*" * totals.price_is_estimated
    remarks = {
        "tidemark_first": f" (by a median of {_length(lead or 0)})",
        "only_tidemark": f" ({totals.only_tidemark_hourly_cost:.3f}{mark} an hour)",
        "only_other": f" ({totals.only_other_hourly_cost:.3f}{mark} an hour)",
    }
    parts = [
        f"{machines} {_OUTCOMES[outcome]}{remarks.get(outcome, '')}"
        for outcome, machines in totals.machines.items()
        if machines
    ]
    say(f"{verb}: {', '.join(parts) or 'none'}.")


def _length(seconds: float) -> str:
    return format_duration(timedelta(seconds=round(seconds, 1 if seconds < 60 else 0)))
