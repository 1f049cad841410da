"""Groups that Tidemark creates and deletes. The decider asks, and the actuator answers.

A group's name follows from its base and machine type, so asking twice never makes two.
"""

from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from events.base import Fact, Reason, Value
from events.groups import Origin
from events.intents import GroupAdopted, LogRewound
from events.reasons import Failure
from events.records import BackOff, NodeTemplate

MOST_REMEMBERED = 500


class NothingFits(Reason, frozen=True, tag="nothing_fits"):
    """No group that exists can add a node for some of the pods."""


class ClearlyCheaper(Reason, frozen=True, tag="clearly_cheaper"):
    hourly_cost: float
    """Of the new group's machines."""
    hourly_cost_otherwise: float


class GroupCreationRequested(Fact, frozen=True, tag="group_creation_requested"):
    """It is created empty, and then grows as any other does."""

    group: str
    origin: Origin
    max_size: int
    pods: dict[str, int]
    """How many of each shape it is meant for."""
    reason: NothingFits | ClearlyCheaper


class GroupCreated(Fact, frozen=True, tag="group_created"):
    group: str


class GroupCreationRefused(Fact, frozen=True, tag="group_creation_refused"):
    group: str
    message: str


class GroupCreationBackedOff(Fact, frozen=True, tag="group_creation_backed_off"):
    group: str
    length: timedelta
    cause: Failure


class GroupDeletionRequested(Fact, frozen=True, tag="group_deletion_requested"):
    """What was learned of the group is kept, or a bad machine type would soon be tried afresh."""

    group: str
    empty_since: datetime
    makes_way: bool = False
    """It goes early, because pods need a new group and the cap allows no more."""
    learned: NodeTemplate | None = msgspec.field(default=None, name="likeness")
    back_off: BackOff | None = None


class GroupDeleted(Fact, frozen=True, tag="group_deleted"):
    group: str


class GroupSpared(Fact, frozen=True, tag="group_spared"):
    group: str
    detail: str


ProvisioningEvent = (
    GroupCreationRequested
    | GroupCreated
    | GroupCreationRefused
    | GroupCreationBackedOff
    | GroupDeletionRequested
    | GroupDeleted
    | GroupSpared
)


class GroupPhase(StrEnum):
    AT_REST = "at_rest"
    CREATING = "creating"
    CREATED = "created"
    """The decider has yet to see it."""
    REFUSED = "refused"
    """No back-off has answered that yet."""
    DELETING = "deleting"
    DELETED = "deleted"


UNDER_WAY = (GroupPhase.CREATING, GroupPhase.CREATED)


class Lifecycle(Value, frozen=True):
    """What has become of one group that Tidemark may create."""

    step: GroupPhase
    since: datetime
    creation: GroupCreationRequested | None = None
    requested_at: datetime | None = None
    deletion: GroupDeletionRequested | None = None
    detail: str = ""
    """Why its creation was refused, or why it was spared."""
    learned: NodeTemplate | None = msgspec.field(default=None, name="likeness")
    back_off: BackOff | None = None
    """Of its creation or, from before it was deleted, of its machines."""
    failed_to_create: bool = False


class Provisioning(msgspec.Struct):
    lifecycles: dict[str, Lifecycle] = {}
    """By group, in order of last change."""

    def at(self, *steps: GroupPhase) -> dict[str, Lifecycle]:
        return {name: each for name, each in self.lifecycles.items() if each.step in steps}

    def apply(self, event: Fact, at: datetime) -> None:
        if isinstance(event, LogRewound):
            for name in self.at(*UNDER_WAY, GroupPhase.DELETING):
                self._enter(name, GroupPhase.AT_REST, at)
        elif isinstance(event, GroupAdopted) and event.group in self.lifecycles:
            self._enter(event.group, GroupPhase.AT_REST, at, detail="", failed_to_create=False)
        elif isinstance(event, ProvisioningEvent):
            self._follow(event, at)

    def _follow(self, event: ProvisioningEvent, at: datetime) -> None:
        name = event.group
        step = self.lifecycles[name].step if name in self.lifecycles else GroupPhase.AT_REST
        # An answer can come after its question has been overtaken, and then changes nothing.
        match event:
            case GroupCreationRequested():
                self._enter(
                    name, GroupPhase.CREATING, at, creation=event, requested_at=at, deletion=None
                )
            case GroupCreated() if step is GroupPhase.CREATING:
                self._enter(name, GroupPhase.CREATED, at)
            case GroupCreationRefused() if step is GroupPhase.CREATING:
                self._enter(name, GroupPhase.REFUSED, at, detail=event.message)
            case GroupCreationBackedOff():
                back_off = BackOff(at, event.length, event.cause)
                self._enter(name, GroupPhase.AT_REST, at, back_off=back_off, failed_to_create=True)
            case GroupDeletionRequested(learned=learned, back_off=kept):
                self._enter(
                    name, GroupPhase.DELETING, at, deletion=event, learned=learned, back_off=kept
                )
            case GroupDeleted() if step is GroupPhase.DELETING:
                self._enter(name, GroupPhase.DELETED, at)
            case GroupSpared() if step is GroupPhase.DELETING:
                self._enter(name, GroupPhase.AT_REST, at, detail=event.detail)

    def _enter(self, name: str, step: GroupPhase, at: datetime, **changes: object) -> None:
        lifecycle = self.lifecycles.pop(name, Lifecycle(step, at))
        self.lifecycles[name] = replace(lifecycle, step=step, since=at, **changes)
        if len(self.lifecycles) > MOST_REMEMBERED:
            idle = self.at(GroupPhase.AT_REST, GroupPhase.DELETED)
            del self.lifecycles[next(iter(idle or self.lifecycles))]
