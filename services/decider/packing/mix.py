"""The cheapest mix of nodes for many pods: the cutting stock problem, in several dimensions.

Each pod has a value, the share of a node's price that it can be expected to cost. Pods that a
pass left on badly filled nodes are valued higher in the next, which then places them while it has
more choice. The best plan wins.

Steps bound the search, never time, so that replay repeats it.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from numpy.typing import NDArray

from services.decider.packing.greedy import GreedyPass, plan_cost
from services.decider.packing.problem import PackedNodes, PackingProblem, Reals
from services.decider.packing.samples import RealPods, averaged, similar_classes

PASSES = 8
FILLS = 200
"""Once this many nodes have been filled, no further pass begins."""
MOST_CLASSES_TO_REFINE = 64
"""With more pod classes than this, one pass has choice enough to fill nodes well."""
MOST_CLASSES = 256
"""More pod classes than this are first planned for as a few pods of average size."""
FULL_ENOUGH = 0.97
"""A node that real pods fill to less than this share of its plan is left to the next round."""
SLACK = 0.2
"""The scheduler packs mixed pods less tightly than a plan does, by some part of a pod on each
node. Charging for that favours fewer and larger nodes."""
TIE_BREAK = 0.001
SHUFFLE = 0.4
"""Without hints, the scheduler does not sort pods onto the machines that suit them. This much of
what a node would waste on an average mix of the pods is then added to its price."""


def cheapest_mix(problem: PackingProblem, counts: Reals, thorough: bool) -> list[PackedNodes]:
    plan: list[PackedNodes] = []
    classes, left, enough = np.arange(len(counts)), counts, 1.0
    while len(classes):
        rest, enough = problem.after(plan, classes), enough * FULL_ENOUGH
        sets = similar_classes(rest, left) if len(classes) > MOST_CLASSES else []
        if not 0 < len(sets) <= len(classes) // 2:
            return plan + _renumbered(_best_pass(rest, left, thorough), classes)
        average, totals = averaged(rest, left, sets)
        real = RealPods(rest, left, sets)
        averages = _best_pass(average, totals, thorough=False)
        if not (filled := list(real.fill(averages, average.worths, enough))):
            break
        plan += _renumbered(filled, classes)
        classes, left = classes[real.left > 0], real.left[real.left > 0]
    return plan


def _renumbered(plan: list[PackedNodes], classes: NDArray[np.intp]) -> list[PackedNodes]:
    numbers = classes.tolist()
    return [each._replace(pods={numbers[c]: n for c, n in each.pods.items()}) for each in plan]


def _best_pass(problem: PackingProblem, counts: Reals, thorough: bool) -> list[PackedNodes]:
    values = _first_values(problem)
    problem = problem._replace(prices=_prices_once_scheduled(problem, counts, values))
    refine = thorough and 1 < len(counts) <= MOST_CLASSES_TO_REFINE
    plans = islice(_passes(problem, counts, values), PASSES if refine else 1)
    return min(plans, key=lambda plan: plan_cost(problem, plan))


def _prices_once_scheduled(problem: PackingProblem, counts: Reals, values: Reals) -> Reals:
    """Adds the waste that the scheduler will cause. Each option is compared with its peers only."""
    if len(counts) == 1:
        return problem.prices + float(values[0]) * TIE_BREAK
    peers = problem.peer_sets[:, None] == problem.peer_sets
    pods = _any_in_common(peers, problem.admits) * counts
    usual_pods = (pods * values).sum(axis=1) / np.maximum(1, pods.sum(axis=1))
    waste = 0 if problem.is_hinted else _waste_when_shuffled(problem, counts, peers)
    surcharges = problem.prices * SHUFFLE * waste + usual_pods * SLACK
    # An option must not beat a better one just because fewer pods may use it.
    prices: Reals = problem.prices + (surcharges * _no_worse(problem)).max(axis=1)
    return prices


def _waste_when_shuffled(problem: PackingProblem, counts: Reals, peers: NDArray[np.bool_]) -> Reals:
    """From 0 for the peer whose node holds most of an average mix for its price, up to 1."""
    admitted = problem.admits * counts
    asked = (problem.requests[:, None, :] * admitted).sum(axis=2)
    nodes = np.maximum(1, (asked / np.maximum(problem.room, 0.5)).max(axis=0))
    yields = (admitted * problem.worths).sum(axis=1) / nodes / problem.prices
    best = (yields * peers).max(axis=1)
    waste: Reals = 1 - yields / np.where(best > 0, best, 1)
    return waste


def _no_worse(problem: PackingProblem) -> NDArray[np.bool_]:
    """For each option, the options that are as cheap, as large, and open to all of its pods."""
    as_large = (problem.room[:, :, None] <= problem.room[:, None, :]).all(axis=0)
    as_open = ~_any_in_common(problem.admits, ~problem.admits.T)
    no_worse: NDArray[np.bool_] = as_large & as_open & (problem.prices[:, None] >= problem.prices)
    return no_worse


def _any_in_common(rows: NDArray[np.bool_], columns: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The matrix product, which numpy computes fifty times as fast for floats as for booleans."""
    return rows.astype(np.float32) @ columns.astype(np.float32) > 0


def _passes(problem: PackingProblem, counts: Reals, values: Reals) -> Iterator[list[PackedNodes]]:
    fills = 0
    for number in count():
        attempt = GreedyPass(problem, counts, values)
        yield (plan := attempt.run())
        fills += attempt.fills
        if fills > FILLS or sum(batch.times for batch in plan) <= 1:
            return
        values = _corrected(problem, counts, values, plan, number)


def _first_values(problem: PackingProblem) -> Reals:
    """Halfway between a pod's worth at the configured rates and its share of its cheapest node."""
    alone = (problem.shares() * problem.prices[:, None]).min(axis=0)
    values: Reals = (alone + problem.worths * np.median(alone / problem.worths)) / 2
    return values


def _corrected(
    problem: PackingProblem, counts: Reals, values: Reals, plan: list[PackedNodes], number: int
) -> Reals:
    paid, placed = np.zeros(len(counts)), np.zeros(len(counts))
    for option, by_class, times in plan:
        pods = np.bincount(list(by_class), list(by_class.values()), len(counts))
        paid += times * pods * values * problem.prices[option] / (pods * values).sum()
        placed += times * pods
    # Pods that got no node at all must come earlier next time.
    average = (paid + 2 * values * (counts - placed)) / counts
    corrected: Reals = values + (average - values) / (1 + number / 4)
    return corrected
