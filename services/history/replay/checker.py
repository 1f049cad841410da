"""Holds one role to the log: what it said, and what it left unsaid."""

from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime, timedelta

from events.entries import Decision, Event, encode
from events.intents import FloorRaised
from events.state import State
from events.view import FRESH_FOR
from services.history.replay.decisions import Logged
from services.history.replay.report import Overdue, ReplayDifference, ReplayReport

LOOKS = 2
"""How often a silent role is asked, in each length of patience."""


class Checker:
    def __init__(
        self,
        role: str,
        decide: Callable[[State, datetime], Decision],
        logic: int,
        decisions: AsyncIterator[Logged],
        report: ReplayReport,
    ) -> None:
        self._role, self._decide, self._logic = role, decide, logic
        self._decisions, self._report = decisions, report
        self.next: Logged | None = None
        self._other_logic = False
        self._looked_at: datetime | None = None
        self._due: Overdue | None = None

    async def advance(self) -> None:
        self.next = await anext(self._decisions, None)
        if self.next:
            self._other_logic = self.next.basis.logic != self._logic

    def compare(self, state: State, logged: Logged) -> ReplayDifference | None:
        basis, said = logged.basis, [entry.event for entry in logged.entries]
        self._looked_at, self._due = basis.at, None
        events = self._decide(state, basis.at).events
        # Growth is appended first. If that is refused nothing is logged, and if the rest is
        # refused the growth stands alone.
        growth: list[Event] = [event for event in events if isinstance(event, FloorRaised)]
        whole = growth + [event for event in events if not isinstance(event, FloorRaised)]
        if not _same(said, whole):
            if not _same(said, growth):
                position = logged.entries[0].position
                return ReplayDifference(
                    self._role, position, basis, self._logic, self._other_logic, said, whole
                )
            self._report.partly_refused += 1
        self._report.same += 1
        self._report.by_other_logic += self._other_logic
        return None

    def look(self, state: State, now: datetime, patience: timedelta) -> None:
        """`now` is when the next event was logged, so `state` is what the role could see."""
        if state.at is None or not timedelta(0) <= now - state.at <= FRESH_FOR:
            # Nothing ran, or the clock was stepped. The wait starts again.
            self._looked_at, self._due = now, None
        elif self._looked_at is None or abs(now - self._looked_at) * LOOKS >= patience:
            self._looked_at = now
            self._note(state, now, self._decide(state, now).events, patience)

    def _note(self, state: State, now: datetime, due: Sequence[Event], patience: timedelta) -> None:
        if not due:
            self._due = None
        elif self._due is None:
            self._due = Overdue(self._role, state.position, now, now, self._other_logic, list(due))
        else:
            if self._due.until - self._due.since < patience <= now - self._due.since:
                self._report.overdue.append(self._due)
            self._due.until = now


def _same(logged: Sequence[Event], replayed: Sequence[Event]) -> bool:
    return logged == replayed or encode(logged) == encode(replayed)
