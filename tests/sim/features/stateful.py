"""Local volumes and Jobs: data and work that a removal would throw away."""

import itertools

from events.reasons import Moved, Unneeded
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.feature import Feature
from tests.sim.kube.pods import controller_of, node_of
from tests.sim.kube.storage import key_of

VOLUMES = "persistentvolumes"


class Stateful(Feature):
    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self._storage = sim.cluster.storage
        self._numbers = itertools.count(1)
        self._storage.listeners["pods"].append(self._pod_written)
        self.faults = {self.bind_volume: 4, self.run_job: 4}

    def bind_volume(self, group):
        if node := self._a_node_of(group):
            name = self.bind_volume_on(node)
            self.sim.loop.after(self._a_while(), self.release, name, node)

    def run_job(self, group):
        if node := self._a_node_of(group):
            self.run_job_on(node, self._a_while())

    def bind_volume_on(self, node):
        name = f"disk-{next(self._numbers)}"
        on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        spec = {
            "local": {"path": "/mnt/disk"},
            "claimRef": {"namespace": "default", "name": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        }
        volume = {"metadata": {"name": name}, "spec": spec, "status": {"phase": "Bound"}}
        self._storage.create(VOLUMES, volume)
        self.sim.referee.volumes_on[node][name] = self.sim.loop.now
        return name

    def release(self, volume, node):
        self._storage.patch(VOLUMES, volume, {"status": {"phase": "Released"}})
        del self.sim.referee.volumes_on[node][volume]

    def run_job_on(self, node, length_s):
        name = f"job-{next(self._numbers)}"
        spec = {"containers": [{"name": "work", "resources": {"requests": {"cpu": "100m"}}}]}
        job = {
            "kind": "Job",
            "metadata": {"name": name, "namespace": "default", "uid": name},
            "spec": {"template": {"metadata": {"labels": {"app": name}}, "spec": spec}},
        }
        key = key_of(self.sim.cluster.controllers.create_pod(job, node))
        self.sim.loop.after(length_s, self._finish, key)

    def _finish(self, key):
        if key in self._storage["pods"]:
            self._storage.delete("pods", key, {"gracePeriodSeconds": 0})

    def _a_while(self):
        return self.sim.within_storm(self.rng.choice([20, 200, 900]))

    def _a_node_of(self, name):
        """The scheduler would not pick a node that is being removed."""
        nodes = [n for group in self.sim.world.groups() if group.name == name for n in group.nodes]
        open_nodes = [n for n in nodes if n and not self.sim.referee.is_being_removed(n)]
        return self.rng.choice(open_nodes) if open_nodes else None

    def _pod_written(self, change):
        if not (self._storage.writer and change.old and controller_of(change.old) == "Job"):
            return
        for request in (removal.request for removal in self.sim.auditor.state.removals()):
            if request.node == node_of(change.old) and isinstance(request.reason, Unneeded | Moved):
                detail = f"{key_of(change.old)} was evicted only to save money"
                self.sim.loop.fail(Violation(Rule.KEPT, detail))
