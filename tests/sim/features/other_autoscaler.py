"""Someone installs a Cluster Autoscaler in its own namespace, as its chart does, for a while."""

from tests import autoscaler
from tests.sim.features.feature import Feature

NAMESPACE = "autoscaling"
LOOP_S = 10
NOTICE_S = 40
"""A watch that dies silently is found out within this."""


class OtherAutoscaler(Feature):
    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self._storage = sim.cluster.storage
        self._signs = ()
        self._groups = ()
        self._life = 0
        self.faults = {self.install_autoscaler: 3}

    def install_autoscaler(self, group):
        if self._signs:
            return
        signs = self.rng.choice([("leases", "configmaps"), ("leases",), ("configmaps",)])
        self.start([group], signs)
        is_killed = "leases" in signs and self.rng.random() < 0.5
        self.sim.loop.after(self.sim.within_storm(self.rng.choice([60, 300])), self.stop, is_killed)

    def start(self, groups, signs=("leases", "configmaps")):
        self._groups, self._signs, self._life = groups, signs, self._life + 1
        self._loop(self._life)
        self.sim.loop.after(NOTICE_S, self._tell_referee, self._life)

    def stop(self, is_killed=False):
        self._signs, self._life = (), self._life + 1
        self._tell_referee(self._life)
        status = f"{NAMESPACE}/cluster-autoscaler-status"
        if not is_killed and status in self._storage["configmaps"]:
            self._storage.delete("configmaps", status)

    def _loop(self, life):
        if life != self._life:
            return
        now = self.sim.database.now()
        bodies = {
            "leases": autoscaler.lease(now, NAMESPACE, holder=f"pod-{life}"),
            "configmaps": autoscaler.status_map(now, self._groups, NAMESPACE),
        }
        for plural in self._signs:
            key = f"{NAMESPACE}/{bodies[plural]['metadata']['name']}"
            if key in self._storage[plural]:
                self._storage.patch(plural, key, bodies[plural])
            else:
                self._storage.create(plural, bodies[plural])
        self.sim.loop.after(LOOP_S, self._loop, life)

    def _tell_referee(self, life):
        is_live, source = bool(self._signs), "other autoscaler"
        for group in self._groups if life == self._life else ():
            self.sim.referee.veto_is(group, "another sizes it" if is_live else None, source)
            self.sim.referee.hands_off_is(group, is_live, source)
