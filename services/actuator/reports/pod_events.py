"""Kubernetes Events on pending pods."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from typing import NoReturn

import structlog

from events.cluster import Pod, PodPhase
from events.entries import Entry
from events.observations import PodsChanged
from events.verdicts import PodsJudged, Unplaceable
from services.actuator.reports.kube_events import KubeEvent, pod_subject, post
from services.common.errors import Unavailable
from services.common.tasks import Alarm
from services.explanations import explain_unplaceable
from services.kube.client import Kube
from services.runtime.leading import LeaderSession

PODS_A_VERDICT = 50
PAUSE_S = 0.2
"""The pause between two Events."""
LINGER_S = 1
"""A verdict that lasts less than this gets no Event."""
RETRY_S = 30

logger = structlog.get_logger()


class PendingPodEvents:
    """Writes rate-limited Events that say why a pending pod gets no node."""

    def __init__(self, session: LeaderSession, kube: Kube) -> None:
        self._session = session
        self._kube = kube
        self._changed = Alarm()
        self._told: set[tuple[Pod, Unplaceable]] = set()

    def notice(self, entry: Entry) -> None:
        is_about_pods = isinstance(entry.event, PodsJudged | PodsChanged)
        if is_about_pods and self._session.state.verdicts.unplaceable:
            self._changed.ring()

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._tell_all()
                await self._changed.wait()
                await asyncio.sleep(LINGER_S)
            except Unavailable as error:
                logger.warning("cannot tell a pod why it gets no node", error=str(error))
                await asyncio.sleep(RETRY_S)

    async def _tell_all(self) -> None:
        due = list(self._due())
        self._told.intersection_update(due)
        for pod, verdict in due:
            still_so = self._session.state.verdicts.unplaceable.get(verdict.subject) == verdict
            if still_so and (pod, verdict) not in self._told:
                # Noted before the write: a namespace that refuses Events must not block the rest.
                self._told.add((pod, verdict))
                await self._tell(pod, explain_unplaceable(verdict))
                await asyncio.sleep(PAUSE_S)

    def _due(self) -> Iterator[tuple[Pod, Unplaceable]]:
        state, pods = self._session.state, Counter[str]()
        for pod in state.pods_on[""].values():
            verdict = state.verdicts.unplaceable.get(pod.name if pod.volume_claims else pod.shape)
            if verdict and pod.phase is PodPhase.UNSCHEDULABLE:
                pods[verdict.subject] += 1
                if pods[verdict.subject] <= PODS_A_VERDICT:
                    yield pod, verdict

    async def _tell(self, pod: Pod, message: str) -> None:
        if subject := await pod_subject(self._kube, pod.name):
            report = KubeEvent("NotTriggerScaleUp", message)
            await post(self._kube, subject, report, self._session.now())
