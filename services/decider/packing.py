"""The cheapest mix of nodes for a heap of pods: cutting stock, by sequential value correction.

Each pod has a value, the share of a node's price that it can be expected to cost. A pass buys
whichever node holds the most value for its price, again and again. Pods that ended up on badly
filled nodes are then valued higher, so that the next pass places them while it has more choice.

Arrays are indexed by resource, then by seller, then by kind of pod.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

PASSES = 12
FILLS = 300
"""After so many fillings no further pass begins. Steps bound the search, so replay repeats it."""
SHORTLIST = 8
NODE_SURCHARGE = 0.02
"""Of the lowest price. The scheduler packs less tightly than a plan, least so on large nodes."""


class Market(NamedTuple):
    needs: Reals
    worths: Reals
    room: Reals
    prices: Reals
    admits: NDArray[np.bool_]
    stock: Reals
    footprints: Reals
    leeway: Reals


class Batch(NamedTuple):
    seller: int
    pods: Reals
    times: int


def cheapest_mix(market: Market, counts: Reals, passes: int = PASSES) -> list[Batch]:
    market = market._replace(prices=market.prices + NODE_SURCHARGE * market.prices.min())
    values, fills = _first_values(market), 0
    plans: list[list[Batch]] = []
    for number in range(passes if len(counts) > 1 else 1):
        attempt = _Pass(market, counts, values)
        plans.append(attempt.run())
        if (fills := fills + attempt.fills) > FILLS or sum(each.times for each in plans[-1]) == 1:
            break
        values = _corrected(market, counts, values, plans[-1], number)
    return min(plans, key=lambda plan: (-_placed(plan), _cost(market, plan)))


class _Pass:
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
        return min([*endings, plan], key=lambda each: (-_placed(each), _cost(self._market, each)))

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
        fillings = _fill(market.room[:, sellers], market.needs, wanted, self._values)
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


def _fill(room: Reals, needs: Reals, wanted: Reals, values: Reals) -> Reals:
    """One node of each seller, filled with what gives most value for the room that is left."""
    free, left, sellers = room.copy(), wanted.copy(), np.arange(room.shape[1])
    while True:
        shares = needs[:, None, :] / np.maximum(free, 0.5)[:, :, None]
        largest = shares.max(axis=0)
        scores = values / shares.sum(axis=0) * ((largest <= 1) & (left > 0))
        chosen = scores.argmax(axis=1)
        fitting = scores[sellers, chosen] > 0
        if not fitting.any():
            return wanted - left
        half_of_room = np.maximum(1, 0.5 // largest[sellers, chosen])
        pods = np.minimum(half_of_room, left[sellers, chosen]) * fitting
        left[sellers, chosen] -= pods
        free -= needs[:, chosen] * pods


def _first_values(market: Market) -> Reals:
    """A pod's worth at the stated rates, or more if its cheapest home is dear by those rates."""
    shares = (market.needs[:, None, :] / np.maximum(market.room, 0.5)[:, :, None]).max(axis=0)
    alone = np.where(market.admits, shares * market.prices[:, None], np.inf).min(axis=0)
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


def _placed(plan: list[Batch]) -> float:
    return sum(float(batch.pods.sum()) * batch.times for batch in plan)


def _cost(market: Market, plan: list[Batch]) -> float:
    return sum(float(market.prices[batch.seller]) * batch.times for batch in plan)
