"""Cluster Autoscaler's ways to choose among groups. The cheapest mix settles what they leave."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from events.state import State
from services.cluster.limits import RemainingLimits
from services.cluster.prices import CHEAPEST, worth_of
from services.decider.scale_up.batches import alike, batches_for
from services.decider.scale_up.options import ExpansionOption
from services.scheduling.node_info import total_requests
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts


class Bid(NamedTuple):
    """What one group would do with the demand, if it had it all to itself."""

    nodes: int
    pods: PodCounts


class Expanders:
    def __init__(self, state: State, options: list[ExpansionOption]) -> None:
        self._state, self._options = state, options
        names = state.settings.expander.split(",")
        self._chain = list(takewhile(lambda name: name != "cheapest-mix", names))

    def narrowed(
        self, options: list[ExpansionOption], pod_counts: PodCounts, limits: RemainingLimits
    ) -> list[ExpansionOption]:
        """Those that the chain likes best for these pods."""
        if not self._chain:
            return options
        classes = {
            option: same[0] for same in alike(pod_counts, options, by_stock=True) for option in same
        }
        bids: dict[ExpansionOption, Bid] = {}

        def bid_of(option: ExpansionOption) -> Bid:
            if classes[option] not in bids:
                bids[classes[option]] = self._bid(option, pod_counts, limits)
            return bids[classes[option]]

        for name in self._chain:
            scores = [self._score(name, option, bid_of) for option in options]
            options = [
                each for each, score in zip(options, scores, strict=True) if score == min(scores)
            ]
        return options

    def ranked(
        self, options: Sequence[ExpansionOption], pod_class: PodClass, pods: int
    ) -> list[ExpansionOption]:
        """For one node, to hold at most so many pods of one kind. The best comes first."""
        balance = self._state.settings.balance_similar_node_groups

        def bid_of(option: ExpansionOption) -> Bid:
            return Bid(1, {pod_class: min(pods, option.template_node.holds(pod_class))})

        def rank(option: ExpansionOption) -> tuple[float, ...]:
            scores = [self._score(name, option, bid_of) for name in self._chain]
            each = option.price / min(pods, option.template_node.holds(pod_class))
            return *scores, each, option.size if balance else 0

        return sorted(options, key=rank)

    def _bid(self, option: ExpansionOption, pod_counts: PodCounts, limits: RemainingLimits) -> Bid:
        nodes, pods = 0, PodCounts()
        for batch in batches_for(
            pod_counts, [option], limits, self._state.settings, thorough=False
        ):
            nodes += batch.times
            for pod_class, count in batch.pods.items():
                pods[pod_class] = pods.get(pod_class, 0) + count * batch.times
        return Bid(nodes, pods)

    def _score(
        self, name: str, option: ExpansionOption, bid_of: Callable[[ExpansionOption], Bid]
    ) -> float:
        """Lower is better."""
        if name == "priority":
            return self._tiers[option]
        if name == "random":
            return self._lots[option]
        nodes, pods = bid_of(option)
        used = total_requests(pods.items())
        match name:
            case "most-pods":
                return -sum(pods.values())
            case "least-nodes":
                return nodes
            case "price":
                return nodes * option.price / max(worth_of(used, self._state.settings), CHEAPEST)
            case _:
                capacity = option.group.capacity
                return sum(1 - used.get(each, 0) / (nodes * capacity[each]) for each in _WASTED)

    @cached_property
    def _tiers(self) -> dict[ExpansionOption, int]:
        return {option: tier_of(self._state, option.group.name) for option in self._options}

    @cached_property
    def _lots(self) -> dict[ExpansionOption, float]:
        chance = random.Random(self._state.position)
        return {option: chance.random() for option in self._options}


_WASTED = ("cpu", "memory")


def tier_of(state: State, group: str) -> int:
    """In the priority expander's ConfigMap, where the best is lowest."""
    tiers = [tier for each in state.priorities.values() for tier in each.tiers]
    matching = (n for n, tier in enumerate(tiers) if any(re.search(each, group) for each in tier))
    return next(matching, len(tiers))
