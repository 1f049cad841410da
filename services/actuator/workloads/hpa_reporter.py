"""Tells each HPA where its target stands, in a condition and in Events, without flooding."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from typing import NoReturn

import structlog

from events import workloads as told
from events.entries import Entry
from events.workloads import Workload
from services.actuator.reports.notices import Notice, post, subject_of
from services.actuator.workloads.conditions import Conditioned, set_condition
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.tasks import Alarm
from services.explanations.workloads import Standing, explain_sleep, explain_wake, standing_of
from services.kube.client import Conflict, Denied, Kube, NotFound
from services.kube.objects import Object
from services.kube.workloads.hpas import HPAS
from services.kube.workloads.kinds import Kinds
from services.runtime.leading import LeaderSession

PAUSE_S = 0.05
"""Between two things told."""
LINGER_S = 0.5
"""A standing that passes sooner is not worth telling."""
RETRY_S = 5
MOST_NEWS = 5000

KIND = "HorizontalPodAutoscaler"

logger = structlog.get_logger()


class HpaReporter:
    def __init__(self, session: LeaderSession, kube: Kube, kinds: Kinds) -> None:
        self._session = session
        self._kube = kube
        self._kinds = kinds
        self._changed = Alarm()
        self._news: deque[tuple[Workload, Notice]] = deque(maxlen=MOST_NEWS)
        self._last_seen = dict(session.state.workloads)
        """For the end of a sleep that is recorded when its workload has left the log."""
        self._told: dict[str, Standing | None] = dict.fromkeys(
            self._standings(Clock(session.now()))
        )
        """By HPA. None for what a former leader may have said."""

    async def run(self) -> NoReturn:
        with self._session.follower.listening(self._notice):
            while True:
                clock = Clock(self._session.now())
                if await self._tell_some(clock):
                    left = clock.wake_at - self._session.now() if clock.wake_at else None
                    await self._changed.wait(None if left is None else left.total_seconds())
                    await asyncio.sleep(LINGER_S)

    def _notice(self, entry: Entry | None) -> None:
        if entry is None or not isinstance(event := entry.event, told.WorkloadEvent):
            return
        self._changed.ring()
        if isinstance(event, told.WorkloadsChanged):
            self._last_seen.update((each.name, each) for each in event.seen)
        elif isinstance(event, told.WorkloadFact):
            notice, workload = _event_for(event), self._last_seen.get(event.workload)
            if notice and workload:
                self._news.append((workload, notice._replace(occasion=entry.token)))

    async def _tell_some(self, clock: Clock) -> bool:
        """Returns whether nothing is left. It looks again every second, so that news goes first."""
        lives = self._session.state.workload_lives.of
        self._last_seen = {name: each for name, each in self._last_seen.items() if name in lives}
        standings = self._standings(clock)
        due = [hpa for hpa in self._told if hpa not in standings]
        changed = [hpa for hpa, standing in standings.items() if self._told.get(hpa) != standing]
        due += sorted(changed, key=lambda hpa: self._told.get(hpa, True) is None)
        batch = round(1 / PAUSE_S)
        for _ in range(min(len(self._news), batch)):
            await self._try(self._post(*self._news.popleft()))
        is_told = [await self._try(self._tell(hpa, standings.get(hpa))) for hpa in due[:batch]]
        return not self._news and len(due) <= batch and all(is_told)

    def _standings(self, clock: Clock) -> dict[str, Standing]:
        state = self._session.state
        return {
            f"{each.target.namespace}/{each.rules.hpa}": standing_of(state, each, clock)
            for each in state.workloads.values()
            if each.rules
        }

    async def _try(self, telling: Awaitable[None]) -> bool:
        try:
            await telling
        except Unavailable as error:
            if not isinstance(error, Conflict):
                logger.warning("cannot tell an HPA of its target", error=str(error))
            await asyncio.sleep(PAUSE_S if isinstance(error, Conflict | Denied) else RETRY_S)
            return False
        await asyncio.sleep(PAUSE_S)
        return True

    async def _tell(self, key: str, standing: Standing | None) -> None:
        try:
            hpa = await self._kube.find(HPAS.path(key), Conditioned)
            if hpa and not hpa.says(standing):
                await self._change(hpa, standing)
        except (Denied, NotFound):
            self._note(key, standing)  # One that takes no writes must not silence the others.
            raise
        self._note(key, standing)

    async def _change(self, hpa: Conditioned, standing: Standing | None) -> None:
        if standing and standing.is_trouble:
            occasion = hpa.ours.get("lastTransitionTime", "")
            notice = Notice(f"ScaleToZero{standing.reason}", standing.message, occasion, True)
            subject = subject_of(KIND, hpa.metadata) | {"apiVersion": HPAS.api_version}
            await self._try(post(self._kube, subject, notice, self._session.now()))
        await set_condition(self._kube, hpa, standing, self._session.now())

    def _note(self, key: str, standing: Standing | None) -> None:
        self._told[key] = standing
        if standing is None:
            del self._told[key]

    async def _post(self, workload: Workload, notice: Notice) -> None:
        """On the HPA or, where there is none any more, on the target."""
        ref = workload.target
        if workload.rules:
            kind, resource, name = KIND, HPAS, workload.rules.hpa
            path = HPAS.path(f"{ref.namespace}/{name}")
        elif served := await self._kinds.find(ref):
            kind, resource, path = ref.kind, served.resource, served.path(ref)
        else:
            return
        if found := await self._kube.find(path, Object):
            subject = subject_of(kind, found.metadata) | {"apiVersion": resource.api_version}
            await post(self._kube, subject, notice, self._session.now())


def _event_for(event: told.WorkloadFact) -> Notice | None:
    match event:
        case told.WorkloadSlept():
            return Notice("Slept", f"{event.workload} {explain_sleep(event)}.")
        case told.WorkloadWoke() if event.replicas:
            cause = explain_wake(event.reasons)
            return Notice("Woke", f"{event.workload} woke to {event.replicas}, because {cause}.")
    return None
