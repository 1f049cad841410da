"""Workloads: how many pods each wants, and which of the running pods are its own."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated

import msgspec

from services.forecast.plan.admission import PlannedPod
from services.kube.objects import Condition, Object, Owner, Resource, Wire
from services.kube.selectors import LabelSelector, label_selector
from services.kube.storage import WireVolumeClaim
from services.scheduling.matching import matches

DEPLOYMENT, STATEFUL_SET, JOB, REPLICA_SET = "Deployment", "StatefulSet", "Job", "ReplicaSet"
RESOURCES = {
    DEPLOYMENT: Resource("apps/v1", "deployments"),
    STATEFUL_SET: Resource("apps/v1", "statefulsets"),
    REPLICA_SET: Resource("apps/v1", "replicasets"),
    JOB: Resource("batch/v1", "jobs"),
}
TEMPLATE_HASH = "pod-template-hash"

NonNegative = Annotated[int, msgspec.Meta(ge=0)]


class _Spec(Wire):
    """The spec of any of the four kinds of workload."""

    template: PlannedPod
    replicas: NonNegative | None = None
    selector: LabelSelector | None = None
    volume_claim_templates: tuple[WireVolumeClaim, ...] = ()
    parallelism: NonNegative = 1
    completions: NonNegative | None = None
    suspend: bool = False


class _Status(Wire):
    """A Job's status."""

    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class WireWorkload(Object, kw_only=True):
    """A Deployment, StatefulSet, ReplicaSet or Job."""

    kind: str
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def controller(self) -> str:
        """The kind of object that its pods name as their owner."""
        return REPLICA_SET if self.kind == DEPLOYMENT else self.kind

    def wanted(self, running: int) -> int:
        spec = self.spec
        if self.metadata.deletion_timestamp:
            return running
        if self.kind != JOB:
            # A manifest with no replicas leaves the count to an HPA.
            return running or 1 if spec.replicas is None else spec.replicas
        holding = {each.type for each in self.status.conditions if each.status == "True"}
        if spec.suspend or holding & {"Complete", "Failed"}:
            return 0
        if spec.completions is None:
            return running if self.status.succeeded else spec.parallelism
        return max(0, min(spec.parallelism, spec.completions - self.status.succeeded))


class PodsByWorkload:
    """The running pods, by the workload that they belong to."""

    def __init__(self, pods: Iterable[PlannedPod]) -> None:
        self._pods: defaultdict[tuple[str, str, str], list[PlannedPod]] = defaultdict(list)
        for pod in pods:
            meta = pod.metadata
            for owner in () if meta.deletion_timestamp else meta.owner_references:
                self._pods[meta.namespace, owner.kind, owner.name].append(pod)
                if owner.kind == REPLICA_SET:
                    self._pods[meta.namespace, DEPLOYMENT, _deployment_of(pod, owner)].append(pod)

    def pods_of(self, workload: WireWorkload) -> list[PlannedPod]:
        place, selector = (workload.metadata.namespace, workload.kind), workload.spec.selector
        unnamed = self._pods[*place, ""]
        selected = [p for p in unnamed if matches(label_selector(selector), p.metadata.labels)]
        if selected:
            taken = set(map(id, selected))
            self._pods[*place, ""] = [pod for pod in unnamed if id(pod) not in taken]
        return self._pods[*place, workload.metadata.name] + selected


def _deployment_of(pod: PlannedPod, replica_set: Owner) -> str:
    """Selectors can overlap, as a canary's does, so the ReplicaSet's name is tried first."""
    name, _, suffix = replica_set.name.rpartition("-")
    return name if suffix == pod.metadata.labels.get(TEMPLATE_HASH) else ""
