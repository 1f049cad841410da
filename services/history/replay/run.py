"""Folds a stretch of the log, and stops wherever a decision was made to make it again."""

from collections.abc import Callable
from datetime import timedelta

from events.entries import Entry
from events.state import State
from services import decider, roller_coordinator
from services.common.roles import Role
from services.history.replay.checker import RoleChecker, logged_decisions
from services.history.replay.report import PATIENCE, ReplayDifference, ReplayReport
from store import past
from store.log import Log

Watch = Callable[[Entry, State], None]


async def replay(
    log: Log,
    first: int | None = None,
    last: int | None = None,
    *,
    patience: timedelta = PATIENCE,
    keep_going: bool = False,
    watch: Watch = lambda entry, state: None,
) -> ReplayReport:
    """Replays from the state at `first` to that at `last`. With no patience, nothing is overdue."""
    known = await past.extent(log)
    first = known.first if first is None else first
    report = ReplayReport(first, first, from_checkpoint=0 < first == known.first)
    try:
        run = _Replay(log, known.head, report, keep_going)
        await run.to(known.head if last is None else last, patience, watch)
    except past.BrokenLog as error:
        report.broken = str(error)
    report.ok = not (report.differences or report.overdue or report.broken)
    return report


class _Replay:
    """One pass over the log, which fills in the report."""

    def __init__(self, log: Log, head: int, report: ReplayReport, keep_going: bool) -> None:
        self._log, self._head, self._report, self._keep_going = log, head, report, keep_going
        roles = (
            (Role.DECIDER, decider.Decider().decide, decider.LOGIC),
            (Role.ROLLER, roller_coordinator.Roller().decide, roller_coordinator.LOGIC),
        )
        self._checkers = [
            RoleChecker(role, decide, logic, logged_decisions(log, role, report.after), report)
            for role, decide, logic in roles
        ]

    async def to(self, last: int, patience: timedelta, watch: Watch) -> None:
        report = self._report
        state = await past.state_at(self._log, report.after)
        report.start = report.end = state.at
        for checker in self._checkers:
            await checker.advance()
        async for entry in past.entries(self._log, state.position, last, state.token):
            for checker in self._checkers:
                if checker.next and checker.next.basis.position <= state.position:
                    await self._check(checker, state)
                elif patience:
                    checker.look(state, entry.at, patience)
            if report.differences and not self._keep_going:
                return
            past.fold(state, entry)
            report.start = report.start or entry.at
            report.last, report.end = entry.position, entry.at
            watch(entry, state)

    async def _check(self, checker: RoleChecker, state: State) -> None:
        while (logged := checker.next) and logged.basis.position <= state.position:
            if difference := checker.compare(state, logged):
                await self._rule_out_a_gap(difference, logged.entries[-1].position)
                self._report.differences.append(difference)
            await checker.advance()

    async def _rule_out_a_gap(self, difference: ReplayDifference, last: int) -> None:
        """Events that are missing from the log must not pass for events that were never made."""
        missing = max(0, len(difference.replayed) - len(difference.logged))
        to = min(self._head, last + missing)
        async for _ in past.entries(self._log, difference.basis.position, to):
            pass
