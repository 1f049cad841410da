"""What the decider has concluded about nodes, pods and groups. Its timers run from these.

A verdict is logged only when it changes, and stands until the next.
"""

from datetime import datetime, timedelta

import msgspec

from events.base import Value
from events.groups import Template
from events.reasons import Failure, Mismatch
from events.shapes import Taint


class NodeTemplate(Value, frozen=True):
    """What a group's real nodes turned out to have in common."""

    declared: Template
    """The template that the group declared when those nodes were made."""
    allocatable: dict[str, int] = {}
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    zones: tuple[str, ...] = ()
    """The nodes' zones, if they were not all in one."""
    lifted_taints: tuple[Taint, ...] = ()
    """The declared taints that no node has kept, as when an agent lifts one once it is up."""


class BackOff(Value, frozen=True):
    """A time during which something that failed is not tried again."""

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
    """What the decider has learned of one group, and the times that its delays run from."""

    learned: NodeTemplate | None = msgspec.field(default=None, name="likeness")
    price: float | None = None
    boot_time: timedelta | None = None
    promise: Promise | None = None
    back_off: BackOff | None = None
    withdrawn: bool = False
    """Whether capacity has been withdrawn since the back-off began."""
    refusals: dict[str, BackOff] = {}
    """By shape: the back-off since a new node did not take the pods that it was added for."""
    failure_id: str | None = None
    """The id of the provider's latest launch failure. None until the group is seen."""
    unanswered: str = ""
    """The message of a failure for which the decider has yet to back the group off."""
    raised_at: datetime | None = None
    claimed_at: datetime | None = None
    deleted_at: datetime | None = None
    aborted_at: datetime | None = None
