"""Joins each source to its table.

A pod goes from its `Watch` to an `ObjectSink`, which makes a fact of it with `Shapes.pod_of`. The
pods' `Table` keeps that fact if the log has another, and the `LogWriter` appends it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

import structlog

from events import observations
from events.entries import Entry
from events.observations import PodsChanged, WatcherStarted
from events.provisioning_requests import PodTemplatesChanged
from events.settings import SettingsChanged
from events.state import State
from events.workloads import ReadingsChanged, WorkloadsChanged
from services.cluster.membership import groups_elsewhere
from services.common.tasks import Alarm, race
from services.explanations.groups import explain_other_cluster
from services.kube.client import Kube
from services.kube.objects import PODS
from services.kube.pods import WirePod
from services.kube.watch import Watch
from services.providers.protocol import Provider
from services.runtime.leading import LeaderSession
from services.watcher.log_writer import LogWriter
from services.watcher.optional import OptionalSource, OptionalWatch
from services.watcher.optional_sources import OPTIONAL_SOURCES
from services.watcher.pod_health import CoveredHealth
from services.watcher.shapes import Shapes
from services.watcher.shared import SharedTable
from services.watcher.sinks import GroupSink, ObjectSink
from services.watcher.sources import SOURCES, OnDemand, Source, on_demand_sources
from services.watcher.tables import Table
from services.watcher.workloads import watch_workloads

UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_NEW_NEEDS = (
    observations.ApisChanged,
    observations.CapacityQuotasChanged,
    observations.DaemonSetsChanged,
    observations.VolumesChanged,
    PodTemplatesChanged,
    WorkloadsChanged,
    SettingsChanged,
)

logger = structlog.get_logger()


class Watcher:
    """The service that logs what Kubernetes and the provider show, for one leader's session."""

    def __init__(
        self, session: LeaderSession, kube: Kube, provider: Provider, namespace: str = "kube-system"
    ) -> None:
        self._session = session
        self._kube = kube
        self._provider = provider
        self._writer = LogWriter(session)
        self._watches: list[Watch[Any]] = []
        self._asking = asyncio.Lock()
        self._writer.sources["groups"] = provider.current_at
        # A batch is logged in this order: whatever a fact refers to comes before it.
        table = self._writer.table
        self._problems = table(observations.ProblemsChanged)
        groups = table(observations.GroupsChanged)
        machines = table(observations.MachinesChanged)
        self._inventory = GroupSink(
            "groups", groups, self._problems, self._writer.changed.ring, machines
        )
        tables = {source.changes: table(source.changes) for source in SOURCES}
        self._on_demand = [
            (each, table(each.source.changes)) for each in on_demand_sources(namespace)
        ]
        self._shared = {
            each: SharedTable(table(each.changes), each.reference)
            for each in dict.fromkeys(source.shared for source in OPTIONAL_SOURCES)
            if each
        }
        optional = {
            kind: table(kind) for kind in dict.fromkeys(e.changes for e in OPTIONAL_SOURCES)
        }
        apis = table(observations.ApisChanged)
        self._optional = [
            self._optional_watch(each, optional[each.changes], apis) for each in OPTIONAL_SOURCES
        ]
        self._workloads = table(WorkloadsChanged), table(ReadingsChanged)
        shapes = table(observations.ShapesChanged)
        pods = table(PodsChanged)
        self._shapes = Shapes(session.state, shapes, pods)
        budgets = tables[observations.BudgetsChanged]
        health = self._health = CoveredHealth(budgets, shapes, pods, self._shapes.pod_of)
        for source in SOURCES:
            own = tables[source.changes]
            self._follow(
                replace(source, convert=health.budget_of) if own is budgets else source, own
            )
        source = Source(PodsChanged, PODS.path(), WirePod, health.pod_of, UNFINISHED)
        self._follow(source, pods)

    async def run(self) -> None:
        await self._session.append(WatcherStarted(tuple(self._writer.sources)))
        await race(
            self._writer.run(self._after_batch),
            self._warn_of_other_clusters(),
            self._provider.watch(self._inventory),
            watch_workloads(self._session, self._kube, *self._workloads),
            *(watch.run() for watch in self._watches),
            *(self._follow_once_needed(*each) for each in self._on_demand),
            *(each.run(partial(self._until, each.source.is_needed)) for each in self._optional),
        )

    def _after_batch(self, now: datetime, changes: int) -> None:
        self._shapes.forget_unused(now, changes)
        self._health.log_lasting(now)
        for shared in self._shared.values():
            shared.forget_unused(now)

    def _optional_watch(
        self, source: OptionalSource, table: Table[Any], apis: Table[Any]
    ) -> OptionalWatch:
        if shared := self._shared[source.shared] if source.shared else None:
            shared.users.append(table)
        return OptionalWatch(source, self._session, self._kube, table, self._problems, apis, shared)

    def _follow(self, source: Source, table: Table[Any]) -> None:
        watch = self._watch(source, table)
        self._watches.append(watch)
        self._writer.sources[source.changes.table] = lambda: watch.current_at

    async def _until(self, is_needed: Callable[[State], bool]) -> None:
        changed, has_news = Alarm(), False

        def notice(entry: Entry | None) -> None:
            nonlocal has_news
            match event := entry and entry.event:
                # Asking of all shapes at each batch would be quadratic. So new shapes are judged
                # alone at once, and together with the rest of the state at the next confirmation.
                case observations.ShapesChanged(seen=seen) if seen:
                    has_news = True
                    if is_needed(State(shapes={each.name: each for each in seen})):
                        changed.ring()
                case observations.GroupsChanged():
                    has_news = True
                case observations.ViewConfirmed() if has_news:
                    has_news = False
                    changed.ring()
                case _ if isinstance(event, _NEW_NEEDS):
                    changed.ring()

        with self._session.follower.listening(notice):
            while not await self._ask_in_turn(is_needed):
                await changed.wait()

    async def _ask_in_turn(self, is_needed: Callable[[State], bool]) -> bool:
        """A dozen sources each read every shape, which in one turn would stall the event loop."""
        async with self._asking:
            await asyncio.sleep(0)
            return is_needed(self._session.state)

    async def _follow_once_needed(self, on_demand: OnDemand, table: Table[Any]) -> None:
        watch, is_started = self._watch(on_demand.source, table), on_demand.is_always_followed

        async def once_needed() -> None:
            await self._until(on_demand.is_needed)
            if on_demand.guards_removals:
                self._writer.sources[on_demand.source.changes.table] = lambda: watch.current_at
                await self._session.append(WatcherStarted(tuple(self._writer.sources)))
                self._writer.changed.ring()
            await (asyncio.Event().wait() if is_started else watch.run())

        await (race(watch.run(), once_needed()) if is_started else once_needed())

    def _watch(self, source: Source, table: Table[Any]) -> Watch[Any]:
        name, session = source.changes.table, self._session
        sink = ObjectSink(name, table, self._problems, self._writer.changed.ring, source.convert)
        span_s = session.pace.watch_span_s
        return Watch(self._kube, source.path, source.wire, sink, session.rng, span_s, source.query)

    async def _warn_of_other_clusters(self) -> NoReturn:
        confirmed, warned = Alarm(), set[str]()

        def notice(entry: Entry | None) -> None:
            if entry and isinstance(entry.event, observations.ViewConfirmed):
                confirmed.ring()

        with self._session.follower.listening(notice):
            while True:
                await confirmed.wait()
                elsewhere = groups_elsewhere(self._session.state)
                for name in sorted(elsewhere.keys() - warned):
                    why = ". ".join(explain_other_cluster(elsewhere[name]))
                    logger.warning("set aside", source="groups", name=name, why=why)
                warned = set(elsewhere)
