"""One pass of packing: buy whichever node holds the most value for its price, again and again."""

import numpy as np
from numpy.typing import NDArray

from services.decider.packing.problem import PackedNodes, PackingProblem, Reals, fill

SHORTLIST = 8


def demerit(problem: PackingProblem, plan: list[PackedNodes]) -> tuple[float, float]:
    """A plan that places more pods is better, whatever it costs."""
    placed = sum(float(batch.pods.sum()) * batch.times for batch in plan)
    return -placed, sum(float(problem.prices[batch.option]) * batch.times for batch in plan)


class Pass:
    def __init__(self, problem: PackingProblem, counts: Reals, values: Reals) -> None:
        self._problem, self._values = problem, values
        self._left, self._stock, self._limits = counts.copy(), problem.stock.copy(), problem.limits
        self._fillings = np.zeros(problem.admits.shape)
        self._merits = np.full(len(problem.prices), np.inf)
        self._stale = np.ones(len(problem.prices), np.bool_)
        self.fills = 0

    def run(self) -> list[PackedNodes]:
        plan: list[PackedNodes] = []
        endings: list[list[PackedNodes]] = []
        while self._left.any():
            if last := self._one_for_all():
                endings.append([*plan, last])
            if (option := self._best_option()) is None:
                break
            plan.append(self._buy(option))
        return min([*endings, plan], key=lambda each: demerit(self._problem, each))

    def _one_for_all(self) -> PackedNodes | None:
        """The best buys early on can leave an awkward rest, so try ending with a single node."""
        problem = self._problem
        total = (problem.needs * self._left).sum(axis=1)
        able = (problem.room >= total[:, None]).all(axis=0)
        if not able.any():
            return None
        able &= problem.admits[:, self._left > 0].all(axis=1) & (self._available() >= 1)
        option = int(np.where(able, problem.prices, np.inf).argmin())
        return PackedNodes(option, self._left.copy(), 1) if able[option] else None

    def _best_option(self) -> int | None:
        """Merits only fall as pods run out, so a stale one is worked out only if it could win."""
        self._merits[self._available() < 1] = 0
        while self._merits[best := int(self._merits.argmax())] > 0:
            if not self._stale[best]:
                return best
            hopeful = np.flatnonzero(self._stale & (self._merits > 0))
            self._refill(hopeful[np.argsort(-self._merits[hopeful], kind="stable")[:SHORTLIST]])
        return None

    def _refill(self, options: NDArray[np.intp]) -> None:
        problem = self._problem
        wanted = self._left * problem.admits[options]
        fillings = fill(problem.room[:, options], problem.needs, wanted, self._values)
        self._fillings[options] = fillings
        self._merits[options] = (fillings * self._values).sum(axis=1) / problem.prices[options]
        self._stale[options] = False
        self.fills += 1

    def _buy(self, option: int) -> PackedNodes:
        pods = self._fillings[option].copy()
        repeats = (self._left[pods > 0] // pods[pods > 0]).min()
        # The last of a run is weighed again, since something else may then make a better ending.
        times = int(min(max(1, repeats - 1), self._available()[option]))
        self._left -= pods * times
        self._stock[option] -= times
        self._limits = self._limits - self._problem.footprints[:, option] * times
        self._stale |= (self._fillings > self._left).any(axis=1)
        return PackedNodes(option, pods, times)

    def _available(self) -> Reals:
        footprints = self._problem.footprints
        allowed = np.where(
            footprints > 0, self._limits[:, None] // np.maximum(footprints, 1), np.inf
        )
        most: Reals = np.minimum(self._stock, allowed.min(axis=0))
        return most
