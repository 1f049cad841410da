"""Stands in for the actuator in a plan or a what-if: groups come and go as soon as asked."""

from collections.abc import Iterator

from msgspec.structs import replace

from events.entries import Event
from events.observations import GroupsChanged
from events.provisioning import GroupCreated, GroupDeleted, GroupPhase, GroupSpared
from events.state import State
from services.disruption.vacancy import is_vacant


def provisioned(state: State) -> list[Event]:
    return [*_creations(state), *_deletions(state)]


def _creations(state: State) -> Iterator[Event]:
    for name, lifecycle in state.provisioning.at(GroupPhase.CREATING).items():
        candidates = (each for base in state.groups.values() for each in base.catalogue)
        if lifecycle.creation and (group := next((g for g in candidates if g.name == name), None)):
            yield GroupCreated(name)
            yield GroupsChanged((replace(group, max_size=lifecycle.creation.max_size),))


def _deletions(state: State) -> Iterator[Event]:
    for name in state.provisioning.at(GroupPhase.DELETING):
        if is_vacant(state, name):
            yield from (GroupDeleted(name), GroupsChanged(gone=(name,)))
        else:
            yield GroupSpared(name, "it is needed again")
