"""What operators have ordered, beside what the decider would do."""

from datetime import datetime

import msgspec

from events.base import Fact


class MinimumOrdered(Fact, frozen=True, tag="minimum_ordered"):
    """Replaces the group's earlier order. An `at_least` of 0 ends that."""

    group: str
    at_least: int
    until: datetime


Order = MinimumOrdered


class Orders(msgspec.Struct):
    minimums: dict[str, MinimumOrdered] = {}
    """By group. The decider holds the floor to one until its time is up."""

    def apply(self, event: Fact, at: datetime) -> None:
        if isinstance(event, MinimumOrdered):
            self.minimums[event.group] = event
