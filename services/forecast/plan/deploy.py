"""The cluster's pods as they would be once the manifests are applied, before any is scheduled."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from events import observations as seen
from events.cluster import PodPhase
from events.observations import NamedShape
from services.forecast.plan.admission import Refused
from services.forecast.plan.admission.chain import read_admission
from services.forecast.plan.admission.quotas import Charge
from services.forecast.plan.admission.validation import DNS_NAME, pod_faults, refuse_any
from services.forecast.plan.admission.workloads import workload_faults
from services.forecast.plan.autoscalers import list_bounds
from services.forecast.plan.budgets import update_budgets
from services.forecast.plan.claims import Claims, read_claims
from services.forecast.plan.controller import Controller
from services.forecast.plan.dump import Dump, Item
from services.forecast.plan.observed import Observed, listed
from services.forecast.plan.specs import PlannedPod
from services.forecast.plan.workloads import (
    DAEMON_SET,
    DEPLOYMENT,
    REPLICA_SET,
    RESOURCES,
    Bounds,
    PodsByWorkload,
    WireWorkload,
)
from services.kube.client import Kube, decode
from services.kube.objects import LONG_AGO, PODS
from services.kube.pods import WireDaemonSet, daemon_set_fact, pod_fact
from services.watcher.service import UNFINISHED

MOST_NEW_PODS = 150_000
"""As many as Kubernetes supports in one cluster."""
_GATED = "its schedulingGates hold it back"


class WorkloadChange(msgspec.Struct, frozen=True):
    """How many pods applying one workload's manifest adds and removes."""

    added: int
    removed: int


class Deployed(NamedTuple):
    """What applying the manifests did, beside changing the observed facts."""

    workloads: dict[str, WorkloadChange]
    new_daemon_sets: list[str]
    """Those whose pods have yet to be put on the existing nodes."""


async def deploy(observed: Observed, kube: Kube, dump: Dump, now: datetime) -> Deployed:
    pods = await listed(
        observed, kube, PODS.path(), lambda raw: decode(raw, PlannedPod), UNFINISHED
    )
    if observed.facts[seen.NodesChanged] and not any(pod.spec.node_name for pod in pods):
        observed.note(
            "No pod is running, so every node is empty. Did you leave out `kubectl get pods -A`?"
        )
    claims = await read_claims(await read_admission(observed, kube), kube)
    applier = _Applier(claims, await list_bounds(observed, kube))
    applier.add_pods(pods)
    applier.apply_workloads([item for each in RESOURCES.values() for item in dump.of(each)])
    pods = applier.all_pods()
    await update_budgets(observed, kube, dump, pods, applier.stopped)
    _label_namespaces(observed)
    for pod in pods:
        try:
            _record(observed, pod, now)
        except ValueError as error:
            observed.set_aside("pods", pod.metadata.key, error)
    return applier.deployed


class _Scaling(NamedTuple):
    """A workload between stopping the pods that it does not want and starting those it lacks."""

    controller: Controller
    wanted: int
    kept: list[PlannedPod]
    outdated: list[PlannedPod]
    condemned: list[PlannedPod]
    """A StatefulSet stops the pods outside its ordinals only once it has those inside."""


class _Applier:
    """Applies the files' pods and workloads to the cluster's pods."""

    def __init__(self, claims: Claims, bounds: dict[str, Bounds]) -> None:
        self._claims, self._bounds = claims, bounds
        self._admission, self._observed = claims.admission, claims.admission.observed
        self._room = MOST_NEW_PODS
        self._pods: defaultdict[str, dict[str, PlannedPod]] = defaultdict(dict)
        self._replica_sets: dict[str, PlannedPod] = {}
        self.deployed = Deployed({}, [])
        self.stopped: list[PlannedPod] = []

    def all_pods(self) -> list[PlannedPod]:
        return [pod for pods in self._pods.values() for pod in pods.values()]

    def add_pods(self, pods: list[PlannedPod]) -> None:
        """The cluster's own pods come first, since they use their quotas already."""
        unfinished = [pod for pod in pods if pod.status.phase not in ("Succeeded", "Failed")]
        for pod in sorted(unfinished, key=_is_new):
            with self._reported("Pod", pod.metadata.key):
                if _is_new(pod):
                    self._admit(pod)
                self._put(pod)

    def apply_workloads(self, items: list[Item]) -> None:
        for item in items:
            if item.kind == REPLICA_SET:
                with suppress(msgspec.ValidationError):
                    self._replica_sets[item.key] = decode(item.body, WireWorkload).spec.template
        pods, scalings = PodsByWorkload(self.all_pods()), []
        for item in items:
            with self._reported(item.kind, item.key):
                if controller := self._controller(item):
                    own = pods.pods_of(controller.workload)
                    if item.kind == DAEMON_SET:
                        self._apply_daemon_set(item, controller, own)
                    else:
                        scalings.append((item, self._shrink(item, controller, own)))
        # Pods start only now, since the quota that one workload frees is there for the others.
        for item, scaling in scalings:
            with self._reported(item.kind, item.key):
                self._grow(item, scaling)

    @contextmanager
    def _reported(self, kind: str, key: str) -> Iterator[None]:
        try:
            yield
        except Refused as why:
            self._observed.refuse(f"{kind}/{key}", why)
        except (msgspec.ValidationError, ValueError) as error:
            self._observed.set_aside(RESOURCES.get(kind, PODS).plural, key, error)

    def _admit(self, pod: PlannedPod) -> None:
        if not DNS_NAME.fullmatch(pod.metadata.name):
            raise Refused("its name is too long, or has other characters than a-z, 0-9 and -")
        refuse_any(pod_faults(pod))
        pod.spec = self._admission.admit(pod.metadata.namespace, pod.spec, None)
        self._charge(pod).check()
        self._claims.make_ephemeral(pod)
        if pod.spec.scheduling_gates:
            self._observed.starts_no_pod(f"Pod/{pod.metadata.key}", _GATED)

    def _controller(self, item: Item) -> Controller | None:
        workload = decode(item.body, WireWorkload)
        if workload.metadata.owner(DEPLOYMENT):
            return None
        earlier = decode(item.earlier, WireWorkload) if item.earlier else None
        if item.is_manifest:
            try:
                refuse_any(workload_faults(workload, earlier if item.is_applied else None))
            except Refused as why:
                self._undo_if_daemon_set(item)
                if not (earlier and item.is_applied):
                    raise
                self._observed.refuse(item.name, why)
                workload = earlier

        def made_from(pod: PlannedPod) -> PlannedPod | None:
            replica_set = f"{pod.metadata.namespace}/{pod.metadata.owner(REPLICA_SET)}"
            return self._replica_sets.get(replica_set, earlier.spec.template if earlier else None)

        return Controller(workload, self._claims, made_from)

    def _shrink(self, item: Item, controller: Controller, own: list[PlannedPod]) -> _Scaling:
        wanted, why_none = controller.workload.wanted(len(own), self._bounds.get(item.name))
        within = controller.within_scale(own, wanted)
        kept = [pod for pod in within if not controller.is_replaced(pod)]
        if wanted - len(kept) > self._room:
            raise ValueError(f"with its {wanted} pods, the plan would add over {MOST_NEW_PODS}")
        self._room -= wanted - len(kept)
        if not wanted:
            self._observed.starts_no_pod(item.name, why_none)
        outdated, condemned = _without(within, kept), _without(own, within)
        self._stop(outdated)
        if len(within) == wanted:
            self._stop(condemned)
        return _Scaling(controller, wanted, kept, outdated, condemned)

    def _grow(self, item: Item, scaling: _Scaling) -> None:
        controller, wanted, kept, outdated, condemned = scaling
        spec, pods = controller.workload.spec, self._pods[controller.workload.metadata.namespace]
        missing, added = wanted - len(kept), 0
        try:
            for pod in controller.new_pods(kept, wanted, pods) if missing else ():
                pods[pod.metadata.name] = pod
                added += 1
            self._stop(condemned)
            if added and spec.template.spec.scheduling_gates:
                self._observed.starts_no_pod(item.name, _GATED)
        except Refused as why:
            self._observed.refuse(item.name, why, started=(added, missing))
        finally:
            # A rolling update whose new pods are refused stalls, and leaves the old ones running.
            left = (pod for pod in outdated if pod.metadata.name not in pods)
            for pod in [*left][: 0 if spec.strategy.type == "Recreate" else missing - added]:
                self._put(pod)
            removed = sum(pods.get(pod.metadata.name) is not pod for pod in (*outdated, *condemned))
            if added or removed:
                self.deployed.workloads[item.name] = WorkloadChange(added, removed)

    def _apply_daemon_set(self, item: Item, controller: Controller, own: list[PlannedPod]) -> None:
        """Its pods on new nodes are the decider's to count, from the template as admitted."""
        is_changed = item.is_manifest and any(map(controller.is_replaced, own))
        if own and not is_changed:
            return
        try:
            model = controller.model([])
            if not own:
                self._charge(model).check()
        except Refused:
            self._undo_if_daemon_set(item)
            raise
        wire = decode(item.body, WireDaemonSet)
        # The overhead is in the spec by now, and would be added again for the class's name.
        wire.spec.template = PlannedPod(model.metadata, replace(model.spec, runtime_class_name=""))
        self._observed.put(seen.DaemonSetsChanged, daemon_set_fact(wire))
        if item.is_manifest:
            self._stop(own)
            self.deployed.new_daemon_sets.append(item.key)

    def _undo_if_daemon_set(self, item: Item) -> None:
        """The watcher's source has read the manifest already, as if it had been accepted."""
        if item.kind == DAEMON_SET:
            self._observed.facts[seen.DaemonSetsChanged].pop(item.key, None)
            if item.earlier and item.is_applied:
                earlier = daemon_set_fact(decode(item.earlier, WireDaemonSet))
                self._observed.put(seen.DaemonSetsChanged, earlier)

    def _charge(self, pod: PlannedPod) -> Charge:
        return self._admission.quotas.for_pod(pod.metadata.namespace, pod.spec)

    def _put(self, pod: PlannedPod) -> None:
        self._charge(pod).take()
        self._pods[pod.metadata.namespace][pod.metadata.name] = pod

    def _stop(self, pods: list[PlannedPod]) -> None:
        for pod in pods:
            if (named := self._pods[pod.metadata.namespace]).get(pod.metadata.name) is pod:
                del named[pod.metadata.name]
                self._charge(pod).give_back()
                self.stopped.append(pod)


def _without(pods: list[PlannedPod], others: list[PlannedPod]) -> list[PlannedPod]:
    names = {pod.metadata.name for pod in others}
    return [pod for pod in pods if pod.metadata.name not in names]


def _is_new(pod: PlannedPod) -> bool:
    return not (pod.metadata.uid or pod.spec.node_name or pod.status.phase or pod.status.conditions)


def _label_namespaces(observed: Observed) -> None:
    """The API server labels each Namespace with its name, for affinity to select it by."""
    for name, namespace in observed.facts[seen.NamespacesChanged].items():
        labels = namespace.labels | {"kubernetes.io/metadata.name": name}
        observed.put(seen.NamespacesChanged, replace(namespace, labels=labels))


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
