"""Workloads: how many pods each wants, and which of the running pods are its own."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import msgspec

from events.shapes import TEMPLATE_HASH
from services.forecast.plan.specs import PlannedPod
from services.kube.objects import DAEMON_SETS, Condition, Object, Owner, Resource, Wire
from services.kube.selectors import LabelSelector, label_selector
from services.scheduling.matching import matches

DEPLOYMENT, STATEFUL_SET, JOB, REPLICA_SET = "Deployment", "StatefulSet", "Job", "ReplicaSet"
DAEMON_SET, REPLICATION_CONTROLLER = "DaemonSet", "ReplicationController"
RESOURCES = {
    # StatefulSets come first, since the names of their pods are fixed.
    STATEFUL_SET: Resource("apps/v1", "statefulsets"),
    DEPLOYMENT: Resource("apps/v1", "deployments"),
    REPLICA_SET: Resource("apps/v1", "replicasets"),
    REPLICATION_CONTROLLER: Resource("v1", "replicationcontrollers"),
    JOB: Resource("batch/v1", "jobs"),
    DAEMON_SET: DAEMON_SETS,
}
CRON_JOBS = Resource("batch/v1", "cronjobs")
_JOB_CONTROLLER = "kubernetes.io/job-controller"
_JOB_ENDS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")

NonNegative = Annotated[int, msgspec.Meta(ge=0)]


class _Ordinals(Wire):
    """A StatefulSet's `ordinals`."""

    start: NonNegative = 0


class _RollingUpdate(Wire):
    """`updateStrategy.rollingUpdate`."""

    partition: NonNegative = 0


class _Strategy(Wire):
    """A workload's `strategy` or `updateStrategy`."""

    type: str = ""
    rolling_update: _RollingUpdate = msgspec.field(default_factory=_RollingUpdate)


class _Spec(Wire):
    """The spec of any kind of workload."""

    template: PlannedPod
    replicas: NonNegative | None = None
    selector: dict[str, Any] | None = None
    paused: bool = False
    strategy: _Strategy = msgspec.field(default_factory=_Strategy)
    update_strategy: _Strategy = msgspec.field(default_factory=_Strategy)
    ordinals: _Ordinals = msgspec.field(default_factory=_Ordinals)
    volume_claim_templates: tuple[dict[str, Any], ...] = ()
    parallelism: NonNegative = 1
    completions: NonNegative | None = None
    completion_mode: str = ""
    manual_selector: bool = False
    managed_by: str = _JOB_CONTROLLER
    suspend: bool = False


class _Status(Wire):
    """A Job's status."""

    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Bounds(NamedTuple):
    """The replicas that a HorizontalPodAutoscaler allows."""

    least: int
    most: int


class WireWorkload(Object, kw_only=True):
    """A Deployment, StatefulSet, ReplicaSet, ReplicationController, Job or DaemonSet."""

    api_version: str
    kind: str
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def controller(self) -> str:
        """The kind of object that its pods name as their owner."""
        return REPLICA_SET if self.kind == DEPLOYMENT else self.kind

    @property
    def selector(self) -> LabelSelector | None:
        written = self.spec.selector
        if self.kind == REPLICATION_CONTROLLER:
            written = {"matchLabels": written or self.spec.template.metadata.labels}
        return None if written is None else msgspec.convert(written, LabelSelector)

    @property
    def claim_templates(self) -> dict[str, dict[str, Any]]:
        """By the name of the volume that each becomes."""
        templates = self.spec.volume_claim_templates if self.kind == STATEFUL_SET else ()
        return {msgspec.convert(each, Object).metadata.name: each for each in templates}

    def wanted(self, running: int, bounds: Bounds | None) -> tuple[int, str]:
        """How many pods it wants, and the reason in case that is none."""
        spec = self.spec
        if self.metadata.deletion_timestamp:
            return running, "it is being deleted"
        if self.kind == JOB:
            return self._wanted_by_job(running)
        if self.kind == DEPLOYMENT and spec.paused and not running:
            return 0, "it is paused"
        # A manifest with no replicas leaves the count as it is.
        replicas = running or 1 if spec.replicas is None else spec.replicas
        if bounds and replicas:  # An HPA leaves a workload at zero alone.
            replicas = max(bounds.least, min(replicas, bounds.most))
        return replicas, "it has 0 replicas"

    def _wanted_by_job(self, running: int) -> tuple[int, str]:
        spec, status = self.spec, self.status
        if any(each.type in _JOB_ENDS and each.status == "True" for each in status.conditions):
            return 0, "it has finished"
        if spec.suspend:
            return 0, "it is suspended"
        if spec.managed_by != _JOB_CONTROLLER:
            return running, f"it is managed by {spec.managed_by[:63]}"
        if spec.completions is None:
            needed = running if status.succeeded else spec.parallelism
        else:
            needed = max(0, spec.completions - status.succeeded)
        why = "it needs no more completions" if spec.parallelism else "its parallelism is 0"
        return min(spec.parallelism, needed), why


class PodsByWorkload:
    """The running pods, by the workload that they belong to."""

    def __init__(self, pods: Iterable[PlannedPod]) -> None:
        self._pods: defaultdict[tuple[str, str, str], list[PlannedPod]] = defaultdict(list)
        for pod in pods:
            if (meta := pod.metadata).deletion_timestamp:
                continue
            if not meta.owner_references:
                self._pods[meta.namespace, "", ""].append(pod)
            for owner in meta.owner_references:
                self._pods[meta.namespace, owner.kind, owner.name].append(pod)
                if owner.kind == REPLICA_SET:
                    self._pods[meta.namespace, DEPLOYMENT, _deployment_of(pod, owner)].append(pod)

    def pods_of(self, workload: WireWorkload) -> list[PlannedPod]:
        namespace, kind = workload.metadata.namespace, workload.kind
        own = self._pods[namespace, kind, workload.metadata.name]
        if kind in (JOB, DAEMON_SET):
            return own
        # All but a Deployment adopt the pods with no owner that their selector matches.
        place = namespace, DEPLOYMENT if kind == DEPLOYMENT else "", ""
        selector = label_selector(workload.selector)
        selected = [
            pod
            for pod in self._pods[place]
            if matches(selector, pod.metadata.labels)
            and (kind != STATEFUL_SET or ordinal_of(pod, workload) is not None)
        ]
        if selected:
            taken = set(map(id, selected))
            self._pods[place] = [pod for pod in self._pods[place] if id(pod) not in taken]
        return own + selected


def ordinal_of(pod: PlannedPod, stateful_set: WireWorkload) -> int | None:
    name, _, number = pod.metadata.name.rpartition("-")
    return int(number) if name == stateful_set.metadata.name and number.isdecimal() else None


def _deployment_of(pod: PlannedPod, replica_set: Owner) -> str:
    """Selectors can overlap, as a canary's does, so the ReplicaSet's name is tried first."""
    name, _, suffix = replica_set.name.rpartition("-")
    return name if suffix == pod.metadata.labels.get(TEMPLATE_HASH) else ""
