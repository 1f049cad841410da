"""The view Cost: what a range of time cost, and what keeps capacity idle at one moment."""

from datetime import timedelta

import msgspec

from services.history.cost.report import GROUP, CostRow, cost_report, label_keys
from services.history.savings import Savings, savings_of
from services.history.why import Inquiry
from services.web.views.parts import unix
from services.web.window import Window
from store.history.costs.amounts import HOUR, PODS
from store.log import Log

MOST_BARS = 90
MOST_ROWS = 200
MOST_FINDINGS = 50
MOST_NAMES = 5
_STEPS_S = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400)
_EVENTS_REPLAYED_FOR = 3 * HOUR
"""Teams' costs in steps of under an hour need the events replayed, which is slow."""
_POD_STEPS = 1_000_000
"""Each replayed step goes over every pod. This many take about a second."""


class Share(msgspec.Struct):
    """What one group or team cost, in all and in each bar."""

    name: str
    kind: str
    cost: float
    price_is_estimated: bool
    costs: list[float]


class Costs(msgspec.Struct):
    """A range of time, divided into bars and among rows."""

    times: list[float]
    """The edges of the bars."""
    cost: float
    is_estimated: bool
    is_prorated: bool
    unpriced_hours: float
    rows: list[Share]
    label_keys: list[str]


def step_for(window: Window, most_bars: float = MOST_BARS) -> timedelta:
    length_s = (window.end - window.start).total_seconds()
    return timedelta(seconds=next((s for s in _STEPS_S if length_s / s <= most_bars), 365 * 86_400))


def step_for_teams(window: Window, pods: int) -> timedelta:
    is_short = window.end - window.start <= _EVENTS_REPLAYED_FOR
    affordable = step_for(window, _POD_STEPS / max(pods, 1)) if is_short else HOUR
    return max(step_for(window), min(affordable, HOUR))


async def costs(log: Log, window: Window, by: str, step: timedelta) -> Costs:
    report = await cost_report(log, by, window.start, window.end, step)
    return Costs(
        [unix(at) for at in report.times],
        report.cost,
        report.price_is_estimated,
        report.is_prorated,
        report.unpriced_hours,
        _with_the_rest_as_one(report.rows),
        await label_keys(log),
    )


def findings(inquiry: Inquiry) -> Savings:
    """`tidemark savings`, without the thousands of names that a large cluster's findings have."""
    report, replace = savings_of(inquiry), msgspec.structs.replace
    short = [
        replace(each, nodes=each.nodes[:MOST_NAMES], pods=[])
        for each in report.findings[:MOST_FINDINGS]
    ]
    return replace(report, findings=short, groups={})


def _with_the_rest_as_one(rows: list[CostRow]) -> list[Share]:
    """Idle capacity and the other rows that belong to nobody come last, and always stay."""
    shares = [Share(r.name, r.kind, r.cost, r.price_is_estimated, r.costs) for r in rows]
    named = [each for each in shares if each.kind in (GROUP, PODS)]
    if len(rest := named[MOST_ROWS:]) < 2:
        return shares
    bars = [sum(bar) for bar in zip(*(each.costs for each in rest), strict=True)]
    is_estimated = any(each.price_is_estimated for each in rest)
    others = Share(f"{len(rest)} more", "others", sum(bars), is_estimated, bars)
    return [*named[:MOST_ROWS], others, *shares[len(named) :]]
