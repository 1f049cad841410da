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
from events.templates import NodeTemplate
from events.verdicts import BackOff

MOST_REMEMBERED = 500


class NothingFits(Reason, frozen=True, tag="nothing_fits"):
    """No group that exists can add a node for some of the pods."""


class ClearlyCheaper(Reason, frozen=True, tag="clearly_cheaper"):
    """A new group would run the pods for clearly less than the groups that exist."""

    hourly_cost: float
    """What the new group's machines would cost an hour."""
    hourly_cost_otherwise: float
    price_is_estimated: bool = True


class GroupCreationRequested(Fact, frozen=True, tag="group_creation_requested"):
    """Tidemark decided to create a group. It is created empty, and then grows like any other."""

    group: str
    origin: Origin
    max_size: int
    pods: dict[str, int]
    """How many pods of each shape the group is meant for."""
    reason: NothingFits | ClearlyCheaper


class GroupCreated(Fact, frozen=True, tag="group_created"):
    """The provider created the group."""

    group: str


class GroupCreationRefused(Fact, frozen=True, tag="group_creation_refused"):
    """The provider, or a hands-off pause, would not let the group be created."""

    group: str
    message: str


class GroupCreationBackedOff(Fact, frozen=True, tag="group_creation_backed_off"):
    """Creating the group failed, and is not tried again for `length`."""

    group: str
    length: timedelta
    cause: Failure


class GroupDeletionRequested(Fact, frozen=True, tag="group_deletion_requested"):
    """Tidemark decided to delete an empty group that it had created.

    What it learned of the group is kept, or a bad machine type would soon be tried again.
    """

    group: str
    empty_since: datetime
    makes_way: bool = False
    """The group goes early, because pods need a new group and the cap allows no more."""
    learned: NodeTemplate | None = msgspec.field(default=None, name="likeness")
    back_off: BackOff | None = None


class GroupDeleted(Fact, frozen=True, tag="group_deleted"):
    """The provider deleted the group."""

    group: str


class GroupSpared(Fact, frozen=True, tag="group_spared"):
    """The group was not deleted after all. `detail` says why."""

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
    """Where a group's creation or deletion stands."""

    AT_REST = "at_rest"
    CREATING = "creating"
    CREATED = "created"
    """The provider has created the group, and the decider has yet to adopt it."""
    REFUSED = "refused"
    """The creation was refused, and the decider has yet to back it off."""
    DELETING = "deleting"
    DELETED = "deleted"


UNDER_WAY = (GroupPhase.CREATING, GroupPhase.CREATED)


class GroupLifecycle(Value, frozen=True):
    """What has become of one group that Tidemark may create."""

    step: GroupPhase
    since: datetime
    creation: GroupCreationRequested | None = None
    requested_at: datetime | None = None
    deletion: GroupDeletionRequested | None = None
    detail: str = ""
    """Why the group's creation was refused, or why the group was spared."""
    learned: NodeTemplate | None = msgspec.field(default=None, name="likeness")
    back_off: BackOff | None = None
    """The back-off of the group's creation or, from before it was deleted, of its machines."""
    failed_to_create: bool = False


class Provisioning(msgspec.Struct):
    """The groups that Tidemark has created, deleted or tried to create."""

    lifecycles: dict[str, GroupLifecycle] = {}
    """By group, in order of last change."""

    def at(self, *steps: GroupPhase) -> dict[str, GroupLifecycle]:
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
        # The actuator's outcome can come after its request was replaced, and then changes nothing.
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
        lifecycle = self.lifecycles.pop(name, GroupLifecycle(step, at))
        self.lifecycles[name] = replace(lifecycle, step=step, since=at, **changes)
        if len(self.lifecycles) > MOST_REMEMBERED:
            idle = self.at(GroupPhase.AT_REST, GroupPhase.DELETED)
            del self.lifecycles[next(iter(idle or self.lifecycles))]
