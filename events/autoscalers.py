"""Other autoscalers that are live in this cluster, and which of Tidemark's groups they size."""

from typing import ClassVar

from events.base import Fact, Value


class LiveAutoscaler(Value, frozen=True):
    name: str
    evidence: str
    """What shows that it is live, and on these groups, as a clause."""
    groups: tuple[str, ...] | None = None
    """The groups of Tidemark's that it sizes. None if it sizes them all, or may."""
    holds_lease: bool = False
    """It holds Tidemark's own Lease. That stops the actuator, so nothing needs pausing."""

    def sizes(self, group: str) -> bool:
        return self.groups is None or group in self.groups


class OtherAutoscalersSeen(Fact, frozen=True, tag="other_autoscalers_seen"):
    """Replaces the last such event. Tidemark keeps its hands off the groups that these size."""

    skippable: ClassVar[bool] = True

    live: tuple[LiveAutoscaler, ...] = ()
