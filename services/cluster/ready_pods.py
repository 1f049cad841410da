"""How many ready pods each workload has, kept up by following only the nodes that changed."""

from collections import Counter
from typing import NamedTuple

from events.cluster import Pod, PodHealth, PodPhase
from events.indexes import Journal
from events.pod_roles import is_replica
from events.shapes import TEMPLATE_HASH, Shape
from events.state import State

_VARYING_LABELS = (
    TEMPLATE_HASH,
    "controller-revision-hash",
    # From 1.35 on, Kubernetes copies these two from a pod's node.
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
)


class WorkloadKey(NamedTuple):
    """What the replicas of one workload have in common, whatever their revision."""

    namespace: str
    controller: str
    labels: frozenset[tuple[str, str]]


_Key = tuple[WorkloadKey, bool]
"""A workload, and whether the pods are ready."""


def workload_of(shape: Shape) -> WorkloadKey:
    labels = (label for label in shape.labels.items() if label[0] not in _VARYING_LABELS)
    return WorkloadKey(shape.namespace, shape.controller, frozenset(labels))


def is_ready(pod: Pod) -> bool:
    return pod.phase is PodPhase.BOUND and pod.health is PodHealth.READY


class ReadyPods:
    """A cache: after `refresh` it is the same whatever it held before."""

    def __init__(self) -> None:
        self._journal: Journal | None = None
        self._position = -1
        self._on: dict[str, Counter[_Key]] = {}
        self._total = Counter[_Key]()

    def refresh(self, state: State) -> "ReadyPods":
        if state.journal is self._journal and self._position >= state.journal.start:
            touched = list(state.journal.nodes_after(self._position))
        else:
            self._on, self._total, touched = {}, Counter(), list(state.nodes)
        keys: dict[str, WorkloadKey | None] = {}
        for node in touched:
            for key, count in self._on.pop(node, Counter()).items():
                self._total[key] -= count
                if not self._total[key]:
                    del self._total[key]
            if node in state.nodes:
                self._on[node] = _count(state, node, keys)
                self._total.update(self._on[node])
        self._journal, self._position = state.journal, state.position
        return self

    def on(self, node: str, workload: WorkloadKey) -> int:
        return self._on[node][workload, True] if node in self._on else 0

    def total(self, workload: WorkloadKey) -> int:
        return self._total[workload, True]

    def unready(self, workload: WorkloadKey) -> int:
        return self._total[workload, False]


def _count(state: State, node: str, keys: dict[str, WorkloadKey | None]) -> Counter[_Key]:
    counts = Counter[_Key]()
    for pod in state.pods_on[node].values():
        if pod.shape not in keys:
            shape = state.shape_of(pod)
            keys[pod.shape] = workload_of(shape) if is_replica(shape) else None
        if (workload := keys[pod.shape]) and pod.phase is PodPhase.BOUND:
            counts[workload, state.nodes[node].ready and is_ready(pod)] += 1
    return counts
