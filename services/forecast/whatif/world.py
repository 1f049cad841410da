"""A log that is never stored: a state, a clock, and things that are yet to happen."""

import heapq
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import count

from events.base import GroupFact
from events.conditions import objection
from events.entries import Entry, Event
from events.state import State
from services.forecast.whatif.tally import Tally


class World:
    def __init__(self, state: State, now: datetime) -> None:
        self.state, self.now = state, now
        self.tally = Tally(state, now)
        self.numbers = count(1)
        self._agenda: list[tuple[datetime, int, Callable[[], None]]] = []

    def append(self, *events: Event) -> bool:
        """Stops at the first event that the store would refuse."""
        state = self.state
        for event in events:
            if isinstance(event, GroupFact) and objection(state.intents.get(event.group), event):
                return False
            position = state.position + 1
            entry = Entry(position, f"what-if-{position}", state.token, self.now, "what-if", event)
            state.apply(entry)
            self.tally.note(entry)
        return True

    def after(self, delay: timedelta, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + delay, next(self.numbers), action))

    @property
    def next_at(self) -> datetime | None:
        return self._agenda[0][0] if self._agenda else None

    def do_what_is_due(self) -> None:
        while self._agenda and self._agenda[0][0] <= self.now:
            heapq.heappop(self._agenda)[2]()
