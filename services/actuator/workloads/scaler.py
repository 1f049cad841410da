"""Carries out each workload's open request, and clears the marks of sleeps that are over."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

import structlog

from events import workloads
from events.entries import Entry
from events.workloads import SleepRequested, WakeRequested, Workload, WorkloadPhase
from services.actuator.workloads import writes
from services.actuator.workloads.checks import is_paused, objection
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import TaskSet
from services.kube.client import Conflict, Denied, Kube
from services.kube.workloads.marks import SleepAnnotation
from services.kube.workloads.metrics import MetricsClient
from services.kube.workloads.rest_mapper import RestMapper
from services.kube.workloads.targets import Target, read_target
from services.runtime.leading import LeaderSession

WAKES_AT_ONCE = 12
SLEEPS_AT_ONCE = 4
LONGEST_DETAIL = 300
LOOK_AGAIN_S = 5

WorkloadWrite = Callable[[], Awaitable[workloads.WorkloadEvent | None]]

logger = structlog.get_logger()


class Scaler:
    """Runs one task for each workload with work, so its writes are serial and delay no other's."""

    def __init__(self, session: LeaderSession, kube: Kube, mapper: RestMapper) -> None:
        self._session = session
        self._kube = kube
        self._mapper = mapper
        self._metrics = MetricsClient(kube, mapper)
        self._task_set = TaskSet()
        self._waking = asyncio.Semaphore(WAKES_AT_ONCE)
        self._sleeping = asyncio.Semaphore(SLEEPS_AT_ONCE)
        self._unseen: set[str] = set()
        """The workloads whose marks have not been checked since they last changed."""

    async def run(self) -> NoReturn:
        with self._session.follower.listening(self._notice):
            for name in self._session.state.workloads:
                self._schedule(name)
            await self._task_set.run()

    def _notice(self, entry: Entry | None) -> None:
        match entry and entry.event:
            case workloads.WorkloadsChanged(seen=seen):
                for workload in seen:
                    self._schedule(workload.name)
            case SleepRequested(workload=name) | WakeRequested(workload=name):
                self._schedule(name)

    def _schedule(self, name: str) -> None:
        self._unseen.add(name)
        if self._next_step(name):
            self._task_set.start_once(name, partial(self._work, name))
        else:
            self._unseen.discard(name)

    def _next_step(self, name: str) -> WorkloadWrite | None:
        state = self._session.state
        if (workload := state.workloads.get(name)) is None:
            return None
        match request := state.workload_lives.of[name].request:
            case WakeRequested():
                return partial(self._wake, workload, request)
            case SleepRequested():
                return partial(self._sleep, workload, request)
        is_due = _has_stray_mark(workload) and name in self._unseen
        return partial(self._tidy, workload) if is_due else None

    async def _work(self, name: str) -> None:
        backoff = Backoff(self._session.rng, first_s=0.05)
        while step := self._next_step(name):
            try:
                if outcome := await step():
                    await self._session.append(outcome)
            except Unavailable as error:
                self._unseen.add(name)
                if isinstance(error, Denied):
                    await self._report(name, error)
                if not isinstance(error, Conflict):
                    logger.warning("cannot scale a workload", workload=name, error=str(error))
                await backoff.wait()
        self._unseen.discard(name)
        if _has_stray_mark(self._session.state.workloads.get(name)):
            self._task_set.start_once((name, "again"), partial(self._look_again, name))

    async def _look_again(self, name: str) -> None:
        """Check the mark again: a change undone before the watcher reads it is never logged."""
        await asyncio.sleep(LOOK_AGAIN_S)
        self._schedule(name)

    async def _report(self, name: str, error: Denied) -> None:
        life = self._session.state.workload_lives.of.get(name)
        if life and life.request:
            replicas = life.request.replicas if isinstance(life.request, WakeRequested) else 0
            if not (replicas and life.refused):
                await self._session.append(
                    workloads.ScaleRefused(name, replicas, str(error)[:LONGEST_DETAIL])
                )

    async def _wake(
        self, workload: Workload, request: WakeRequested
    ) -> workloads.WorkloadEvent | None:
        async with self._waking:
            if await is_paused(self._kube, workload):
                return workloads.ScaleAbandoned(workload.name, request.replicas, "it is paused")
            target = await self._read(workload)
            if not self._stands(request):
                return None
            if target and target.is_asleep:
                await writes.wake(self._kube, target, request.replicas)
            elif not (target and target.replicas and target.writer == workloads.TIDEMARK):
                return workloads.ScaleAbandoned(workload.name, request.replicas, "it is not asleep")
        return workloads.WorkloadScaled(workload.name, request.replicas)

    async def _sleep(
        self, workload: Workload, request: SleepRequested
    ) -> workloads.WorkloadEvent | None:
        async with self._sleeping:
            await self._session.confirm()
            if (target := await self._read(workload)) is None:
                return workloads.ScaleAbandoned(workload.name, 0, "it is gone")
            if not target.is_asleep:
                if target.replicas and self._was_undone_unseen(workload):
                    return workloads.SleepOverridden(workload.name, target.writer, target.replicas)
                if why := await objection(
                    self._session, self._kube, self._metrics, workload, target
                ):
                    return workloads.ScaleAbandoned(workload.name, 0, why)
                if not self._stands(request):
                    return None
                await writes.put_to_sleep(self._kube, target, self._mark(workload, target, request))
        return workloads.WorkloadScaled(workload.name, 0)

    async def _tidy(self, workload: Workload) -> workloads.WorkloadEvent | None:
        """Take off a stale mark, which would make a person's next zero look like Tidemark's."""
        self._unseen.discard(workload.name)
        async with self._waking:
            target = await self._read(workload)
            if target is None or target.is_asleep or not target.is_marked:
                return None
            await writes.unmark(self._kube, target)
        if target.replicas and target.is_overridden:
            return workloads.SleepOverridden(workload.name, target.writer, target.replicas)
        return None

    def _was_undone_unseen(self, workload: Workload) -> bool:
        """Whether someone restored both count and labels before the watcher read either."""
        life = self._session.state.workload_lives.of.get(workload.name)
        return bool(life and life.settled_at and not life.refused)

    def _mark(self, workload: Workload, target: Target, request: SleepRequested) -> SleepAnnotation:
        least, template = workload.rules.min_replicas if workload.rules else 1, target.template
        return SleepAnnotation(
            self._session.now(), least, request.pod, template.name if template else ""
        )

    def _stands(self, request: SleepRequested | WakeRequested) -> bool:
        life = self._session.state.workload_lives.of.get(request.workload)
        return life is not None and life.request == request

    async def _read(self, workload: Workload) -> Target | None:
        mapping = await self._mapper.find(workload.target)
        return await read_target(self._kube, mapping, workload.target) if mapping else None


def _has_stray_mark(workload: Workload | None) -> bool:
    return workload is not None and workload.marked and workload.phase is not WorkloadPhase.ASLEEP
