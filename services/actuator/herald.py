"""Tells pending pods why they get no node, in Kubernetes Events, without flooding."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

import structlog

from events.cluster import Pod, PodPhase
from events.entries import Entry
from events.observations import PodsChanged
from events.verdicts import PodsJudged, Stranded
from services.errors import Unavailable
from services.explanations import explain_stranded
from services.kube.client import Conflict, Kube
from services.kube.objects import PODS, Meta, Object, Resource
from services.runtime.alarm import Alarm
from services.runtime.leading import Term

EVENTS = Resource("v1", "events")
PODS_A_VERDICT = 50
PAUSE_S = 0.2
"""Between two Events."""
LINGER_S = 1
"""A verdict that passes sooner is not worth telling."""
RETRY_S = 30
LONGEST_MESSAGE = 1000

logger = structlog.get_logger()


class Herald:
    def __init__(self, term: Term, kube: Kube) -> None:
        self._term = term
        self._kube = kube
        self._changed = Alarm()
        self._told: set[tuple[Pod, Stranded]] = set()

    def notice(self, entry: Entry) -> None:
        if self._term.state.verdicts.stranded and isinstance(entry.event, PodsJudged | PodsChanged):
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
            still_so = self._term.state.verdicts.stranded.get(verdict.subject) == verdict
            if still_so and (pod, verdict) not in self._told:
                # Even if it fails: a namespace that takes no Events must not silence the others.
                self._told.add((pod, verdict))
                await self._tell(pod, explain_stranded(verdict)[:LONGEST_MESSAGE])
                await asyncio.sleep(PAUSE_S)

    def _due(self) -> Iterator[tuple[Pod, Stranded]]:
        state, pods = self._term.state, Counter[str]()
        for pod in state.pods_on[""].values():
            verdict = state.verdicts.stranded.get(pod.name if pod.volume_claims else pod.shape)
            if verdict and pod.phase is PodPhase.UNSCHEDULABLE:
                pods[verdict.subject] += 1
                if pods[verdict.subject] <= PODS_A_VERDICT:
                    yield pod, verdict

    async def _tell(self, pod: Pod, message: str) -> None:
        # `kubectl describe` finds Events by the pod's UID, which the log does not keep.
        if found := await self._kube.find(PODS.path(pod.name), Object):
            with suppress(Conflict):
                path = EVENTS.path(f"{found.metadata.namespace}/")
                await self._kube.create(path, self._event(found.metadata, message))

    def _event(self, pod: Meta, message: str) -> object:
        """Named by what it says, so that after a restart it is not said twice."""
        digest = hashlib.blake2b(f"{pod.uid} {message}".encode(), digest_size=8).hexdigest()
        now = self._term.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid}
        return {
            "metadata": {"name": f"tidemark.{digest}"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
            "type": "Normal",
            "reason": "NotTriggerScaleUp",
            "message": message,
            "source": {"component": "tidemark"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
