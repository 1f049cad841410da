"""Logs what the tables hold and the log does not, and confirms that nothing else differs."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, NoReturn

from msgspec.structs import replace

from events.observations import Changes, ProblemsChanged, ViewConfirmed
from services.common.tasks import Alarm
from services.runtime.leading import LeaderSession
from services.watcher.tables import Table

LINGER_S = 0.02
"""The wait that lets a burst of changes make one batch, and so one decision."""
BYTES_AN_APPEND = 256 * 1024
"""An append ends once it has this much: leases and other writers wait for its transaction."""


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

    async def run(self, after_batch: Callable[[datetime, int], None]) -> NoReturn:
        """`after_batch` gets the time and the batch's length, while no append is in flight."""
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
                changes = await self._log_changes(ViewConfirmed(view))
            else:
                changes = await self._log_changes()
            after_batch(self._session.now(), changes)

    def _view(self) -> dict[str, datetime]:
        now, ticks = self._session.now(), asyncio.get_running_loop().time()
        return {
            source: now - timedelta(seconds=ticks - at)
            for source, current_at in self.sources.items()
            if (at := current_at()) is not None
        }

    async def _log_changes(self, *then: ViewConfirmed) -> int:
        batch = [(table, dict(table.pending)) for table in self._tables if table.pending]
        changes = (sized for table, taken in batch for sized in table.events(taken))
        events: list[Any] = []
        size = 0
        for event, own_size in chain(_mended_last(changes), ((each, 0) for each in then)):
            events.append(event)
            if (size := size + own_size) >= BYTES_AN_APPEND:
                await self._session.append(*events)
                events, size = [], 0
        if events:
            await self._session.append(*events)
        for table, taken in batch:
            table.settle(taken)
        return sum(len(taken) for _, taken in batch)


def _mended_last(changes: Iterable[tuple[Any, int]]) -> Iterator[tuple[Any, int]]:
    """A problem is lifted only after its object is back, or a follower would think it gone."""
    mended = []
    for event, size in changes:
        if not isinstance(event, ProblemsChanged):
            yield event, size
            continue
        if event.seen:
            yield replace(event, gone=()), size
        if event.gone:
            mended.append((replace(event, seen=()), size))
    yield from mended
