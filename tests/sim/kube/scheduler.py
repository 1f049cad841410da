"""A scheduler that chooses a node first and binds afterwards, sometimes much later."""

from tests.sim.kube.pods import accepts, cpu_of, is_ready, millicores, node_of, taints_of
from tests.sim.kube.storage import key_of
from tests.sim.loop import Debounced

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
SCHEDULED = {"type": "PodScheduled", "status": "True"}


class Scheduler:
    def __init__(self, storage, rng):
        self.binding_s = 0.02
        """The longest that a binding is in flight."""
        self.on_bound = []
        """Each is called with the pod, and how long its binding took."""
        self._storage = storage
        self._rng = rng
        self._choose = rng.choice([max, min])
        self._assumed = {}
        wake = Debounced(storage.loop, 0.1, self._schedule)
        storage.listeners["pods"].append(wake)
        storage.listeners["nodes"].append(wake)

    def assume(self, pod, node, after_s):
        self._assumed[key_of(pod)] = node
        self._storage.loop.after(after_s, self._bind, key_of(pod), after_s)

    def room(self):
        """Free millicores, by the name of each node that takes new pods."""
        free = {
            name: millicores(node["status"]["allocatable"]["cpu"])
            for name, node in self._storage["nodes"].items()
            if is_ready(node) and not node["spec"].get("unschedulable")
        }
        for key, pod in self._storage["pods"].items():
            if (node := node_of(pod) or self._assumed.get(key)) in free:
                free[node] -= cpu_of(pod)
        return free

    def homes(self, pod, room):
        nodes, cpu = self._storage["nodes"], cpu_of(pod)
        return [
            name
            for name, free in room.items()
            if free >= cpu
            and accepts(nodes[name]["metadata"]["labels"], taints_of(nodes[name]), pod)
        ]

    def _schedule(self):
        pods = self._storage["pods"]
        pending = [pod for key, pod in pods.items() if not (node_of(pod) or key in self._assumed)]
        room = self.room() if pending else {}
        for pod in pending:
            if homes := self.homes(pod, room):
                node = self._choose(homes, key=room.get)
                room[node] -= cpu_of(pod)
                self.assume(pod, node, self._rng.uniform(0, self.binding_s))
            elif "conditions" not in pod["status"]:
                self._storage.patch(
                    "pods", key_of(pod), {"status": {"conditions": [UNSCHEDULABLE]}}
                )

    def _bind(self, key, took_s):
        node = self._assumed.pop(key)
        if key in self._storage["pods"]:
            change = {"spec": {"nodeName": node}, "status": {"conditions": [SCHEDULED]}}
            pod = self._storage.patch("pods", key, change)
            for listener in self.on_bound:
                listener(pod, took_s)
