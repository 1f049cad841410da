"""Gives detached pods back to their ReplicaSets once their removal is over, whoever began it."""

from typing import NoReturn

import structlog

from events.cluster import Pod, PodPhase
from events.entries import Entry
from events.observations import PodsChanged
from events.outcomes import DetachSent, RemovalAborted, RemovalFinished
from events.shapes import TEMPLATE_HASH
from services.actuator.removal.pods import evict_pod
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.kube.client import Kube
from services.kube.controllers import REPLICA_SETS
from services.kube.deployments import DETACHED_BY, KEPT_HASH, detached_by, reattaching
from services.kube.objects import PODS, Object
from services.runtime.leading import LeaderSession

logger = structlog.get_logger()


class Reattacher:
    """Finds detached pods in the log, so it asks nothing of the API server while there are none."""

    def __init__(self, session: LeaderSession, kube: Kube) -> None:
        self._session, self._kube = session, kube
        self._changed = Alarm()
        self._detached: dict[str, str] = {}
        """The removal's id, by pod."""

    def notice(self, entry: Entry) -> None:
        match event := entry.event:
            case PodsChanged():
                for pod in event.seen:
                    self._see(pod)
            case DetachSent():  # The watcher may never see the labels.
                self._detached[event.pod] = event.id
            case RemovalAborted() | RemovalFinished() if self._detached:
                self._changed.ring()

    def _see(self, pod: Pod) -> None:
        named = pod.phase is PodPhase.TERMINATING and self._session.state.shapes.get(pod.shape)
        if named and (removal := named.shape.labels.get(DETACHED_BY)):
            self._detached[pod.name] = removal
            self._changed.ring()

    async def run(self) -> NoReturn:
        backoff = Backoff(self._session.rng)
        for pod in self._session.state.pods.values():
            self._see(pod)
        while True:
            if all([await self._sweep(*each) for each in list(self._detached.items())]):
                backoff.reset()
                await self._changed.wait()
            else:
                await backoff.wait()

    async def _sweep(self, name: str, removal: str) -> bool:
        if self._is_open(removal):
            return True
        # A deposed leader's state lacks its successor's removals, so SQL is asked too.
        await self._session.confirm()
        if self._is_open(removal) or self._detached.get(name) != removal:
            return True
        del self._detached[name]
        try:
            await reattach(self._kube, name, removal)
        except Unavailable as error:
            logger.warning("cannot give a pod back to its ReplicaSet", pod=name, error=str(error))
            self._detached.setdefault(name, removal)
            return False
        return True

    def _is_open(self, removal: str) -> bool:
        return any(each.request.id == removal for each in self._session.state.removals())


async def reattach(kube: Kube, key: str, removal: str) -> None:
    """The ReplicaSet adopts the pod, and deletes one that is too many: an unready one first."""
    found = await kube.find(PODS.path(key), Object)
    if not found or detached_by(pod := found.metadata) != removal or pod.deletion_timestamp:
        return
    query = {"labelSelector": f"{TEMPLATE_HASH}={pod.labels[KEPT_HASH]}"}
    replica_sets = await kube.list(REPLICA_SETS.path(f"{pod.namespace}/"), Object, query)
    if any(each.metadata.owner("Deployment") == pod.owner("Deployment") for each in replica_sets):
        await kube.patch(PODS.path(pod.key), reattaching(pod), version=pod.resource_version)
    else:
        await evict_pod(kube, pod)  # A rollout has replaced its whole ReplicaSet meanwhile.
