"""kube-controller-manager in small: ReplicaSets, DaemonSets, node taints and orphaned pods."""

from collections import defaultdict

from tests.sim.kube.budgets import publish_budgets
from tests.sim.kube.pods import controller_of, is_daemon, is_ready, is_serving, node_of, taints_of
from tests.sim.kube.storage import is_deleting, key_of
from tests.sim.loop import Debounced

CORDONED = "node.kubernetes.io/unschedulable"
NOT_READY = "node.kubernetes.io/not-ready"
NOT_READY_PATIENCE_S = 120


class Controllers:
    def __init__(self, storage, rng):
        self._storage = storage
        self._rng = rng
        self.refused = ()
        """The ReplicaSets whose new pods admission refuses."""
        self._on("pods", "replicasets", after_s=0.3, action=self._replicate)
        self._on("pods", "nodes", "daemonsets", after_s=1, action=self._run_daemons)
        self._on("pods", "nodes", after_s=10, action=self._collect_orphans)
        self._on("nodes", after_s=0.5, action=self._taint_nodes)

    def create_pod(self, owner, node=None):
        """An owner with no kind makes a bare pod."""
        template, meta = owner["spec"]["template"], owner["metadata"]
        reference = {"kind": owner["kind"], "name": meta["name"], "uid": meta["uid"]}
        pod = {
            "metadata": {
                **template["metadata"],
                "generateName": f"{meta['name']}-",
                "namespace": meta["namespace"],
                "ownerReferences": [reference | {"controller": True}] if owner["kind"] else [],
            },
            "spec": template["spec"] | ({"nodeName": node} if node else {}),
            "status": {"phase": "Pending"},
        }
        return self._storage.create("pods", pod)

    def refuse(self, names):
        self.refused = names
        self._replicate()

    def _on(self, *plurals, after_s, action):
        wake = Debounced(self._storage.loop, after_s, action)
        for plural in plurals:
            self._storage.listeners[plural].append(wake)

    def _replicate(self):
        members = defaultdict(list)
        for pod in self._storage["pods"].values():
            if controller_of(pod) == "ReplicaSet" and not is_deleting(pod):
                members[pod["metadata"]["labels"]["app"]].append(pod)
        for owner in self._storage["replicasets"].values():
            pods, wanted = members[owner["metadata"]["name"]], owner["spec"]["replicas"]
            for _ in range(0 if owner["metadata"]["name"] in self.refused else wanted - len(pods)):
                self.create_pod(owner)
            if len(pods) > wanted:
                pods.sort(
                    key=lambda pod: (not node_of(pod), not is_serving(pod), self._rng.random())
                )
                for pod in pods[wanted:]:
                    self._storage.delete("pods", key_of(pod))
        publish_budgets(self._storage)

    def _run_daemons(self):
        for owner in self._storage["daemonsets"].values():
            served = {node_of(pod) for pod in self._storage["pods"].values() if is_daemon(pod)}
            for node in self._storage["nodes"]:
                if node not in served:
                    self.create_pod(owner, node)

    def _collect_orphans(self):
        for key, pod in list(self._storage["pods"].items()):
            if node_of(pod) and node_of(pod) not in self._storage["nodes"]:
                self._storage.delete("pods", key, {"gracePeriodSeconds": 0})

    def _taint_nodes(self):
        for name, node in list(self._storage["nodes"].items()):
            due = {CORDONED: bool(node["spec"].get("unschedulable")), NOT_READY: not is_ready(node)}
            had = [taint["key"] for taint in taints_of(node)]
            if any((key in had) != wanted for key, wanted in due.items()):
                taints = [taint for taint in taints_of(node) if taint["key"] not in due]
                taints += [{"key": key, "effect": "NoSchedule"} for key in due if due[key]]
                self._storage.patch("nodes", name, {"spec": {"taints": taints or None}})
            if due[NOT_READY] and NOT_READY not in had:
                self._storage.loop.after(NOT_READY_PATIENCE_S, self._abandon, name)

    def _abandon(self, name):
        node = self._storage["nodes"].get(name)
        if node and not is_ready(node):
            for key, pod in list(self._storage["pods"].items()):
                if node_of(pod) == name and not is_daemon(pod):
                    self._storage.delete("pods", key)
