"""Sets of new machines, from any groups, that could hold some pods for less than a price."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from services.decider.moves.spreading import MOST_BOUGHT
from services.decider.offers import Offer
from services.decider.prices import CHEAPEST, worth_of
from services.scheduling.kinds import Kind
from services.scheduling.sites import amount_of, total_requests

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

    def suits(self, pods: Mapping[Kind, int]) -> bool:
        """By totals. Whether the scheduler would manage it is yet to be tried."""
        return self.holds(total_requests(pods.items())) and all(
            any(not offer.objection(kind) for offer in self.offers) for kind in pods
        )


def baskets(offers: Sequence[Offer], pods: Mapping[Kind, int], limit: float) -> list[Basket]:
    """Cheapest first, and of those the fewest machines."""
    need, sellers = total_requests(pods.items()), _sellers(offers, pods, limit)
    priced = (Basket(sum(offer.price for offer in mix), mix) for mix in _mixes(sellers, limit))
    found = [
        basket
        for basket in priced
        if basket.price <= limit
        and basket.holds(need)
        and all(basket.offers.count(offer) <= offer.stock for offer in basket.offers)
    ]
    return sorted(found, key=lambda basket: (round(basket.price, 9), len(basket.offers)))


def _sellers(offers: Sequence[Offer], pods: Mapping[Kind, int], limit: float) -> list[Offer]:
    """The best value among those that these pods can tell apart."""
    distinct: dict[object, Offer] = {}
    for offer in (offer for offer in offers if offer.price <= limit):
        if any(suits := tuple(not offer.objection(kind) for kind in pods)):
            distinct.setdefault((offer.price, suits, *offer.blueprint.room.values()), offer)
    return sorted(distinct.values(), key=rate_of)[:MOST_SELLERS]


def _mixes(sellers: list[Offer], limit: float) -> Iterator[tuple[Offer, ...]]:
    for size in range(1, MOST_MIXED + 1):
        yield from combinations_with_replacement(sellers, size)
    for offer in sellers:
        most = int(min(MOST_BOUGHT, limit / offer.price))
        yield from ((offer,) * size for size in range(MOST_MIXED + 1, most + 1))


def rate_of(offer: Offer) -> float:
    """Its price, against what its resources are worth at the stated rates."""
    return offer.price / max(CHEAPEST, worth_of(offer.fleet.capacity, offer.fleet.settings))
