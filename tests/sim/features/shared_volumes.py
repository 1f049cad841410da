"""Volumes with a replica on each of a few nodes. Any of those nodes may go, but not the last."""

import itertools

from tests.sim.checks.drains import STALE_S
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.feature import EVERY_WORLD, Feature
from tests.sim.kube.pods import HOSTNAME, mounting
from tests.sim.kube.storage import is_deleting, key_of
from tests.sim.kube.volumes import CLAIMS, VOLUMES, bind_claim, create_claim, create_volume

REPLICATED = {"csi": {"driver": "linstor.csi.linbit.com"}}


class SharedVolumes(Feature):
    worlds = EVERY_WORLD

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self._storage = sim.cluster.storage
        self._numbers = itertools.count(1)
        self._bound = {}
        """By volume: when it was bound, and its nodes."""
        self._lost_at = {}
        """When each node was deleted. Tidemark knows of its own deletions from the start."""
        self._storage.listeners["nodes"].append(self._node_changed)
        sim.referee.on_deletion.append(self._judge)
        self.faults = {self.share_volume: 6}

    def begin(self):
        self.sim.loop.after(self.rng.uniform(0, self.sim.calm_at / 2), self.share_volume, None)

    def share_volume(self, _group):
        if len(nodes := self.open_nodes()) > 1:
            chosen = self.rng.sample(nodes, min(len(nodes), self.rng.randint(2, 3)))
            length_s = self.sim.within_storm(self.rng.choice([200, 900]))
            name = self.share_among(chosen, length_s)
            if self.rng.random() < 0.5:
                reader = self.sim.demand.add_visitor("300m", length_s)
                self.sim.demand.amend(reader, mounting([name]))

    def share_among(self, nodes, length_s):
        name = f"shared-{next(self._numbers)}"
        create_claim(self._storage, name)
        create_volume(self._storage, name, REPLICATED, HOSTNAME, nodes)
        bind_claim(self._storage, name)
        self._bound[name] = self.sim.loop.now, nodes
        self.sim.loop.after(length_s, self._release, name)
        return name

    def _release(self, name):
        del self._bound[name]
        self._storage.delete(CLAIMS, f"default/{name}")
        self._storage.patch(VOLUMES, name, {"status": {"phase": "Released"}})

    def _node_changed(self, change):
        if change.new is None or is_deleting(change.new):
            self._lost_at.setdefault(key_of(change.old), self.sim.loop.now)

    def _judge(self, call, node):
        self._lost_at[node] = -STALE_S

        def knew(since):
            return self.sim.referee.knew(call, since)

        for name, (bound_at, nodes) in self._bound.items():
            if node in nodes and knew(bound_at):
                self.sim.referee.tally["deleted a node of a shared volume"] += 1
                if all(n in self._lost_at and knew(self._lost_at[n] + STALE_S) for n in nodes):
                    detail = f"{call.process} deleted {node}, the last of {nodes} to reach {name}"
                    self.sim.loop.fail(Violation(Rule.KEPT, detail))
