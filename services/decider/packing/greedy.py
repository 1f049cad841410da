"""One pass of packing: add the node that holds the most value for its price, again and again."""

import numpy as np
from numpy.typing import NDArray

from services.decider.packing.problem import PackedNodes, PackingProblem, Reals, fill

REFILLED_AT_ONCE = 8
MOST_CLASSES_A_FILL = 256
"""A node is filled from an even sample of the pod classes, if it admits more than this."""
THOROUGH_FILLS = 150
"""After this many fills, a pass compares only the options of its last nodes, and a few others."""


def plan_cost(problem: PackingProblem, plan: list[PackedNodes]) -> tuple[float, float]:
    """Lower is better. A plan that places more pods wins, whatever its price."""
    placed = sum(sum(batch.pods.values()) * batch.times for batch in plan)
    return -placed, sum(float(problem.prices[batch.option]) * batch.times for batch in plan)


class GreedyPass:
    """Packs the pods once, given a value for each pod class."""

    def __init__(self, problem: PackingProblem, counts: Reals, values: Reals) -> None:
        self._problem, self._values = problem, values
        self._left, self._limits = counts.copy(), problem.limits
        self._max_increase = problem.max_increase.copy()
        self._available = self._within_limits()
        self._fillings = np.zeros(problem.admits.shape)
        self._scores = np.full(len(problem.prices), np.inf)
        self._stale = np.ones(len(problem.prices), np.bool_)
        self._plan: list[PackedNodes] = []
        self.fills = 0

    def run(self) -> list[PackedNodes]:
        plan, endings = self._plan, list[list[PackedNodes]]()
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
        able &= problem.admits[:, self._left > 0].all(axis=1) & (self._available >= 1)
        option = int(np.where(able, problem.prices, np.inf).argmin())
        return PackedNodes(option, _sparse(self._left), 1) if able[option] else None

    def _best_option(self) -> int | None:
        """Scores only fall as pods run out, so a stale score is recomputed only if it could win."""
        scores = self._scores
        scores[self._available < 1] = 0
        while scores[best := int(scores.argmax())] > 0:
            if not self._stale[best]:
                return best
            is_hasty = self.fills > THOROUGH_FILLS and scores[best] < np.inf
            stale = np.flatnonzero(self._stale & (scores > 0))
            options = stale[np.argsort(-scores[stale], kind="stable")[:REFILLED_AT_ONCE]]
            self._refill(self._with_recent(options) if is_hasty else options)
            if is_hasty and (fresh := scores * ~self._stale).any():
                return int(fresh.argmax())
        return None

    def _with_recent(self, options: NDArray[np.intp]) -> NDArray[np.intp]:
        latest = (batch.option for batch in self._plan[-REFILLED_AT_ONCE // 2 :])
        recent = [option for option in latest if self._stale[option] and self._scores[option]]
        return np.array(list(dict.fromkeys(recent + options.tolist()))[:REFILLED_AT_ONCE])

    def _refill(self, options: NDArray[np.intp]) -> None:
        problem = self._problem
        wanted = self._left * problem.admits[options]
        for row in wanted if len(self._left) > MOST_CLASSES_A_FILL else ():
            classes = row.nonzero()[0]
            stride = 1 + len(classes) // MOST_CLASSES_A_FILL
            row[classes[np.arange(len(classes)) % stride > 0]] = 0
        self._fillings[options] = self._scores[options] = 0
        if len(classes := np.flatnonzero(wanted.any(axis=0))):
            values, requests = self._values[classes], problem.requests[:, classes]
            fillings = fill(problem.room[:, options], requests, wanted[:, classes], values)
            self._fillings[options[:, None], classes] = fillings
            self._scores[options] = (fillings * values).sum(axis=1) / problem.prices[options]
        self._stale[options] = False
        self.fills += 1

    def _add_nodes(self, option: int) -> PackedNodes:
        classes = self._fillings[option].nonzero()[0]
        pods = self._fillings[option, classes]
        repeats = (self._left[classes] // pods).min()
        # The last node of a run is chosen afresh, since another option may make a better ending.
        times = int(min(max(1, repeats - 1), self._available[option]))
        self._left[classes] -= pods * times
        self._max_increase[option] -= times
        self._limits = self._limits - self._problem.footprints[:, option] * times
        self._available = self._within_limits()
        self._stale |= (self._fillings[:, classes] > self._left[classes]).any(axis=1)
        return PackedNodes(option, _sparse(self._fillings[option]), times)

    def _within_limits(self) -> Reals:
        footprints = self._problem.footprints
        fitting = self._limits[:, None] // np.maximum(footprints, 1)
        allowed = np.where(footprints > 0, fitting, np.inf)
        most: Reals = np.minimum(self._max_increase, allowed.min(axis=0))
        return most


def _sparse(pods: Reals) -> dict[int, int]:
    classes = pods.nonzero()[0]
    return dict(zip(classes.tolist(), map(int, pods[classes].tolist()), strict=True))
