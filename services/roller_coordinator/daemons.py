"""Which nodes are too full for a new DaemonSet's pod, where a fresh node would have room for it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta

from events.cluster import Node, Pod, PodPhase
from events.groups import Machine
from events.pod_roles import must_move
from services.cluster.ownership import node_of
from services.cluster.state import ClusterState


class PendingDaemons:
    """The DaemonSet pods that have been unschedulable for at least `wait`."""

    def __init__(self, cluster: ClusterState, wait: timedelta) -> None:
        self._state, self._wait = cluster.state, wait
        self._for = defaultdict[str, list[Pod]](list)
        for pod in cluster.state.pods_on[""].values():
            if pod.meant_for and not cluster.clock.within(wait, pod.created):
                self._for[pod.meant_for].append(pod)

    def crowded(self, machines: Iterable[Machine]) -> tuple[str, ...]:
        """The machines whose replacement would let such a pod run."""
        nodes = ((each.name, node_of(self._state, each)) for each in machines if self._for)
        return tuple(name for name, node in nodes if node and self._is_crowded(node))

    def are_on(self, node: Node) -> bool:
        return node.name in self._for

    def _is_crowded(self, node: Node) -> bool:
        """A pod that is as old as its node has already failed on a fresh one."""
        pending = self._for.get(node.name, [])
        if not pending or any(pod.created < node.created + self._wait for pod in pending):
            return False
        state = self._state
        bound = [p for p in state.pods_on[node.name].values() if p.phase is PodPhase.BOUND]
        daemons = [pod for pod in bound if not must_move(state.shape_of(pod))]
        return self._fit(node, [*daemons, *pending]) and not self._fit(node, [*bound, *pending])

    def _fit(self, node: Node, pods: list[Pod]) -> bool:
        requested = Counter(pods=len(pods))
        for pod in pods:
            requested.update(self._state.shape_of(pod).requests)
        return all(amount <= node.allocatable.get(name, 0) for name, amount in requested.items())
