"""Has a Deployment start a pod's replacement first, by detaching the pod from its ReplicaSet.

The pod goes on serving, and is then evicted like any other. The Deployment itself is never written,
so neither an HPA nor a GitOps tool has anything to undo. `Reattacher` undoes a detachment.
"""

from dataclasses import dataclass
from datetime import timedelta

from events.outcomes import DetachSent, NotReplaced, ReplacementFailure
from services.actuator.removal.checks import GiveUp, RemovalChecks, still_permit_after
from services.actuator.removal.pods import NodePod, read_pods
from services.cluster.ready_pods import is_ready
from services.kube.client import Conflict, Denied, NotFound
from services.kube.controllers import REPLICA_SETS
from services.kube.deployments import DEPLOYMENTS, WireDeployment, detached_by, detaching
from services.kube.objects import PODS, Meta, Object
from services.kube.selectors import label_selector

LONGEST_WAIT = timedelta(minutes=30)
"""For a replacement, whatever its Deployment's progressDeadlineSeconds."""


@dataclass(frozen=True)
class _Replicas:
    """A Deployment and its pods that have not been told to stop, as they were just read."""

    deployment: WireDeployment
    pods: list[NodePod]

    @property
    def ready(self) -> list[NodePod]:
        """Detached pods are not among these."""
        return [each for each in self.pods if is_ready(each.fact)]

    @property
    def has_surge_left(self) -> bool:
        """A detached pod's replacement counts even before it exists."""
        wanted = self.deployment.spec.replicas
        detached = sum(bool(detached_by(each.meta)) for each in self.pods)
        return max(len(self.pods), wanted + detached) < wanted + self.deployment.max_surge


class Replacer:
    """Starts and awaits the replacements of one drain's pods."""

    def __init__(self, checks: RemovalChecks) -> None:
        self._checks, self._kube = checks, checks.kube
        self._logged: set[str] = set()

    async def detach(self, pod: NodePod, is_last_ready: bool) -> bool:
        """False if the pod needs no surge, or its Deployment has none left just now."""
        if not (is_last_ready or self._is_kept_by_budget(pod)):
            return False
        # Drains that run side by side must not both take a Deployment's last surge.
        async with self._checks.surging:
            if (replicas := await self._replicas_of(pod.meta)) is None:
                return False
            deployment = replicas.deployment
            if not (is_last_ready or len(replicas.ready) >= deployment.spec.replicas):
                return False  # The budget recovers by itself, once the missing pod is ready.
            if why := _objection_of(deployment):
                raise GiveUp(NotReplaced(pod.meta.key, why))
            return replicas.has_surge_left and await self._send(pod.meta, deployment.metadata)

    async def is_awaited(self, pod: NodePod) -> bool:
        """Whether the pod is detached, and its replacement has yet to take over."""
        if not detached_by(pod.meta) or (replicas := await self._replicas_of(pod.meta)) is None:
            return False
        deployment, going = replicas.deployment, self._checks.going_nodes()
        wanted = deployment.spec.replicas
        is_served = any(each.fact.node not in going for each in replicas.ready)
        # A pod is available only once it has been ready for minReadySeconds.
        is_available = deployment.status.available_replicas >= min(wanted, len(replicas.ready))
        if not wanted or (is_served and is_available and not self._is_kept_by_budget(pod)):
            return False
        if deployment.cannot_make_pods:
            raise GiveUp(NotReplaced(pod.meta.key, ReplacementFailure.NOT_CREATED))
        patience = min(LONGEST_WAIT, timedelta(seconds=deployment.spec.progress_deadline_seconds))
        removal = self._checks.removal
        if not (removal and self._checks.clock().within(patience, removal.detached_at)):
            raise GiveUp(NotReplaced(pod.meta.key, ReplacementFailure.NOT_READY))
        return True

    def _is_kept_by_budget(self, pod: NodePod) -> bool:
        budgets = self._checks.cluster().budgets.covering(pod.fact, pod.shape)
        return any(budget.allowed < 1 for budget in budgets)

    async def _replicas_of(self, pod: Meta) -> _Replicas | None:
        name, here = pod.owner("Deployment"), pod.namespace
        if name is None and (owner := pod.owner("ReplicaSet")):
            replica_set = await self._kube.find(REPLICA_SETS.path(f"{here}/{owner}"), Object)
            name = replica_set.metadata.owner("Deployment") if replica_set else None
        if name is None:
            return None
        deployment = await self._kube.find(DEPLOYMENTS.path(f"{here}/{name}"), WireDeployment)
        if deployment is None or not (selector := label_selector(deployment.spec.selector)):
            return None
        pods = await read_pods(self._kube, here, selector)
        return _Replicas(deployment, [each for each in pods if not each.is_leaving])

    async def _send(self, pod: Meta, deployment: Meta) -> bool:
        checks, request = self._checks, self._checks.request
        await checks.all_permit()
        # Each of these events restarts the wait, so a write that is tried again logs no other.
        if pod.uid not in self._logged:
            sent = DetachSent(request.group, request.id, pod.key, deployment.key)
            await still_permit_after(checks.session.append(sent), [checks])
            self._logged.add(pod.uid)
        change = detaching(pod, deployment, request.id)
        try:
            await self._kube.patch(PODS.path(pod.key), change, version=pod.resource_version)
        except (Conflict, NotFound):
            return False
        except Denied:
            raise GiveUp(NotReplaced(pod.key, ReplacementFailure.DENIED)) from None
        return True


def _objection_of(deployment: WireDeployment) -> ReplacementFailure | None:
    if deployment.spec.paused:
        return ReplacementFailure.PAUSED
    if deployment.spec.replicas and not deployment.max_surge:
        return ReplacementFailure.NO_SURGE
    return ReplacementFailure.NOT_CREATED if deployment.cannot_make_pods else None
