"""Judges each eviction that leaves a workload with no ready pod."""

from math import inf

from events.reasons import Moved, Outdated, Unneeded
from tests.sim.checks.violation import Rule, Violation
from tests.sim.kube.pods import SAFE_TO_EVICT, controller_of, is_serving, labels_of, node_of
from tests.sim.kube.storage import key_of


class ServiceChecker:
    def __init__(self, sim):
        self._sim, self._storage = sim, sim.cluster.storage
        self._lost_at = {}
        """By workload: when it last lost a ready pod, other than to a drain that must spare one."""
        self._storage.listeners["pods"].append(self._changed)
        self._storage.listeners["replicasets"].append(self._scaled)

    def _scaled(self, change):
        if change.new and not change.new["spec"]["replicas"]:
            self._lost_at[change.new["metadata"]["name"]] = inf
        elif change.old and not change.old["spec"]["replicas"]:
            # Pods that a scale to zero let go may be evicted by a write that is still on its way.
            self._lost_at[change.old["metadata"]["name"]] = self._sim.loop.now

    def _changed(self, change):
        pod = change.old
        if not (pod and is_serving(pod)) or (change.new and is_serving(change.new)):
            return
        app, call = labels_of(pod).get("app"), self._storage.writer
        if not (call and self._is_spared(pod)):
            self._lost_at[app] = max(self._sim.loop.now, self._lost_at.get(app, 0))
            return
        self._sim.referee.tally["evictions judged for service"] += 1
        replicas = (p for p in self._storage["pods"].values() if labels_of(p).get("app") == app)
        lost_at = min(self._lost_at.get(app, 0), self._sim.loop.now)
        if not any(map(is_serving, replicas)) and self._sim.referee.knew(call, lost_at):
            what = f"{call.process} evicted {key_of(pod)}, the last ready pod of {app}"
            self._sim.loop.fail(Violation(Rule.SERVED, what))

    def _is_spared(self, pod):
        state = self._sim.auditor.state
        requests = (removal.request for removal in state.removals())
        reason = next((each.reason for each in requests if each.node == node_of(pod)), None)
        policy = state.policies.defaults
        deployment = self._storage["deployments"].get(f"default/{labels_of(pod).get('app')}")
        if deployment and "rollingUpdate" in deployment["spec"]["strategy"]:
            is_rolled = isinstance(reason, Outdated) and "roll-drain-deadline" not in policy
            return "start-first" in policy and (is_rolled or isinstance(reason, Moved | Unneeded))
        return (
            isinstance(reason, Moved)
            and policy.get("move-only-ready-pods") != "true"
            and controller_of(pod) in ("ReplicaSet", "StatefulSet")
            and pod["metadata"].get("annotations", {}).get(SAFE_TO_EVICT) != "true"
        )
