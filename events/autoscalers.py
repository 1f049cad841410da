"""Operators' orders, and the pauses that a database outage or another autoscaler imposes."""

from typing import ClassVar

from events.base import Fact, Value


class LiveAutoscaler(Value, frozen=True):
    """Another autoscaler that is running in this cluster."""

    name: str
    evidence: str
    """A clause that says what shows that it is running, and on these groups."""
    groups: tuple[str, ...] | None = None
    """Which of Tidemark's groups it sizes. None if it sizes them all, or may."""
    holds_lease: bool = False
    """It holds Tidemark's own Lease. That stops the actuator, so nothing needs pausing."""

    def sizes(self, group: str) -> bool:
        return self.groups is None or group in self.groups


class OtherAutoscalersSeen(Fact, frozen=True, tag="other_autoscalers_seen"):
    """The set of other live autoscalers changed. Tidemark leaves alone the groups they size."""

    skippable: ClassVar[bool] = True

    live: tuple[LiveAutoscaler, ...] = ()
