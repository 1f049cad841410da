"""Sets of new machines, from any groups, that could hold some pods for less than a price."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from services.cluster.prices import CHEAPEST, worth_of
from services.decider.moves.rescheduling import MOST_BOUGHT
from services.decider.scale_up.options import Offer
from services.scheduling.node_info import amount_of, total_requests
from services.scheduling.pod_classes import Kind

MOST_MIXED = 3
MOST_SELLERS = 8


class Basket(NamedTuple):
    price: float
    offers: tuple[Offer, ...]

    def holds(self, need: Mapping[str, int]) -> bool:
        return all(
            sum(amount_of(offer.blueprint.room, resource) for offer in self.offers) >= amount
            for resource, amount in need.items()
        )


class Shop:
    """Remembers its answers for the length of one decision."""

    def __init__(self) -> None:
        self._takes: dict[tuple[Offer, Kind], bool] = {}
        self._mixes: dict[tuple[object, ...], list[Basket]] = {}

    def baskets(self, offers: Sequence[Offer], kinds: Sequence[Kind], limit: float) -> list[Basket]:
        """Cheapest first, and of those the fewest machines. `offers` come best value first."""
        sellers = self._sellers(offers, kinds, limit)
        if (key := (limit, *sellers)) not in self._mixes:
            found = [*_mixed(Basket(0, ()), sellers, limit), *_uniform(sellers, limit)]
            self._mixes[key] = sorted(found, key=lambda b: (round(b.price, 9), len(b.offers)))
        return self._mixes[key]

    def first_for(self, pods: Mapping[Kind, int], baskets: Iterator[Basket]) -> Basket | None:
        """By totals. Whether the scheduler would manage it is yet to be tried."""
        need = total_requests(pods.items())
        for basket in baskets:
            if basket.holds(need) and all(
                any(self._would_take(offer, kind) for offer in basket.offers) for kind in pods
            ):
                return basket
        return None

    def _sellers(self, offers: Sequence[Offer], kinds: Sequence[Kind], limit: float) -> list[Offer]:
        """The first few that these pods can tell apart."""
        distinct: dict[object, Offer] = {}
        for offer in (offer for offer in offers if offer.price <= limit):
            if any(suits := tuple(self._would_take(offer, kind) for kind in kinds)):
                distinct.setdefault((offer.price, suits, *offer.blueprint.room.values()), offer)
            if len(distinct) == MOST_SELLERS:
                break
        return list(distinct.values())

    def _would_take(self, offer: Offer, kind: Kind) -> bool:
        if (takes := self._takes.get((offer, kind))) is None:
            takes = self._takes[offer, kind] = not offer.objection(kind)
        return takes


def _mixed(base: Basket, sellers: list[Offer], limit: float) -> Iterator[Basket]:
    for place, offer in enumerate(sellers):
        if base.price + offer.price <= limit and base.offers.count(offer) < offer.stock:
            yield (basket := Basket(base.price + offer.price, (*base.offers, offer)))
            if len(basket.offers) < MOST_MIXED:
                yield from _mixed(basket, sellers[place:], limit)


def _uniform(sellers: list[Offer], limit: float) -> Iterator[Basket]:
    for offer in sellers:
        most = int(min(MOST_BOUGHT, offer.stock, limit / offer.price))
        sizes = range(MOST_MIXED + 1, most + 1)
        yield from (Basket(size * offer.price, (offer,) * size) for size in sizes)


def rate_of(offer: Offer) -> float:
    """Its price, against what its resources are worth at the stated rates."""
    return offer.price / max(CHEAPEST, worth_of(offer.fleet.capacity, offer.fleet.settings))
