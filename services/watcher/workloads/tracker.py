"""Keeps the log's workloads in step with the HPAs that opt in and the targets that are marked.

Watches only say which target to read. Each is read by one task at a time, so no older answer can
overtake a newer one.
"""

import asyncio
from typing import NoReturn

import structlog
from msgspec.structs import replace

from events.entries import Entry
from events.workloads import (
    Ref,
    ScaleAbandoned,
    SleepRefusal,
    SleepRefusalKind,
    Workload,
    WorkloadPhase,
    WorkloadScaled,
)
from services.common.errors import Unavailable
from services.common.retries import Backoff, WarnOnce
from services.common.tasks import TaskSet, race
from services.kube.client import Denied, Kube, NotFound
from services.kube.objects import Object
from services.kube.watch import Watch
from services.kube.workloads.hpas import HPAS, Hpa, WireHpa
from services.kube.workloads.marks import find_marked
from services.kube.workloads.rest_mapper import RestMapper, RestMapping
from services.kube.workloads.targets import read_target, workload_fact
from services.runtime.leading import LeaderSession
from services.watcher.tables import Table
from services.watcher.workloads.sinks import REFUSALS_TO_BELIEVE, HpaSink, TargetSink

READERS = 8
LOOK_AGAIN_S = 30
"""The wait after a failure that only a person can fix: a permission, or a missing CRD."""
UNUSED_SPAN_S = 240

logger = structlog.get_logger()


class WorkloadTracker:
    """Watches HPAs and their targets, and puts each workload into the watcher's table."""

    def __init__(
        self, session: LeaderSession, kube: Kube, mapper: RestMapper, table: Table[Workload]
    ) -> None:
        self._session = session
        self._kube = kube
        self._mapper = mapper
        self._table = table
        self._listed = asyncio.Event()
        self._hpas = HpaSink(self._enqueue, self._on_listed)
        self._watch = Watch(kube, HPAS.path(), WireHpa, self._hpas, session.rng, UNUSED_SPAN_S)
        self._watch.on_failure = self._on_failure
        self._refusals = 0
        self._sinks: dict[RestMapping, TargetSink] = {}
        self._due: dict[Ref, None] = {}
        self._reading: dict[Ref, None] = {}
        self._readers = asyncio.Semaphore(READERS)
        self._task_set = TaskSet()

    async def run(self) -> None:
        with self._session.follower.listening(self._notice):
            await race(self._task_set.run(), self._watch.run(), self._begin())

    async def _begin(self) -> None:
        for workload in self._table.logged.values():
            self._enqueue(workload.target)
        await self._listed.wait()
        await self._find_unlogged()
        await asyncio.Event().wait()

    async def _find_unlogged(self) -> None:
        """Find sleeping targets that have no HPA any more, which a lost log would not know."""
        backoff = Backoff(self._session.rng, longest_s=LOOK_AGAIN_S)
        failures = WarnOnce("cannot look for sleeping workloads")
        missed: dict[str, Unavailable] = {}
        while True:
            try:
                found, missed = await find_marked(self._kube, self._mapper, only=missed)
            except Unavailable as error:
                failures.warn(error)
            else:
                for ref in found:
                    if ref.whole not in self._table.logged:
                        self._enqueue(ref, is_marked=True)
                if not missed:
                    return
            for cause in missed.values():
                failures.warn(cause)
            await backoff.wait()

    def _notice(self, entry: Entry | None) -> None:
        """Read a target after each write: a sleep that a lagging watch hid would never end."""
        match entry and entry.event:
            case WorkloadScaled(name) | ScaleAbandoned(name) if name in self._table.logged:
                self._enqueue(self._table.logged[name].target)

    def _on_listed(self) -> None:
        self._refusals = 0
        self._listed.set()

    async def _on_failure(self, error: Unavailable) -> None:
        if not isinstance(error, Denied | NotFound):
            logger.warning("watch failed", path=HPAS.path(), error=str(error))
            return
        self._refusals += 1
        if self._refusals == 1:
            logger.warning("cannot read HPAs, so no workload will sleep", error=str(error))
        self._watch.start_over()  # The list that follows a passing refusal resets the count.
        if self._refusals == REFUSALS_TO_BELIEVE:
            self._hpas.keep_only(set())  # With no HPA, every sleeping workload is woken.
            self._refusals = REFUSALS_TO_BELIEVE
        await asyncio.sleep(LOOK_AGAIN_S)

    def _enqueue(self, ref: Ref, is_marked: bool = False) -> None:
        name, table = ref.whole, self._table
        is_known = name in table.logged or name in table.pending or ref in self._reading
        if is_marked or is_known or self._hpa_of(ref):
            self._watch.span_s = self._session.pace.watch_span_s
            self._due[ref] = None
            if ref not in self._reading:
                self._reading[ref] = None
                self._task_set.start(self._keep_reading(ref))

    async def _keep_reading(self, ref: Ref) -> None:
        await self._listed.wait()
        backoff = Backoff(self._session.rng)
        while ref in self._due:
            try:
                async with self._readers:
                    del self._due[ref]
                    await self._read(ref)
            except Unavailable as error:
                logger.warning("cannot read a workload", workload=ref.whole, error=str(error))
                self._due[ref] = None
                await backoff.wait()
        del self._reading[ref]

    async def _read(self, ref: Ref) -> None:
        mapping = await self._mapper.find(ref)
        if mapping is None or not mapping.scales:
            return self._miss(ref, SleepRefusalKind.NO_SCALE)
        sink = self._sink_for(mapping)
        sink.forget(ref)
        try:
            target = await read_target(self._kube, mapping, ref)
        except Denied:
            return self._miss(ref, SleepRefusalKind.FORBIDDEN)
        if target is None:
            return self._miss(ref, SleepRefusalKind.NO_TARGET)
        workload = workload_fact(target, self._hpa_of(ref))
        if sink.is_denied:  # A target that cannot be listed could not be found again.
            workload = _refused(workload, SleepRefusal(SleepRefusalKind.FORBIDDEN))
        elif target.replicas and not target.selector:
            workload = _refused(workload, SleepRefusal(SleepRefusalKind.NO_SELECTOR))
        elif target.deletes_volumes:
            workload = _refused(workload, SleepRefusal(SleepRefusalKind.DELETES_VOLUMES))
        if workload.rules or workload.marked or workload.phase is WorkloadPhase.ASLEEP:
            sink.note(target.meta)
            return self._table.put(workload)
        return self._table.drop(workload.name)

    def _miss(self, ref: Ref, why: SleepRefusalKind) -> None:
        hpa, known = self._hpa_of(ref), self._table.logged.get(ref.whole)
        rules = hpa.rules if hpa else None
        if why is SleepRefusalKind.FORBIDDEN and known and known.phase is WorkloadPhase.ASLEEP:
            self._table.put(_refused(replace(known, rules=rules), SleepRefusal(why)))
        elif rules:
            self._table.put(
                _refused(Workload(ref.whole, ref, rules, WorkloadPhase.MISSING), SleepRefusal(why))
            )
        else:
            self._table.drop(ref.whole)
        # A custom resource also seems missing while its kind changes versions, and no watch tells.
        is_gone = why is SleepRefusalKind.NO_TARGET and ref.group == "apps"
        if not is_gone and (rules or (known and known.phase is WorkloadPhase.ASLEEP)):
            self._task_set.start_once(ref, lambda: self._enqueue_later(ref))

    async def _enqueue_later(self, ref: Ref) -> None:
        await asyncio.sleep(LOOK_AGAIN_S)
        self._enqueue(ref, is_marked=True)

    def _hpa_of(self, ref: Ref) -> Hpa | None:
        """The target's HPA that has opted in. It is refused if another HPA shares the target."""
        hpas = sorted(self._hpas.of.get(ref, {}).values(), key=lambda each: each.name)
        chosen = next((each for each in hpas if each.rules), None)
        if chosen and chosen.rules and (other := next((h for h in hpas if h is not chosen), None)):
            shared = replace(
                chosen.rules, refusal=SleepRefusal(SleepRefusalKind.SHARED, other.name)
            )
            return chosen._replace(rules=shared)
        return chosen

    def _sink_for(self, mapping: RestMapping) -> TargetSink:
        if mapping not in self._sinks:
            self._sinks[mapping] = TargetSink(mapping, self._enqueue)
            self._task_set.start(self._watch_targets(mapping, self._sinks[mapping]))
        return self._sinks[mapping]

    async def _watch_targets(self, mapping: RestMapping, sink: TargetSink) -> NoReturn:
        session, path = self._session, mapping.resource.path()
        watch = Watch(self._kube, path, Object, sink, session.rng, session.pace.watch_span_s)

        async def on_failure(error: Unavailable) -> None:
            logger.warning("watch failed", path=path, error=str(error))
            if isinstance(error, Denied | NotFound):
                sink.refuse()
                watch.start_over()
                await asyncio.sleep(LOOK_AGAIN_S)

        watch.on_failure = on_failure
        await watch.run()


def _refused(workload: Workload, refusal: SleepRefusal) -> Workload:
    rules = workload.rules
    return replace(workload, rules=rules and replace(rules, refusal=rules.refusal or refusal))
