"""Which of a group's new machines were added for which pods.

A decision that has no steps left for these pods can then keep their machines for them instead.
"""

from collections import Counter

import msgspec
from msgspec.structs import replace

from events.base import Fact, Value
from events.indexes import without
from events.intents import FloorRaised, GroupReleased, LogRewound
from events.observations import ShapesChanged
from events.reasons import PodsPending


class Purchase(Value, frozen=True):
    """One raise of a floor for pending pods."""

    machines: int
    size: int
    """How many pods it was for."""
    pods: dict[str, int]
    """By shape, those of them that may still wait."""


class Purchases(msgspec.Struct):
    """Each group's purchases, oldest first. Together they make up the group's promise."""

    by_group: dict[str, tuple[Purchase, ...]] = {}

    def apply(self, event: Fact) -> None:
        match event:
            case FloorRaised():
                for reason in event.reasons:
                    if isinstance(reason, PodsPending):
                        self._add(event.group, event.after - event.before, reason)
            case ShapesChanged(gone=gone) if gone:
                self._forget(gone)
            case GroupReleased():
                self.by_group.pop(event.group, None)
            case LogRewound():
                self.by_group = {}

    def _add(self, group: str, machines: int, reason: PodsPending) -> None:
        """Other awaited pods go to the latest purchases: an old one's are likelier to be bound."""
        others, kept = Counter(reason.awaited) - Counter(reason.pods), []
        for purchase in reversed(self.by_group.get(group, ())):
            if pods := Counter(purchase.pods) & others:
                kept.append(replace(purchase, pods=dict(pods)))
                others.subtract(pods)
        own = Counter(reason.pods) + others
        self.by_group[group] = (*reversed(kept), Purchase(machines, own.total(), dict(own)))

    def _forget(self, shapes: tuple[str, ...]) -> None:
        for group, purchases in self.by_group.items():
            left = (replace(each, pods=without(each.pods, shapes)) for each in purchases)
            self.by_group[group] = tuple(each for each in left if each.pods)
