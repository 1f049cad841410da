"""Reports on each HPA whether its target sleeps and why, in a status condition and in Events."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from datetime import datetime
from typing import Any, NoReturn

import msgspec
import structlog

from events import workloads
from events.entries import Entry
from events.workloads import TIDEMARK, Workload
from services.actuator.reports.kube_events import KubeEvent, post, subject_of
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.tasks import Alarm
from services.explanations.workloads import (
    ScaleToZeroStatus,
    explain_sleep,
    explain_wake,
    scale_to_zero_status,
)
from services.kube.client import Conflict, Denied, Kube, NotFound
from services.kube.objects import Object, Wire
from services.kube.workloads.hpas import HPAS
from services.kube.workloads.rest_mapper import RestMapper
from services.runtime.leading import LeaderSession

PAUSE_S = 0.05
"""The pause between two writes."""
LINGER_S = 0.5
"""A state that lasts less than this is not reported."""
RETRY_S = 5
MOST_NEWS = 5000

CONDITION = "TidemarkScaleToZero"
KIND = "HorizontalPodAutoscaler"

logger = structlog.get_logger()


class _Status(Wire):
    """An HPA's `status`. The HPA controller keeps conditions that it does not know."""

    conditions: list[dict[str, Any]] | None = None


class WireHpaStatus(Object):
    """An HPA with its conditions whole, so that they can be written back."""

    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def ours(self) -> dict[str, Any]:
        return next((c for c in self.status.conditions or () if c.get("type") == CONDITION), {})

    def says(self, standing: ScaleToZeroStatus | None) -> bool:
        said = self.ours.get("reason"), self.ours.get("message")
        return said == ((standing.reason, standing.message) if standing else (None, None))


async def set_condition(
    kube: Kube, hpa: WireHpaStatus, standing: ScaleToZeroStatus | None, now: datetime
) -> None:
    conditions = [each for each in hpa.status.conditions or () if each.get("type") != CONDITION]
    if standing:
        told = {"status": str(not standing.is_trouble), "reason": standing.reason}
        at = now.strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions += [
            {"type": CONDITION, **told, "message": standing.message, "lastTransitionTime": at}
        ]
    path, version = f"{HPAS.path(hpa.metadata.key)}/status", hpa.metadata.resource_version
    await kube.patch(
        path, {"status": {"conditions": conditions}}, version=version, manager=TIDEMARK
    )


class HpaReporter:
    """Writes the conditions and Events, at a limited rate."""

    def __init__(self, session: LeaderSession, kube: Kube, mapper: RestMapper) -> None:
        self._session = session
        self._kube = kube
        self._mapper = mapper
        self._changed = Alarm()
        self._news: deque[tuple[Workload, KubeEvent]] = deque(maxlen=MOST_NEWS)
        self._last_seen = dict(session.state.workloads)
        """Kept because a sleep's end may be logged after its workload has left the state."""
        self._told: dict[str, ScaleToZeroStatus | None] = dict.fromkeys(
            self._standings(Clock(session.now()))
        )
        """The condition last written, by HPA. None if a former leader may have written one."""

    async def run(self) -> NoReturn:
        with self._session.follower.listening(self._notice):
            while True:
                clock = Clock(self._session.now())
                if await self._tell_some(clock):
                    left = clock.wake_at - self._session.now() if clock.wake_at else None
                    await self._changed.wait(None if left is None else left.total_seconds())
                    await asyncio.sleep(LINGER_S)

    def _notice(self, entry: Entry | None) -> None:
        if entry is None or not isinstance(event := entry.event, workloads.WorkloadEvent):
            return
        self._changed.ring()
        if isinstance(event, workloads.WorkloadsChanged):
            self._last_seen.update((each.name, each) for each in event.seen)
        elif isinstance(event, workloads.WorkloadFact):
            report, workload = _event_for(event), self._last_seen.get(event.workload)
            if report and workload:
                self._news.append((workload, report._replace(occasion=entry.token)))

    async def _tell_some(self, clock: Clock) -> bool:
        """Write about a second's worth, Events first, and return whether nothing is left."""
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

    def _standings(self, clock: Clock) -> dict[str, ScaleToZeroStatus]:
        state = self._session.state
        return {
            f"{each.target.namespace}/{each.rules.hpa}": scale_to_zero_status(state, each, clock)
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

    async def _tell(self, key: str, standing: ScaleToZeroStatus | None) -> None:
        try:
            hpa = await self._kube.find(HPAS.path(key), WireHpaStatus)
            if hpa and not hpa.says(standing):
                await self._change(hpa, standing)
        except (Denied, NotFound):
            self._note(key, standing)  # An HPA that refuses writes must not block the rest.
            raise
        self._note(key, standing)

    async def _change(self, hpa: WireHpaStatus, standing: ScaleToZeroStatus | None) -> None:
        if standing and standing.is_trouble:
            occasion = hpa.ours.get("lastTransitionTime", "")
            report = KubeEvent(f"ScaleToZero{standing.reason}", standing.message, occasion, True)
            subject = subject_of(KIND, hpa.metadata) | {"apiVersion": HPAS.api_version}
            await self._try(post(self._kube, subject, report, self._session.now()))
        await set_condition(self._kube, hpa, standing, self._session.now())

    def _note(self, key: str, standing: ScaleToZeroStatus | None) -> None:
        self._told[key] = standing
        if standing is None:
            del self._told[key]

    async def _post(self, workload: Workload, report: KubeEvent) -> None:
        """Write an Event on the HPA or, if there is none any more, on the target."""
        ref = workload.target
        if workload.rules:
            kind, resource, name = KIND, HPAS, workload.rules.hpa
            path = HPAS.path(f"{ref.namespace}/{name}")
        elif mapping := await self._mapper.find(ref):
            kind, resource, path = ref.kind, mapping.resource, mapping.path(ref)
        else:
            return
        if found := await self._kube.find(path, Object):
            subject = subject_of(kind, found.metadata) | {"apiVersion": resource.api_version}
            await post(self._kube, subject, report, self._session.now())


def _event_for(event: workloads.WorkloadFact) -> KubeEvent | None:
    match event:
        case workloads.WorkloadSlept():
            return KubeEvent("Slept", f"{event.workload} {explain_sleep(event)}.")
        case workloads.WorkloadWoke() if event.replicas:
            cause = explain_wake(event.reasons)
            return KubeEvent("Woke", f"{event.workload} woke to {event.replicas}, because {cause}.")
    return None
