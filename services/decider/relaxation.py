"""The cheapest mix if nodes could be bought in fractions: the simplex method, making its columns
as it goes (Gilmore and Gomory). A solver library would not repeat its answer across versions.
"""

import numpy as np

from services.decider.market import Batch, Market, Reals, fill

ROUNDS_A_KIND = 3
TINY = 1e-7


class Relaxation:
    def __init__(self, market: Market, counts: Reals) -> None:
        """It starts with each kind of pod on nodes of its own."""
        self._market, self._counts = market, counts
        holds = np.minimum(np.floor(1 / market.shares()), counts)
        each = np.where(holds > 0, market.prices[:, None] / np.maximum(holds, 1), np.inf)
        self._sellers = each.argmin(axis=0)
        alone = np.maximum(1, holds[self._sellers, np.arange(len(counts))])
        self._fillings, self._inverse = np.diag(alone), np.diag(1 / alone)
        self._times = counts / alone

    def values(self) -> Reals:
        """What one more pod of each kind would cost."""
        values: Reals = (self._market.prices[self._sellers, None] * self._inverse).sum(axis=0)
        return values

    def whole_batches(self) -> list[Batch]:
        for _ in range(ROUNDS_A_KIND * len(self._counts)):
            if not self._improve():
                break
        batches = zip(self._sellers, self._fillings, self._times + TINY, strict=True)
        return [
            Batch(int(seller), pods, int(times)) for seller, pods, times in batches if times >= 1
        ]

    def _improve(self) -> bool:
        market, improved = self._market, False
        fillings = fill(market.room, market.needs, self._counts * market.admits, self.values())
        for seller, pods in enumerate(fillings):
            if (pods * self.values()).sum() > market.prices[seller] * (1 + TINY):
                self._pivot(seller, pods)
                improved = True
        return improved

    def _pivot(self, seller: int, pods: Reals) -> None:
        displaced = (self._inverse * pods).sum(axis=1)
        steps = np.where(displaced > TINY, self._times / np.maximum(displaced, TINY), np.inf)
        out = int(steps.argmin())
        if displaced[out] <= TINY:
            return
        row = self._inverse[out] / displaced[out]
        self._inverse -= displaced[:, None] * row
        self._times -= displaced * steps[out]
        self._inverse[out], self._times[out] = row, steps[out]
        self._sellers[out], self._fillings[out] = seller, pods
