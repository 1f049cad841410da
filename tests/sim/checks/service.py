"""Judges each eviction that leaves a workload with no ready pod."""

from math import inf

from events.reasons import Moved
from tests.sim.checks.violation import Rule, Violation
from tests.sim.kube.pods import SAFE_TO_EVICT, controller_of, is_serving, labels_of, node_of
from tests.sim.kube.storage import key_of


class ServiceChecker:
    def __init__(self, sim):
        self._sim, self._storage = sim, sim.cluster.storage
        self._lost_at = {}
        """By workload: when it last lost a ready pod, other than to a drain that must spare one."""
        self._storage.listeners["pods"].append(self._changed)

    def _changed(self, change):
        pod = change.old
        if not (pod and is_serving(pod)) or (change.new and is_serving(change.new)):
            return
        app, call = labels_of(pod).get("app"), self._storage.writer
        if not (call and self._is_spared(pod)):
            self._lost_at[app] = self._sim.loop.now
            return
        self._sim.referee.tally["evictions judged for service"] += 1
        replicas = (p for p in self._storage["pods"].values() if labels_of(p).get("app") == app)
        lost_at = self._lost_at.get(app, -inf)
        if not any(map(is_serving, replicas)) and self._sim.referee.knew(call, max(0, lost_at)):
            what = f"{call.process} evicted {key_of(pod)}, the last ready pod of {app}"
            self._sim.loop.fail(Violation(Rule.SERVED, what))

    def _is_spared(self, pod):
        state = self._sim.auditor.state
        requests = (removal.request for removal in state.removals())
        reason = next((each.reason for each in requests if each.node == node_of(pod)), None)
        return (
            isinstance(reason, Moved)
            and state.policies.defaults.get("move-only-ready-pods") != "true"
            and controller_of(pod) in ("ReplicaSet", "StatefulSet")
            and pod["metadata"].get("annotations", {}).get(SAFE_TO_EVICT) != "true"
        )
