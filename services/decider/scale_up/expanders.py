"""Cluster Autoscaler's expanders. The cheapest mix chooses among the groups that they leave."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from events.state import State
from services.cluster.prices import CHEAPEST, worth_of
from services.decider.scale_up.batches import Packer
from services.decider.scale_up.options import ExpansionOption
from services.scheduling.node_info import total_requests
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts


class Estimate(NamedTuple):
    """The nodes that one group would add, and the pods that they would hold, were it alone."""

    nodes: int
    pods: PodCounts


class Expanders:
    """The chain of expanders that --expander names."""

    def __init__(self, state: State, options: list[ExpansionOption]) -> None:
        self._state, self._options = state, options
        names = state.settings.expander.split(",")
        self._chain = list(takewhile(lambda name: name != "cheapest-mix", names))

    def narrowed(self, options: list[ExpansionOption], packer: Packer) -> list[ExpansionOption]:
        """The options that the chain likes best for these pods."""
        if not self._chain:
            return options
        equivalents = packer.equivalent(options, by_max_increase=True)
        first_of = {option: same[0] for same in equivalents for option in same}
        estimates: dict[ExpansionOption, Estimate] = {}

        def estimate_of(option: ExpansionOption) -> Estimate:
            if first_of[option] not in estimates:
                estimates[first_of[option]] = self._estimate(option, packer)
            return estimates[first_of[option]]

        for name in self._chain:
            scores = {option: self._score(name, option, estimate_of) for option in options}
            best = min(scores.values(), default=0)
            options = [option for option in options if scores[option] == best]
        return options

    def ranked(
        self, options: Sequence[ExpansionOption], pod_class: PodClass, pods: int
    ) -> list[ExpansionOption]:
        """Ranks the options for one node that is to hold up to this many pods, best first."""
        balance = self._state.settings.balance_similar_node_groups

        def estimate_of(option: ExpansionOption) -> Estimate:
            return Estimate(1, {pod_class: min(pods, option.template_node.max_pods(pod_class))})

        def rank(option: ExpansionOption) -> tuple[float, ...]:
            scores = [self._score(name, option, estimate_of) for name in self._chain]
            price_per_pod = option.price / min(pods, option.template_node.max_pods(pod_class))
            return *scores, price_per_pod, option.size if balance else 0

        return sorted(options, key=rank)

    def _estimate(self, option: ExpansionOption, packer: Packer) -> Estimate:
        nodes, pods = 0, PodCounts()
        for batch in packer.batches([option], thorough=False):
            nodes += batch.times
            for pod_class, count in batch.pods.items():
                pods[pod_class] = pods.get(pod_class, 0) + count * batch.times
        return Estimate(nodes, pods)

    def _score(
        self, name: str, option: ExpansionOption, estimate_of: Callable[[ExpansionOption], Estimate]
    ) -> float:
        """Lower is better."""
        if name == "priority":
            return self._tiers[option]
        if name == "random":
            return self._random_scores[option]
        nodes, pods = estimate_of(option)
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
    def _random_scores(self) -> dict[ExpansionOption, float]:
        chance = random.Random(self._state.position)
        return {option: chance.random() for option in self._options}


_WASTED = ("cpu", "memory")


def tier_of(state: State, group: str) -> int:
    """The group's tier in the priority expander's ConfigMap. The best tier is 0."""
    tiers = [tier for each in state.priorities.values() for tier in each.tiers]
    matching = (n for n, tier in enumerate(tiers) if any(re.search(each, group) for each in tier))
    return next(matching, len(tiers))
