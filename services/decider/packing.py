"""The cheapest mix of nodes for a heap of pods: cutting stock, in several dimensions.

Each pod has a value, the share of a node's price that it can be expected to cost. Pods that a
pass left on badly filled nodes are valued higher in the next, which then places them while it has
more choice. The best plan wins.

Steps bound the search, never time, so that replay repeats it.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from services.decider.greedy import Pass, demerit
from services.decider.market import Batch, Market, Reals

PASSES = 8
FILLS = 200
"""After so many fillings no further pass begins."""
MOST_KINDS_TO_REFINE = 64
"""With more, one pass has choice enough to fill nodes well."""
SLACK = 0.1
"""The scheduler packs mixed pods less tightly than a plan does, by some part of a pod on each
node. Charging for that favours fewer and larger nodes."""
TIE_BREAK = 0.001


def cheapest_mix(market: Market, counts: Reals, thorough: bool) -> list[Batch]:
    values, is_mixed = _first_values(market), len(counts) > 1
    usual_pod = (values * counts).sum() / counts.sum()
    market = market._replace(prices=market.prices + usual_pod * (SLACK if is_mixed else TIE_BREAK))
    refine = thorough and 1 < len(counts) <= MOST_KINDS_TO_REFINE
    plans = islice(_passes(market, counts, values), PASSES if refine else 1)
    return min(plans, key=lambda plan: demerit(market, plan))


def _passes(market: Market, counts: Reals, values: Reals) -> Iterator[list[Batch]]:
    fills = 0
    for number in count():
        attempt = Pass(market, counts, values)
        yield (plan := attempt.run())
        fills += attempt.fills
        if fills > FILLS or sum(batch.times for batch in plan) <= 1:
            return
        values = _corrected(market, counts, values, plan, number)


def _first_values(market: Market) -> Reals:
    """Between a pod's worth at the stated rates, and what its cheapest home charges for it."""
    alone = (market.shares() * market.prices[:, None]).min(axis=0)
    values: Reals = (alone + market.worths * np.median(alone / market.worths)) / 2
    return values


def _corrected(
    market: Market, counts: Reals, values: Reals, plan: list[Batch], number: int
) -> Reals:
    paid, placed = np.zeros(len(counts)), np.zeros(len(counts))
    for seller, pods, times in plan:
        paid += times * pods * values * market.prices[seller] / (pods * values).sum()
        placed += times * pods
    # Pods that got no node at all must come earlier next time.
    average = (paid + 2 * values * (counts - placed)) / counts
    corrected: Reals = values + (average - values) / (1 + number / 4)
    return corrected
