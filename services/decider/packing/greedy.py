"""One pass of packing: add the node that holds the most value for its price, again and again."""

import numpy as np
from numpy.typing import NDArray

from services.decider.packing.problem import PackedNodes, PackingProblem, Reals, fill

REFILLED_AT_ONCE = 8


def plan_cost(problem: PackingProblem, plan: list[PackedNodes]) -> tuple[float, float]:
    """Lower is better. A plan that places more pods wins, whatever its price."""
    placed = sum(float(batch.pods.sum()) * batch.times for batch in plan)
    return -placed, sum(float(problem.prices[batch.option]) * batch.times for batch in plan)


class GreedyPass:
    """Packs the pods once, given a value for each pod class."""

    def __init__(self, problem: PackingProblem, counts: Reals, values: Reals) -> None:
        self._problem, self._values = problem, values
        self._left, self._limits = counts.copy(), problem.limits
        self._max_increase = problem.max_increase.copy()
        self._fillings = np.zeros(problem.admits.shape)
        self._scores = np.full(len(problem.prices), np.inf)
        self._stale = np.ones(len(problem.prices), np.bool_)
        self.fills = 0

    def run(self) -> list[PackedNodes]:
        plan: list[PackedNodes] = []
        endings: list[list[PackedNodes]] = []
        while self._left.any():
            if last := self._single_node_for_rest():
                endings.append([*plan, last])
            if (option := self._best_option()) is None:
                break
            plan.append(self._add_nodes(option))
        return min([*endings, plan], key=lambda each: plan_cost(self._problem, each))

    def _single_node_for_rest(self) -> PackedNodes | None:
        """The best nodes early on can leave an awkward rest, so try ending with a single node."""
        problem = self._problem
        total = (problem.requests * self._left).sum(axis=1)
        able = (problem.room >= total[:, None]).all(axis=0)
        if not able.any():
            return None
        able &= problem.admits[:, self._left > 0].all(axis=1) & (self._available() >= 1)
        option = int(np.where(able, problem.prices, np.inf).argmin())
        return PackedNodes(option, self._left.copy(), 1) if able[option] else None

    def _best_option(self) -> int | None:
        """Scores only fall as pods run out, so a stale score is recomputed only if it could win."""
        self._scores[self._available() < 1] = 0
        while self._scores[best := int(self._scores.argmax())] > 0:
            if not self._stale[best]:
                return best
            stale = np.flatnonzero(self._stale & (self._scores > 0))
            self._refill(stale[np.argsort(-self._scores[stale], kind="stable")[:REFILLED_AT_ONCE]])
        return None

    def _refill(self, options: NDArray[np.intp]) -> None:
        problem = self._problem
        wanted = self._left * problem.admits[options]
        fillings = fill(problem.room[:, options], problem.requests, wanted, self._values)
        self._fillings[options] = fillings
        self._scores[options] = (fillings * self._values).sum(axis=1) / problem.prices[options]
        self._stale[options] = False
        self.fills += 1

    def _add_nodes(self, option: int) -> PackedNodes:
        pods = self._fillings[option].copy()
        repeats = (self._left[pods > 0] // pods[pods > 0]).min()
        # The last node of a run is chosen afresh, since another option may make a better ending.
        times = int(min(max(1, repeats - 1), self._available()[option]))
        self._left -= pods * times
        self._max_increase[option] -= times
        self._limits = self._limits - self._problem.footprints[:, option] * times
        self._stale |= (self._fillings > self._left).any(axis=1)
        return PackedNodes(option, pods, times)

    def _available(self) -> Reals:
        footprints = self._problem.footprints
        fitting = self._limits[:, None] // np.maximum(footprints, 1)
        allowed = np.where(footprints > 0, fitting, np.inf)
        most: Reals = np.minimum(self._max_increase, allowed.min(axis=0))
        return most
