"""The simulated world of `plan` and what-if, in which the real decider runs on an unstored log."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import count

from msgspec.structs import replace

from events.base import GroupFact
from events.conditions import objection
from events.entries import Decision, Entry, Event
from events.groups import Group, Veto, VetoKind
from events.observations import GroupsChanged, ViewConfirmed
from events.provisioning import GroupCreated, GroupDeleted, GroupPhase, GroupSpared
from events.state import State
from services.common.clock import Clock
from services.disruption.objections import is_vacant

Decide = Callable[[State, datetime], Decision]


class World:
    """A state, the time, and the actions that are yet to happen. `on_entry` sees each new entry."""

    def __init__(self, state: State, now: datetime, on_entry: Callable[[Entry], None]) -> None:
        self.state, self.now = state, now
        self.numbers = count(1)
        self._on_entry = on_entry
        self._scheduled: list[tuple[datetime, int, Callable[[], None]]] = []

    def append(self, *events: Event) -> bool:
        """Stops at the first event that the store would refuse, and then returns False."""
        state = self.state
        for event in events:
            if isinstance(event, GroupFact) and objection(state.intents.get(event.group), event):
                return False
            position = state.position + 1
            entry = Entry(position, f"forecast-{position}", state.token, self.now, "", event)
            state.apply(entry)
            self._on_entry(entry)
        return True

    def confirm_view(self) -> None:
        self.append(ViewConfirmed(dict.fromkeys(self.state.view.sources, self.now)))

    def after(self, delay: timedelta, action: Callable[[], None]) -> None:
        heapq.heappush(self._scheduled, (self.now + delay, next(self.numbers), action))

    @property
    def next_at(self) -> datetime | None:
        return self._scheduled[0][0] if self._scheduled else None

    def settle(
        self,
        deciders: Sequence[Decide],
        most_rounds: int,
        act: Callable[[Clock], None] = lambda clock: None,
    ) -> datetime | None:
        """Act and decide in turn until nothing changes. Returns when to do so next.

        That is `now` only if the rounds ran out. Groups are created and deleted as soon as a
        decision asks. Machines and pods change only through `act`.
        """
        for _ in range(most_rounds):
            position, clock = self.state.position, Clock(self.now)
            while self._scheduled and self._scheduled[0][0] <= self.now:
                heapq.heappop(self._scheduled)[2]()
            for event in provisioned(self.state):
                self.append(event)
            act(clock)
            for decide in deciders:
                decision = decide(self.state, self.now)
                self.append(*decision.events)
                if decision.wake_at:
                    clock.reached(decision.wake_at)
            if self.state.position == position:
                return clock.wake_at
        return self.now


def lasting_vetoes(group: Group) -> tuple[Veto, ...]:
    """A simulated provider never has to catch up after a write."""
    return tuple(veto for veto in group.vetoes if veto.kind is not VetoKind.SETTLING)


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
