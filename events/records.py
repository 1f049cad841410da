"""What the decider remembers of one group."""

from datetime import datetime, timedelta

import msgspec

from events.base import Value
from events.groups import Template
from events.reasons import Failure, Mismatch
from events.shapes import Taint


class NodeTemplate(Value, frozen=True):
    """What a group's real nodes turned out to have in common."""

    declared: Template
    """The declaration that they were made under."""
    allocatable: dict[str, int] = {}
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    zones: tuple[str, ...] = ()
    """Where they stood, if not all in one zone."""
    lifted_taints: tuple[Taint, ...] = ()
    """The declared taints that none of them has kept, as when an agent lifts one once it is up."""


class BackOff(Value, frozen=True):
    at: datetime
    length: timedelta
    cause: Failure | Mismatch | None = None

    @property
    def until(self) -> datetime:
        return self.at + self.length


class Promise(Value, frozen=True):
    """The pods that a group was last grown for."""

    at: datetime
    pods: dict[str, int]
    newest: datetime


class GroupRecord(Value, frozen=True):
    learned: NodeTemplate | None = msgspec.field(default=None, name="likeness")
    price: float | None = None
    boot_time: timedelta | None = None
    promise: Promise | None = None
    back_off: BackOff | None = None
    withdrawn: bool = False
    """Whether capacity has been withdrawn since the back-off began."""
    refusals: dict[str, BackOff] = {}
    """By shape."""
    failure_id: str | None = None
    """Of the provider's latest launch failure. None until the group is seen."""
    unanswered: str = ""
    """A failure that no back-off has answered yet."""
    raised_at: datetime | None = None
    claimed_at: datetime | None = None
    deleted_at: datetime | None = None
    aborted_at: datetime | None = None
