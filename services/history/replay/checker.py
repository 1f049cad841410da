"""Compares one role's logged decisions with what its logic decides now."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from events.entries import Basis, Decision, Entry, Event, encode
from events.intents import FloorRaised
from events.observations import FRESH_FOR
from events.state import State
from services.history.replay.report import Overdue, ReplayDifference, ReplayReport
from store import rows
from store.log import Log
from store.past import PAGE

LOOKS = 2
"""How often in each length of patience a role that logged nothing is asked to decide."""


@dataclass
class LoggedDecision:
    """The entries of one decision, with the position and the time that it saw."""

    basis: Basis
    entries: list[Entry]


async def logged_decisions(log: Log, role: str, first: int) -> AsyncIterator[LoggedDecision]:
    """The role's decisions that saw position `first` or a later one.

    A decision is logged some way after the position that it saw, and a state cannot be folded
    backwards. So decisions are read ahead of the fold.
    """
    current, after = None, first
    while page := await log.read(rows.read_decided, role, after, PAGE):
        for entry in page:
            assert entry.basis is not None
            if current and current.basis == entry.basis:
                current.entries.append(entry)
            elif entry.basis.position >= first:
                if current:
                    yield current
                current = LoggedDecision(entry.basis, [entry])
        after = page[-1].position
    if current:
        yield current


class RoleChecker:
    """Finds the decisions of one role that differ, and those that were due and never logged."""

    def __init__(
        self,
        role: str,
        decide: Callable[[State, datetime], Decision],
        logic: int,
        decisions: AsyncIterator[LoggedDecision],
        report: ReplayReport,
    ) -> None:
        self._role, self._decide, self._logic = role, decide, logic
        self._decisions, self._report = decisions, report
        self.next: LoggedDecision | None = None
        self._other_logic = False
        self._looked_at: datetime | None = None
        self._due: Overdue | None = None

    async def advance(self) -> None:
        self.next = await anext(self._decisions, None)
        if self.next:
            self._other_logic = self.next.basis.logic != self._logic

    def compare(self, state: State, logged: LoggedDecision) -> ReplayDifference | None:
        basis, said = logged.basis, [entry.event for entry in logged.entries]
        self._looked_at, self._due = basis.at, None
        events = self._decide(state, basis.at).events
        # Growth is appended first and on its own, so it is logged even if the rest is refused.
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
        """Asks whether a decision is due. `now` is when the entry after `state` was logged."""
        if state.at is None or not timedelta(0) <= now - state.at <= FRESH_FOR:
            # Tidemark was down, or the clock was stepped, so the wait starts again.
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
