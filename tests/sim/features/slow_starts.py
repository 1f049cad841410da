"""Nodes take no pods for a while after they register, which gives hints the time to act."""

from tests.sim.checks.violation import Rule
from tests.sim.features.feature import EVERY_WORLD, Feature
from tests.sim.kube.nominations import nominate, nomination_of, nominator_of
from tests.sim.kube.pods import node_of, taints_of
from tests.sim.kube.storage import key_of

STARTING = {"key": "example.com/agent-not-ready", "effect": "NoSchedule"}


class SlowStarts(Feature):
    worlds = EVERY_WORLD
    writes = ("PATCH status",)

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self.start_s = lambda: rng.uniform(8, 20)
        self._storage = sim.cluster.storage
        self._storage.listeners["nodes"].append(self._node_changed)
        self.faults = {self.nominate_as_a_rival: 2, self.forbid_nominations: 1, self.burst: 3}

    def burst(self, _group):
        for app in self.sim.demand.apps:
            self.sim.demand.scale(app, self.rng.randint(2, 6))

    def nominate_as_a_rival(self, _group):
        nodes = list(self._storage["nodes"])
        for pod in self._unbound() if nodes else ():
            nominate(self._storage, pod, self.rng.choice(nodes), "rival")

    def forbid_nominations(self, _group):
        self._storage.forbidden.add("pods/status")
        self.sim.loop.after(self.a_while(), self.heal)

    def heal(self):
        self._storage.forbidden.discard("pods/status")

    def unmet(self):
        if self.sim.auditor.state.hints.is_active:
            yield Rule.TIDY, f"{self.sim.auditor.state.hints} is left over"
        for pod in self._unbound():
            if nominator_of(pod) == "tidemark":
                yield Rule.TIDY, f"{key_of(pod)} is still nominated for {nomination_of(pod)}"

    def _unbound(self):
        return [pod for pod in self._storage["pods"].values() if not node_of(pod)]

    def _node_changed(self, change):
        if change.old is None:
            self.sim.loop.after(0, self._set_taint, key_of(change.new), [STARTING])
            self.sim.loop.after(self.start_s(), self._set_taint, key_of(change.new), [])

    def _set_taint(self, name, own):
        if node := self._storage["nodes"].get(name):
            taints = [taint for taint in taints_of(node) if taint != STARTING] + own
            self._storage.patch("nodes", name, {"spec": {"taints": taints or None}})
