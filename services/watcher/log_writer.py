"""Logs what the tables hold and the log does not, and confirms that nothing else differs."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, NoReturn

from msgspec.structs import replace

from events.observations import Changes, ProblemsChanged, ViewConfirmed
from services.common.tasks import Alarm
from services.runtime.leading import LeaderSession
from services.watcher.tables import Table

LINGER_S = 0.02
"""The wait that lets a burst of changes make one batch, and so one decision."""
EVENTS_PER_APPEND = 12


class LogWriter:
    """Appends the tables' pending changes in batches, and confirms the view now and then."""

    def __init__(self, session: LeaderSession) -> None:
        self.changed = Alarm()
        self.sources: dict[str, Callable[[], float | None]] = {}
        """The view's sources. Each says up to when it is current, on the event loop's clock."""
        self._session = session
        self._tables: list[Table[Any]] = []

    def table(self, kind: type[Changes[Any]]) -> Table[Any]:
        """Make a table. In a batch, it is logged after the tables that were made before it."""
        self._tables.append(Table(kind, self._session.state, self.changed.ring))
        return self._tables[-1]

    async def run(self) -> NoReturn:
        clock = asyncio.get_running_loop().time
        confirm_at = clock() + self._session.pace.confirm_s
        while True:
            await self.changed.wait(confirm_at - clock())
            if clock() < confirm_at:
                await asyncio.sleep(LINGER_S)
            # The view is read before the changes, so that it confirms no more than they hold.
            view = self._view()
            if clock() >= confirm_at or view.keys() != self._session.state.view.confirmed.keys():
                confirm_at = clock() + self._session.pace.confirm_s
                await self._log_changes(ViewConfirmed(view))
            else:
                await self._log_changes()

    def _view(self) -> dict[str, datetime]:
        now, ticks = self._session.now(), asyncio.get_running_loop().time()
        return {
            source: now - timedelta(seconds=ticks - at)
            for source, current_at in self.sources.items()
            if (at := current_at()) is not None
        }

    async def _log_changes(self, *then: ViewConfirmed) -> None:
        batch = [(table, dict(table.pending)) for table in self._tables if table.pending]
        events: list[Any] = [event for table, taken in batch for event in table.events(taken)]
        # A problem is lifted only after its object is back, or a follower would think it gone.
        events = [*_split_off_mended(events), *then]
        for start in range(0, len(events), EVENTS_PER_APPEND):
            await self._session.append(*events[start : start + EVENTS_PER_APPEND])
        for table, taken in batch:
            table.settle(taken)


def _split_off_mended(events: list[Any]) -> Iterator[Any]:
    problems = [each for each in events if isinstance(each, ProblemsChanged)]
    yield from (replace(each, gone=()) for each in problems if each.seen)
    yield from (each for each in events if not isinstance(each, ProblemsChanged))
    yield from (replace(each, seen=()) for each in problems if each.gone)
