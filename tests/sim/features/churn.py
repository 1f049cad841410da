"""Short pods that each have labels and a size of their own, as CI and Spark make them."""

import itertools

from services.sandbox import manifests
from tests.sim.features.feature import EVERY_WORLD, Feature
from tests.sim.kube.pods import HOSTNAME, REQUIRED, SAFE_TO_EVICT, is_serving
from tests.sim.kube.storage import is_deleting, key_of, merge

OWNERS = (("Job", False), ("Job", True), ("Job", True), ("Workflow", True), (None, False))
"""The kind of a pod's controller, and whether the pod says that it is safe to evict."""
WAVES = 3


class Churn(Feature):
    worlds = EVERY_WORLD

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self._storage = sim.cluster.storage
        self._numbers = itertools.count(1)
        self._owners = rng.choice([OWNERS, [each for each in OWNERS if each[1]]])
        self._running = {}
        """By the key of each unfinished pod: its owner."""
        self._storage.listeners["pods"].append(self._pod_changed)
        sim.referee.on_marked.append(self._marked)
        self.faults = {self.send_wave: 3}

    def begin(self):
        for _ in range(WAVES):
            self.sim.loop.after(self.rng.uniform(0, self.sim.calm_at), self.send_wave, None)

    def send_wave(self, _group):
        gap_s = self.rng.choice([0.2, 3, 15])
        for turn in range(self.rng.randint(2, 6)):
            self.sim.loop.after(self.sim.within_storm(turn * gap_s), self._start_one)

    def heal(self):
        """Pods that still wait are given up, so that demand comes to rest."""
        for key in list(self._running):
            if not is_serving(self._storage["pods"][key]):
                self._storage.delete("pods", key)

    def _marked(self, node):
        """The scheduler chose this node for a new pod just before Tidemark tainted it."""
        is_open = self.sim.within_storm(1) and node in self._storage["nodes"]
        if is_open and self.rng.random() < 0.4:
            owner, after_s = self._new_owner(), self.rng.choice([0.01, 1, 3, 8])
            if pod := self.sim.demand.land(owner, node, self.sim.loop.now, after_s):
                self.sim.referee.tally["one-off pods that land on a tainted node"] += 1
                self._running[key_of(pod)] = owner

    def _start_one(self, owner=None):
        owner = owner or self._new_owner()
        self._running[key_of(self.sim.cluster.controllers.create_pod(owner))] = owner

    def _new_owner(self):
        rng, name = self.rng, f"run{next(self._numbers)}"
        kind, is_safe = rng.choice(self._owners)
        options = {
            "cpu": f"{rng.randint(50, 1200)}m",
            "memory": f"{rng.randint(50, 3000)}Mi",
            "labels": {"job": name, f"step-{name}": "1"},
            "annotations": {SAFE_TO_EVICT: "true"} if is_safe else {},
        }
        if rng.random() < 0.2:
            options["affinity"] = _apart_from_other_jobs(name)
        owner = manifests.deployment(name, **options) | {"kind": kind}
        return merge(owner, {"metadata": {"uid": name}})

    def _pod_changed(self, change):
        pod, loop = change.new or change.old, self.sim.loop
        if (key := key_of(pod)) not in self._running:
            return
        if change.new is None or is_deleting(pod):
            owner = self._running.pop(key)
            if owner["kind"] and self.sim.within_storm(1) == 1:
                loop.after(1, self._start_one, owner)
        elif is_serving(pod) and not is_serving(change.old):
            loop.after(self.rng.choice([3, 15, 15, 90]), self._finish, key)

    def _finish(self, key):
        """A finished pod takes no room, and stays until someone collects it."""
        if self._running.pop(key, None):
            phase = self.rng.choice(["Succeeded", "Succeeded", "Failed"])
            self._storage.patch("pods", key, {"status": {"phase": phase}})
            if self.rng.random() < 0.8:
                self.sim.loop.after(self.rng.choice([0.1, 60]), self._collect, key)

    def _collect(self, key):
        if key in self._storage["pods"]:
            self._storage.delete("pods", key)


def _apart_from_other_jobs(name):
    others = [
        {"key": "job", "operator": "Exists"},
        {"key": "job", "operator": "NotIn", "values": [name]},
    ]
    term = {"labelSelector": {"matchExpressions": others}, "topologyKey": HOSTNAME}
    return {"podAntiAffinity": {REQUIRED: [term]}}
