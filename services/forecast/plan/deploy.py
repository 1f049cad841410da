"""The cluster's pods as they would be once the manifests are applied, before any is scheduled."""

from collections import defaultdict
from datetime import datetime

import msgspec
from msgspec.structs import replace

from events import observations as seen
from events.cluster import PodPhase
from events.observations import NamedShape
from services.forecast.plan.admission import Admission, PlannedPod, read_admission
from services.forecast.plan.controller import Controller
from services.forecast.plan.dump import Dump, Item
from services.forecast.plan.observed import Observed, listed
from services.forecast.plan.workloads import (
    DEPLOYMENT,
    JOB,
    REPLICA_SET,
    RESOURCES,
    STATEFUL_SET,
    PodsByWorkload,
    WireWorkload,
)
from services.kube.client import Kube, decode
from services.kube.objects import LONG_AGO, PODS
from services.kube.pods import pod_fact
from services.kube.storage import VOLUME_CLAIMS
from services.watcher.service import UNFINISHED

MOST_NEW_PODS = 150_000
"""As many as Kubernetes supports in one cluster."""


class WorkloadChange(msgspec.Struct, frozen=True):
    """How many pods applying one workload's manifest adds and removes."""

    added: int
    removed: int


async def deploy(
    observed: Observed, kube: Kube, dump: Dump, now: datetime
) -> dict[str, WorkloadChange]:
    pods = await listed(
        observed, kube, PODS.path(), lambda raw: decode(raw, PlannedPod), UNFINISHED
    )
    if observed.facts[seen.NodesChanged] and not any(pod.spec.node_name for pod in pods):
        observed.note(
            "No pod is running, so every node is empty. Did you leave out `kubectl get pods -A`?"
        )
    applier = _Applier(await read_admission(observed, kube), dump, pods)
    applier.admit_claims_and_pods()
    changes = applier.apply_workloads()
    for pod in applier.all_pods():
        try:
            _record(observed, pod, now)
        except ValueError as error:
            observed.set_aside("pods", pod.metadata.key, error)
    return changes


class _Applier:
    """Applies the files' claims, pods and workloads to the cluster's pods."""

    def __init__(self, admission: Admission, dump: Dump, pods: list[PlannedPod]) -> None:
        self._admission, self._dump, self._observed = admission, dump, admission.observed
        self._room = MOST_NEW_PODS
        self._pods: defaultdict[str, dict[str, PlannedPod]] = defaultdict(dict)
        for pod in pods:
            if pod.status.phase not in ("Succeeded", "Failed"):
                self._pods[pod.metadata.namespace][pod.metadata.name] = pod
        self._pods_by_workload = PodsByWorkload(self.all_pods())

    def all_pods(self) -> list[PlannedPod]:
        return [pod for pods in self._pods.values() for pod in pods.values()]

    def admit_claims_and_pods(self) -> None:
        claims = self._observed.facts[seen.VolumeClaimsChanged]
        for item in self._dump.of(VOLUME_CLAIMS):
            if not item.is_applied and item.key in claims and not claims[item.key].volume:
                self._admission.provision(claims[item.key])
        for pod in self.all_pods():
            if not (pod.metadata.uid or pod.spec.node_name):
                self._admit(pod)

    def _admit(self, pod: PlannedPod) -> None:
        try:
            pod.spec = self._admission.admit(pod.metadata, pod.spec)
            self._admission.claim_ephemeral_volumes(pod)
        except ValueError as error:
            self._observed.set_aside("pods", pod.metadata.key, error)
            del self._pods[pod.metadata.namespace][pod.metadata.name]

    def apply_workloads(self) -> dict[str, WorkloadChange]:
        items = [item for resource in RESOURCES.values() for item in self._dump.of(resource)]
        workloads = [(item, found) for item in items if (found := self._read(item))]
        sets = {
            item.key: each.spec.template for item, each in workloads if item.kind == REPLICA_SET
        }
        changes = {}
        for item, workload in workloads:
            if workload.metadata.owner(DEPLOYMENT):
                continue
            try:
                changes[f"{item.kind}/{item.key}"] = self._apply(workload, item, sets)
            except (msgspec.ValidationError, ValueError) as error:
                self._set_aside(item, error)
        return {name: change for name, change in changes.items() if change.added or change.removed}

    def _read(self, item: Item) -> WireWorkload | None:
        try:
            return decode(item.body, WireWorkload)
        except msgspec.ValidationError as error:
            self._set_aside(item, error)
            return None

    def _set_aside(self, item: Item, error: Exception) -> None:
        self._observed.set_aside(RESOURCES[item.kind].plural, item.key, error)

    def _apply(
        self, workload: WireWorkload, item: Item, sets: dict[str, PlannedPod]
    ) -> WorkloadChange:
        namespace, controller = workload.metadata.namespace, Controller(workload, self._admission)
        pods = self._pods[namespace]
        own = self._pods_by_workload.pods_of(workload)
        earlier = decode(item.earlier, WireWorkload).spec.template if item.earlier else None
        current: dict[str, bool] = {}

        def stays(pod: PlannedPod) -> bool:
            """A ReplicaSet's pods are all alike, so only one of them is compared."""
            owner = pod.metadata.owner(REPLICA_SET) or pod.metadata.name
            if owner not in current:
                made_from = sets.get(f"{namespace}/{owner}", earlier)
                current[owner] = controller.is_current(pod, made_from)
            return workload.kind in (JOB, REPLICA_SET) or current[owner]

        wanted = workload.wanted(len(own))
        kept = sorted(
            filter(stays, own), key=_by_index if item.kind == STATEFUL_SET else _by_scale_down_order
        )
        going = {pod.metadata.name for pod in own} - {pod.metadata.name for pod in kept[:wanted]}
        if (missing := max(0, wanted - len(kept))) > self._room:
            raise ValueError(f"with its {wanted} pods, the plan would add over {MOST_NEW_PODS}")
        sibling = kept[0] if kept else None
        made = controller.new_pods(missing, lambda name: name in going or name not in pods, sibling)
        for name in going:
            pods.pop(name, None)
        pods.update((pod.metadata.name, pod) for pod in made)
        self._room -= missing
        return WorkloadChange(missing, len(going))


def _by_index(pod: PlannedPod) -> tuple[object, ...]:
    return len(pod.metadata.name), pod.metadata.name


def _by_scale_down_order(pod: PlannedPod) -> tuple[object, ...]:
    """A ReplicaSet gives up first the pods that have no node, and then the youngest."""
    created = pod.metadata.creation_timestamp
    return not pod.spec.node_name, created.timestamp() if created else 0


def _record(observed: Observed, wire: PlannedPod, now: datetime) -> None:
    if (found := pod_fact(wire)) is None:
        return
    pod, shape = found
    if pod.phase in (PodPhase.WAITING, PodPhase.GATED) and not wire.spec.scheduling_gates:
        pod = replace(pod, phase=PodPhase.UNSCHEDULABLE)
    if pod.phase is PodPhase.UNSCHEDULABLE:
        pod = replace(pod, created=LONG_AGO)  # So that no scale-up delay holds it back.
    elif wire.metadata.creation_timestamp is None:
        pod = replace(pod, created=now)
    observed.put(seen.ShapesChanged, NamedShape(pod.shape, shape))
    observed.put(seen.PodsChanged, pod)
