"""Gives up creations that fail, and deletes created groups that have been empty for long."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from events.provisioning import (
    UNDER_WAY,
    GroupCreationBackedOff,
    GroupDeletionRequested,
    GroupLifecycle,
    GroupPhase,
)
from events.reasons import Failure, LaunchFailed, TimedOut
from events.state import State
from events.verdicts import TemplateLearned
from services.cluster.health import next_back_off
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.decider.provisioning.catalogue import policy_of
from services.disruption.objections import may_be_deleted
from services.policies.spare import SPARE

CREATION_TIME = timedelta(minutes=2)
EMPTY_TIME_AT_CAP = timedelta(minutes=1)
"""How long a group must have been empty to be deleted so that another can be created."""
DELETION_RETRY = timedelta(minutes=1)


def creation_back_offs(cluster: ClusterState) -> list[GroupCreationBackedOff]:
    state, clock = cluster.state, cluster.clock
    return [
        GroupCreationBackedOff(name, next_back_off(each.back_off, state.settings, clock), cause)
        for name, each in state.provisioning.at(*UNDER_WAY, GroupPhase.REFUSED).items()
        if (cause := _failure(each, clock))
    ]


def restored_templates(cluster: ClusterState) -> list[TemplateLearned]:
    """Gives a group that was created again the template that its earlier nodes had taught."""
    lifecycles = cluster.state.provisioning.lifecycles
    return [
        TemplateLearned(group.name, lifecycle.learned)
        for group in cluster.groups
        if (lifecycle := lifecycles.get(group.name))
        and lifecycle.learned
        and not group.record.learned
    ]


def deletions(cluster: ClusterState) -> list[GroupDeletionRequested]:
    state, clock = cluster.state, cluster.clock
    return [
        _request(state, name, since)
        for name, since in _idle(cluster)
        if clock.reached(since + policy_of(state, state.groups[name]).autoprovision_empty_time)
    ]


def deletion_at_cap(
    cluster: ClusterState, excluding: Collection[str]
) -> list[GroupDeletionRequested]:
    """Deletes the group that has been empty longest, unless another is already being deleted."""
    state = cluster.state
    deleting = state.provisioning.at(GroupPhase.DELETING, GroupPhase.DELETED)
    if any(name in state.groups for name in deleting):
        return []
    idle = sorted(_idle(cluster), key=lambda each: each[1])
    return [
        _request(state, name, since, makes_way=True)
        for name, since in idle
        if name not in excluding and cluster.clock.reached(since + EMPTY_TIME_AT_CAP)
    ][:1]


def empty_since(state: State, name: str) -> datetime:
    """The timer restarts after a gap in the view, and when anyone asks the group for a machine."""
    record, intent = state.verdicts.of(name), state.intents[name]
    moments = (intent.grown_at, record.raised_at, record.claimed_at, state.view.unbroken_since)
    return max([state.group_lives[name].changed_at, *filter(None, moments)])


def is_recent(clock: Clock, span: timedelta, since: datetime | None) -> bool:
    """A moment far in the future, after the clock was set back, must keep no pod waiting."""
    return since is not None and since - clock.now < span and clock.within(span, since)


def _failure(lifecycle: GroupLifecycle, clock: Clock) -> Failure | None:
    if lifecycle.step is GroupPhase.REFUSED:
        return LaunchFailed(lifecycle.detail)
    return None if is_recent(clock, CREATION_TIME, lifecycle.requested_at) else TimedOut()


def _idle(cluster: ClusterState) -> Iterator[tuple[str, datetime]]:
    state, clock = cluster.state, cluster.clock
    for name, group in state.groups.items():
        if (
            may_be_deleted(state, name, clock)
            and cluster.is_healthy
            and not SPARE.or_default(group, state.policies).schedules
            and not _was_just_asked(state.provisioning.lifecycles.get(name), clock)
        ):
            yield name, empty_since(state, name)


def _was_just_asked(lifecycle: GroupLifecycle | None, clock: Clock) -> bool:
    if lifecycle is None or lifecycle.deletion is None:
        return False
    return lifecycle.step is GroupPhase.DELETING or clock.within(DELETION_RETRY, lifecycle.since)


def _request(
    state: State, name: str, since: datetime, *, makes_way: bool = False
) -> GroupDeletionRequested:
    record, lifecycle = state.verdicts.of(name), state.provisioning.lifecycles.get(name)
    learned = record.learned or (lifecycle.learned if lifecycle else None)
    return GroupDeletionRequested(name, since, makes_way, learned, record.back_off)
