"""Gives up creations that fail, and deletes created groups that have stood empty."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from events.provisioning import (
    UNDER_WAY,
    Career,
    GroupCreationBackedOff,
    GroupDeletionRequested,
    Step,
)
from events.reasons import Failure, LaunchFailed, TimedOut
from events.state import State
from events.verdicts import LikenessLearned
from services.decider.census import Census
from services.decider.closures import next_length
from services.decider.provisioning.catalogue import policy_of
from services.policies.spare import SPARE
from services.scheduling.clock import Clock
from services.scheduling.vacancy import may_be_deleted

CREATION_TIME = timedelta(minutes=2)
TO_MAKE_WAY = timedelta(minutes=1)
"""How long a group must have stood empty to give up its place under the cap."""
AFTER_SPARING = timedelta(minutes=1)


def creation_back_offs(census: Census) -> list[GroupCreationBackedOff]:
    state, clock = census.state, census.clock
    return [
        GroupCreationBackedOff(name, next_length(career.back_off, state.settings, clock), cause)
        for name, career in state.provisioning.at(*UNDER_WAY, Step.REFUSED).items()
        if (cause := _failure(career, clock))
    ]


def recollections(census: Census) -> list[LikenessLearned]:
    """A group is created again for what its nodes were like, so the new one must know that too."""
    careers = census.state.provisioning.careers
    return [
        LikenessLearned(fleet.name, career.likeness)
        for fleet in census.fleets
        if (career := careers.get(fleet.name)) and career.likeness and not fleet.record.likeness
    ]


def deletions(census: Census) -> list[GroupDeletionRequested]:
    state, clock = census.state, census.clock
    return [
        _request(state, name, since)
        for name, since in _idle(census)
        if clock.reached(since + policy_of(state, state.groups[name]).autoprovision_empty_time)
    ]


def make_way(census: Census, sparing: Collection[str]) -> list[GroupDeletionRequested]:
    """The group that has stood empty longest, unless one is already going."""
    state = census.state
    if any(name in state.groups for name in state.provisioning.at(Step.DELETING, Step.DELETED)):
        return []
    idle = sorted(_idle(census), key=lambda each: each[1])
    return [
        _request(state, name, since, makes_way=True)
        for name, since in idle
        if name not in sparing and census.clock.reached(since + TO_MAKE_WAY)
    ][:1]


def empty_since(state: State, name: str) -> datetime:
    """Not from before a gap in the view, nor from before anyone last wanted a machine in it."""
    record, intent = state.verdicts.of(name), state.intents[name]
    moments = (intent.grown_at, record.raised_at, record.claimed_at, state.view.unbroken_since)
    return max([state.group_lives[name].stirred_at, *filter(None, moments)])


def is_recent(clock: Clock, span: timedelta, since: datetime | None) -> bool:
    """A moment far in the future, after the clock was set back, must keep no pod waiting."""
    return since is not None and since - clock.now < span and clock.within(span, since)


def _failure(career: Career, clock: Clock) -> Failure | None:
    if career.step is Step.REFUSED:
        return LaunchFailed(career.detail)
    return None if is_recent(clock, CREATION_TIME, career.requested_at) else TimedOut()


def _idle(census: Census) -> Iterator[tuple[str, datetime]]:
    state, clock = census.state, census.clock
    for name, group in state.groups.items():
        if (
            may_be_deleted(state, name, clock)
            and census.is_healthy
            and not SPARE.or_default(group, state.policies).schedules
            and not _was_just_asked(state.provisioning.careers.get(name), clock)
        ):
            yield name, empty_since(state, name)


def _was_just_asked(career: Career | None, clock: Clock) -> bool:
    if career is None or career.deletion is None:
        return False
    return career.step is Step.DELETING or clock.within(AFTER_SPARING, career.since)


def _request(
    state: State, name: str, since: datetime, *, makes_way: bool = False
) -> GroupDeletionRequested:
    record, career = state.verdicts.of(name), state.provisioning.careers.get(name)
    likeness = record.likeness or (career.likeness if career else None)
    return GroupDeletionRequested(name, since, makes_way, likeness, record.back_off)
