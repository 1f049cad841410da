"""One pass of packing: buy whichever node holds the most value for its price, again and again."""

import numpy as np
from numpy.typing import NDArray

from services.decider.packing.problem import Batch, Market, Reals, fill

SHORTLIST = 8


def demerit(market: Market, plan: list[Batch]) -> tuple[float, float]:
    """A plan that places more pods is better, whatever it costs."""
    placed = sum(float(batch.pods.sum()) * batch.times for batch in plan)
    return -placed, sum(float(market.prices[batch.seller]) * batch.times for batch in plan)


class Pass:
    def __init__(self, market: Market, counts: Reals, values: Reals) -> None:
        self._market, self._values = market, values
        self._left, self._stock, self._leeway = counts.copy(), market.stock.copy(), market.leeway
        self._fillings = np.zeros(market.admits.shape)
        self._merits = np.full(len(market.prices), np.inf)
        self._stale = np.ones(len(market.prices), np.bool_)
        self.fills = 0

    def run(self) -> list[Batch]:
        plan: list[Batch] = []
        endings: list[list[Batch]] = []
        while self._left.any():
            if last := self._one_for_all():
                endings.append([*plan, last])
            if (seller := self._best_seller()) is None:
                break
            plan.append(self._buy(seller))
        return min([*endings, plan], key=lambda each: demerit(self._market, each))

    def _one_for_all(self) -> Batch | None:
        """The best buys early on can leave an awkward rest, so try ending with a single node."""
        market = self._market
        total = (market.needs * self._left).sum(axis=1)
        able = (market.room >= total[:, None]).all(axis=0)
        if not able.any():
            return None
        able &= market.admits[:, self._left > 0].all(axis=1) & (self._available() >= 1)
        seller = int(np.where(able, market.prices, np.inf).argmin())
        return Batch(seller, self._left.copy(), 1) if able[seller] else None

    def _best_seller(self) -> int | None:
        """Merits only fall as pods run out, so a stale one is worked out only if it could win."""
        self._merits[self._available() < 1] = 0
        while self._merits[best := int(self._merits.argmax())] > 0:
            if not self._stale[best]:
                return best
            hopeful = np.flatnonzero(self._stale & (self._merits > 0))
            self._refill(hopeful[np.argsort(-self._merits[hopeful], kind="stable")[:SHORTLIST]])
        return None

    def _refill(self, sellers: NDArray[np.intp]) -> None:
        market = self._market
        wanted = self._left * market.admits[sellers]
        fillings = fill(market.room[:, sellers], market.needs, wanted, self._values)
        self._fillings[sellers] = fillings
        self._merits[sellers] = (fillings * self._values).sum(axis=1) / market.prices[sellers]
        self._stale[sellers] = False
        self.fills += 1

    def _buy(self, seller: int) -> Batch:
        pods = self._fillings[seller].copy()
        repeats = (self._left[pods > 0] // pods[pods > 0]).min()
        # The last of a run is weighed again, since something else may then make a better ending.
        times = int(min(max(1, repeats - 1), self._available()[seller]))
        self._left -= pods * times
        self._stock[seller] -= times
        self._leeway = self._leeway - self._market.footprints[:, seller] * times
        self._stale |= (self._fillings > self._left).any(axis=1)
        return Batch(seller, pods, times)

    def _available(self) -> Reals:
        footprints = self._market.footprints
        allowed = np.where(
            footprints > 0, self._leeway[:, None] // np.maximum(footprints, 1), np.inf
        )
        most: Reals = np.minimum(self._stock, allowed.min(axis=0))
        return most
