"""The cheapest mix of nodes for a heap of pods: cutting stock, in several dimensions.

Each pod has a value, the share of a node's price that it can be expected to cost. Pods that a
pass left on badly filled nodes are valued higher in the next, which then places them while it has
more choice. The best plan wins.

Steps bound the search, never time, so that replay repeats it.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from numpy.typing import NDArray

from services.decider.packing.greedy import Pass, demerit
from services.decider.packing.problem import Batch, Market, Reals

PASSES = 8
FILLS = 200
"""After so many fillings no further pass begins."""
MOST_KINDS_TO_REFINE = 64
"""With more, one pass has choice enough to fill nodes well."""
SLACK = 0.2
"""The scheduler packs mixed pods less tightly than a plan does, by some part of a pod on each
node. Charging for that favours fewer and larger nodes."""
TIE_BREAK = 0.001
SHUFFLE = 0.4
"""The scheduler does not sort pods onto the machines that suit them. This much of what a node
would waste on an average mix of the pods is added to its price."""


def cheapest_mix(market: Market, counts: Reals, thorough: bool) -> list[Batch]:
    values = _first_values(market)
    market = market._replace(prices=_prices_once_scheduled(market, counts, values))
    refine = thorough and 1 < len(counts) <= MOST_KINDS_TO_REFINE
    plans = islice(_passes(market, counts, values), PASSES if refine else 1)
    return min(plans, key=lambda plan: demerit(market, plan))


def _prices_once_scheduled(market: Market, counts: Reals, values: Reals) -> Reals:
    """Each league goes by its own pods: dear or cheap GPUs make no other machine wasteful."""
    if len(counts) == 1:
        return market.prices + float(values[0]) * TIE_BREAK
    rivals = market.leagues[:, None] == market.leagues
    pods = (rivals @ market.admits) * counts
    usual_pods = (pods * values).sum(axis=1) / pods.sum(axis=1)
    waste = _waste_when_shuffled(market, counts, rivals)
    surcharges = market.prices * SHUFFLE * waste + usual_pods * SLACK
    # A seller must not win over its better just because fewer pods may use it.
    prices: Reals = market.prices + (surcharges * _no_worse(market)).max(axis=1)
    return prices


def _waste_when_shuffled(market: Market, counts: Reals, rivals: NDArray[np.bool_]) -> Reals:
    """From 0 for the rival whose node holds most of an average mix for its price, up to 1."""
    admitted = market.admits * counts
    asked = (market.needs[:, None, :] * admitted).sum(axis=2)
    nodes = np.maximum(1, (asked / np.maximum(market.room, 0.5)).max(axis=0))
    yields = (admitted * market.worths).sum(axis=1) / nodes / market.prices
    waste: Reals = 1 - yields / (yields * rivals).max(axis=1)
    return waste


def _no_worse(market: Market) -> NDArray[np.bool_]:
    """For each seller, those that are as cheap, as large, and open to all of its pods."""
    as_large = (market.room[:, :, None] <= market.room[:, None, :]).all(axis=0)
    as_open = ~(market.admits @ ~market.admits.T)
    no_worse: NDArray[np.bool_] = as_large & as_open & (market.prices[:, None] >= market.prices)
    return no_worse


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
