"""Some controller keeps a finalizer on every Node, so a Node outlives its machine."""

from tests.sim.features.feature import EVERY_WORLD, Feature
from tests.sim.kube.storage import is_deleting, key_of

FINALIZER = "example.com/inventory"
LAST_HEARTBEAT_S = 40
"""A Node whose kubelet has gone stays Ready for this long, and the scheduler goes on using it."""


class Finalizers(Feature):
    worlds = EVERY_WORLD

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self.linger_s = rng.choice([10, 100, 400])
        self._storage = sim.cluster.storage
        self._storage.listeners["nodes"].append(self._node_changed)
        for name in self._storage["nodes"]:
            self._set_finalizers(name, [FINALIZER])
        self.faults = {self.stall_finalizer: 3}

    def stall_finalizer(self, _group):
        """For longer than a removal waits for its node to go."""
        self.linger_s = self.rng.choice([100, 1000])

    def heal(self):
        self.linger_s = 10
        for name, node in list(self._storage["nodes"].items()):
            if is_deleting(node):
                self._set_finalizers(name, None)

    def _node_changed(self, change):
        loop, name = self.sim.loop, key_of(change.new or change.old)
        if change.old is None:
            loop.after(0.5, self._set_finalizers, name, [FINALIZER])
        elif change.new and is_deleting(change.new) and not is_deleting(change.old):
            self.sim.referee.tally["Nodes that linger"] += 1
            loop.after(LAST_HEARTBEAT_S, self._miss_heartbeats, name)
            loop.after(self.linger_s, self._set_finalizers, name, None)

    def _miss_heartbeats(self, name):
        if not any(name in group.nodes for group in self.sim.world.groups()):
            self.sim.cluster.set_ready(name, False)

    def _set_finalizers(self, name, finalizers):
        if name in self._storage["nodes"]:
            self._storage.patch("nodes", name, {"metadata": {"finalizers": finalizers}})
