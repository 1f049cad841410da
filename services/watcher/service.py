"""Follows every source, logs what differs from the log, and confirms that nothing else does."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, NoReturn

from msgspec.structs import replace

from events import observations
from events.entries import Entry
from events.observations import Changes, ViewConfirmed, WatcherStarted
from events.settings import SettingsChanged
from events.workloads import ReadingsChanged, WorkloadsChanged
from services.kube.client import Kube
from services.kube.objects import PODS
from services.kube.pods import WirePod
from services.kube.watch import Watch
from services.providers.protocol import Provider
from services.runtime.alarm import Alarm
from services.runtime.leading import Term
from services.runtime.tasks import race
from services.watcher.sinks import GroupSink, ObjectSink, Shapes
from services.watcher.sources import SOURCES, Occasional, Source, occasional_sources
from services.watcher.tables import Table
from services.watcher.workloads import watch_workloads

LINGER_S = 0.02
"""A burst of changes makes one batch, and so one decision."""
EVENTS_PER_APPEND = 12
FORGET_SHAPES_S = 3600
UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_NEW_NEEDS = (
    observations.ShapesChanged,
    observations.DaemonSetsChanged,
    WorkloadsChanged,
    SettingsChanged,
)


class Watcher:
    def __init__(
        self, term: Term, kube: Kube, provider: Provider, namespace: str = "kube-system"
    ) -> None:
        self._term = term
        self._kube = kube
        self._provider = provider
        self._changed = Alarm()
        self._watches: list[Watch[Any]] = []
        self._current_at: dict[str, Callable[[], float | None]] = {"groups": provider.current_at}
        # A batch is logged in this order: whatever a fact refers to comes before it.
        self._tables: list[Table[Any]] = []
        self._problems = self._table(observations.ProblemsChanged)
        groups = self._table(observations.GroupsChanged)
        machines = self._table(observations.MachinesChanged)
        self._inventory = GroupSink("groups", groups, self._problems, self._changed.ring, machines)
        for source in SOURCES:
            self._follow(source, self._table(source.changes))
        self._occasional = [
            (each, self._table(each.source.changes)) for each in occasional_sources(namespace)
        ]
        self._workloads = self._table(WorkloadsChanged), self._table(ReadingsChanged)
        shapes = self._table(observations.ShapesChanged)
        pods = self._table(observations.PodsChanged)
        self._shapes = Shapes(shapes, pods)
        self._follow(
            Source(observations.PodsChanged, PODS.path(), WirePod, self._shapes.pod_of, UNFINISHED),
            pods,
        )

    async def run(self) -> None:
        await self._term.append(WatcherStarted(tuple(self._current_at)))
        await race(
            self._keep_logging(),
            self._keep_forgetting(),
            self._provider.watch(self._inventory),
            watch_workloads(self._term, self._kube, *self._workloads),
            *(watch.run() for watch in self._watches),
            *(self._follow_once_needed(*each) for each in self._occasional),
        )

    def _table(self, kind: type[Changes[Any]]) -> Table[Any]:
        self._tables.append(Table(kind, self._term.state, self._changed.ring))
        return self._tables[-1]

    def _follow(self, source: Source, table: Table[Any]) -> None:
        watch = self._watch(source, table)
        self._watches.append(watch)
        self._current_at[source.changes.table] = lambda: watch.current_at

    async def _follow_once_needed(self, occasional: Occasional, table: Table[Any]) -> NoReturn:
        stirred = Alarm()

        def notice(entry: Entry | None) -> None:
            if entry and isinstance(entry.event, _NEW_NEEDS):
                stirred.ring()

        with self._term.follower.listening(notice):
            while not occasional.is_needed(self._term.state):
                await stirred.wait()
        watch = self._watch(occasional.source, table)
        if occasional.guards_removals:
            self._current_at[occasional.source.changes.table] = lambda: watch.current_at
            await self._term.append(WatcherStarted(tuple(self._current_at)))
            self._changed.ring()
        await watch.run()

    def _watch(self, source: Source, table: Table[Any]) -> Watch[Any]:
        name, term = source.changes.table, self._term
        sink = ObjectSink(name, table, self._problems, self._changed.ring, source.convert)
        return Watch(
            self._kube,
            source.path,
            source.wire,
            sink,
            term.rng,
            term.pace.watch_span_s,
            source.query,
        )

    async def _keep_logging(self) -> NoReturn:
        clock = asyncio.get_running_loop().time
        confirm_at = clock() + self._term.pace.confirm_s
        while True:
            await self._changed.wait(confirm_at - clock())
            await asyncio.sleep(LINGER_S)
            # Read before the changes are taken, so that it promises no more than they hold.
            view = self._view()
            if clock() >= confirm_at or view.keys() != self._term.state.view.confirmed.keys():
                confirm_at = clock() + self._term.pace.confirm_s
                await self._log_changes(ViewConfirmed(view))
            else:
                await self._log_changes()

    def _view(self) -> dict[str, datetime]:
        now, ticks = self._term.now(), asyncio.get_running_loop().time()
        return {
            source: now - timedelta(seconds=ticks - at)
            for source, current_at in self._current_at.items()
            if (at := current_at()) is not None
        }

    async def _log_changes(self, *then: ViewConfirmed) -> None:
        batch = [(table, dict(table.pending)) for table in self._tables if table.pending]
        events: list[Any] = [event for table, taken in batch for event in table.events(taken)]
        # A problem is lifted only after its object is back, or a follower would think it gone.
        events = [*_split_off_mended(events), *then]
        for start in range(0, len(events), EVENTS_PER_APPEND):
            await self._term.append(*events[start : start + EVENTS_PER_APPEND])
        for table, taken in batch:
            table.settle(taken)

    async def _keep_forgetting(self) -> NoReturn:
        while True:
            await asyncio.sleep(FORGET_SHAPES_S)
            self._shapes.forget_unused()


def _split_off_mended(events: list[Any]) -> Iterator[Any]:
    problems = [each for each in events if isinstance(each, observations.ProblemsChanged)]
    yield from (replace(each, gone=()) for each in problems if each.seen)
    yield from (each for each in events if not isinstance(each, observations.ProblemsChanged))
    yield from (replace(each, seen=()) for each in problems if each.gone)
