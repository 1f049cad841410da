"""Sets of new machines, from any groups, that could hold some pods for less than a price."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from services.cluster.prices import CHEAPEST, worth_of
from services.decider.moves.rescheduling import MOST_NEW_NODES
from services.decider.scale_up.options import ExpansionOption
from services.scheduling.node_info import amount_of, total_requests
from services.scheduling.pod_classes import PodClass

MOST_MIXED = 3
"""The most machines in a replacement that mixes groups. Larger ones come from one group."""
MOST_GROUPS = 8


class ReplacementOption(NamedTuple):
    """A set of new machines, one for each entry of `options`, and their total price."""

    price: float
    options: tuple[ExpansionOption, ...]

    def has_room_for(self, need: Mapping[str, int]) -> bool:
        return all(
            sum(amount_of(option.template_node.room, resource) for option in self.options) >= amount
            for resource, amount in need.items()
        )

    def has_devices_for(self, pods: Mapping[PodClass, int]) -> bool:
        return all(
            sum(option.template_node.max_pods(pod_class) for option in self.options) >= count
            for pod_class, count in pods.items()
            if pod_class.claims
        )


class ReplacementFinder:
    """Lists replacements under a price. It caches its answers for the length of one decision."""

    def __init__(self) -> None:
        self._takes: dict[tuple[ExpansionOption, PodClass], bool] = {}
        self._mixes: dict[tuple[object, ...], list[ReplacementOption]] = {}

    def replacements(
        self, options: Sequence[ExpansionOption], pod_classes: Sequence[PodClass], limit: float
    ) -> list[ReplacementOption]:
        """Cheapest first, and then by the fewest machines. `options` must come best value first."""
        options = self._distinct(options, pod_classes, limit)
        if (key := (limit, *options)) not in self._mixes:
            found = [*_mixed(ReplacementOption(0, ()), options, limit), *_uniform(options, limit)]
            self._mixes[key] = sorted(found, key=lambda r: (round(r.price, 9), len(r.options)))
        return self._mixes[key]

    def first_for(
        self, pods: Mapping[PodClass, int], replacements: Iterator[ReplacementOption]
    ) -> ReplacementOption | None:
        """The first with enough room in total. The caller simulates whether the pods really fit."""
        need = total_requests(pods.items())
        for replacement in replacements:
            if (
                replacement.has_room_for(need)
                and replacement.has_devices_for(pods)
                and all(
                    any(self._would_take(option, pod_class) for option in replacement.options)
                    for pod_class in pods
                )
            ):
                return replacement
        return None

    def _distinct(
        self, options: Sequence[ExpansionOption], pod_classes: Sequence[PodClass], limit: float
    ) -> list[ExpansionOption]:
        """The first few options within the price that these pods can tell apart."""
        distinct: dict[object, ExpansionOption] = {}
        for option in (option for option in options if option.price <= limit):
            suits = tuple(self._would_take(option, pod_class) for pod_class in pod_classes)
            if any(suits):
                key = option.price, suits, *option.template_node.room.values()
                distinct.setdefault(key, option)
            if len(distinct) == MOST_GROUPS:
                break
        return list(distinct.values())

    def _would_take(self, option: ExpansionOption, pod_class: PodClass) -> bool:
        if (takes := self._takes.get((option, pod_class))) is None:
            takes = self._takes[option, pod_class] = not option.objection(pod_class)
        return takes


def _mixed(
    base: ReplacementOption, options: list[ExpansionOption], limit: float
) -> Iterator[ReplacementOption]:
    for place, option in enumerate(options):
        if base.price + option.price <= limit and base.options.count(option) < option.max_increase:
            replacement = ReplacementOption(base.price + option.price, (*base.options, option))
            yield replacement
            if len(replacement.options) < MOST_MIXED:
                yield from _mixed(replacement, options[place:], limit)


def _uniform(options: list[ExpansionOption], limit: float) -> Iterator[ReplacementOption]:
    for option in options:
        most = int(min(MOST_NEW_NODES, option.max_increase, limit / option.price))
        sizes = range(MOST_MIXED + 1, most + 1)
        yield from (ReplacementOption(size * option.price, (option,) * size) for size in sizes)


def relative_price(option: ExpansionOption) -> float:
    """The option's price, over what its resources are worth at the configured rates."""
    return option.price / max(CHEAPEST, worth_of(option.group.capacity, option.group.settings))
