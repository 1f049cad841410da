"""Cluster Autoscaler's ways to choose among groups. The cheapest mix settles what they leave."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from events.state import State
from services.cluster.limits import Leeway
from services.cluster.prices import CHEAPEST, worth_of
from services.decider.scale_up.batches import alike, lots_for
from services.decider.scale_up.options import Offer
from services.scheduling.node_info import total_requests
from services.scheduling.pod_classes import Kind
from services.scheduling.simulation import Wants


class Bid(NamedTuple):
    """What one group would do with the demand, if it had it all to itself."""

    nodes: int
    pods: Wants


class Expanders:
    def __init__(self, state: State, offers: list[Offer]) -> None:
        self._state, self._offers = state, offers
        names = state.settings.expander.split(",")
        self._chain = list(takewhile(lambda name: name != "cheapest-mix", names))

    def narrowed(self, offers: list[Offer], wants: Wants, leeway: Leeway) -> list[Offer]:
        """Those that the chain likes best for these pods."""
        if not self._chain:
            return offers
        classes = {offer: same[0] for same in alike(wants, offers, by_stock=True) for offer in same}
        bids: dict[Offer, Bid] = {}

        def bid_of(offer: Offer) -> Bid:
            if classes[offer] not in bids:
                bids[classes[offer]] = self._bid(offer, wants, leeway)
            return bids[classes[offer]]

        for name in self._chain:
            scores = [self._score(name, offer, bid_of) for offer in offers]
            offers = [
                each for each, score in zip(offers, scores, strict=True) if score == min(scores)
            ]
        return offers

    def ranked(self, offers: Sequence[Offer], kind: Kind, pods: int) -> list[Offer]:
        """For one node, to hold at most so many pods of one kind. The best comes first."""
        balance = self._state.settings.balance_similar_node_groups

        def bid_of(offer: Offer) -> Bid:
            return Bid(1, {kind: min(pods, offer.blueprint.holds(kind))})

        def rank(offer: Offer) -> tuple[float, ...]:
            scores = [self._score(name, offer, bid_of) for name in self._chain]
            each = offer.price / min(pods, offer.blueprint.holds(kind))
            return *scores, each, offer.size if balance else 0

        return sorted(offers, key=rank)

    def _bid(self, offer: Offer, wants: Wants, leeway: Leeway) -> Bid:
        nodes, pods = 0, Wants()
        for lot in lots_for(wants, [offer], leeway, self._state.settings, thorough=False):
            nodes += lot.times
            for kind, count in lot.pods.items():
                pods[kind] = pods.get(kind, 0) + count * lot.times
        return Bid(nodes, pods)

    def _score(self, name: str, offer: Offer, bid_of: Callable[[Offer], Bid]) -> float:
        """Lower is better."""
        if name == "priority":
            return self._tiers[offer]
        if name == "random":
            return self._lots[offer]
        nodes, pods = bid_of(offer)
        used = total_requests(pods.items())
        match name:
            case "most-pods":
                return -sum(pods.values())
            case "least-nodes":
                return nodes
            case "price":
                return nodes * offer.price / max(worth_of(used, self._state.settings), CHEAPEST)
            case _:
                capacity = offer.fleet.capacity
                return sum(1 - used.get(each, 0) / (nodes * capacity[each]) for each in _WASTED)

    @cached_property
    def _tiers(self) -> dict[Offer, int]:
        return {offer: tier_of(self._state, offer.fleet.name) for offer in self._offers}

    @cached_property
    def _lots(self) -> dict[Offer, float]:
        chance = random.Random(self._state.position)
        return {offer: chance.random() for offer in self._offers}


_WASTED = ("cpu", "memory")


def tier_of(state: State, group: str) -> int:
    """In the priority expander's ConfigMap, where the best is lowest."""
    tiers = [tier for each in state.priorities.values() for tier in each.tiers]
    matching = (n for n, tier in enumerate(tiers) if any(re.search(each, group) for each in tier))
    return next(matching, len(tiers))
