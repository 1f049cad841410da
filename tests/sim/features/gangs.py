"""Gangs, with a scheduler that binds all of a gang's pods or none."""

import itertools

from events.intents import FloorRaised
from events.reasons import Moved, PodsPending, Unneeded
from tests.sim.checks.convergence import could_hold
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.optional_apis import OptionalApiFeature
from tests.sim.hardware import next_nodes
from tests.sim.kube.pods import labels_of, node_of
from tests.sim.kube.scheduler import UNSCHEDULABLE
from tests.sim.kube.storage import is_deleting, key_of
from tests.sim.loop import Debounced

GANG = "gang"
"""The scheduler's name, and the label by which the simulator itself knows a pod's gang."""
SCHEDULABLE = UNSCHEDULABLE | {"reason": "Schedulable"}
APIS = {
    "scheduling.volcano.sh/v1beta1": lambda name, size: (
        {"minMember": size},
        {"metadata": {"annotations": {"scheduling.k8s.io/group-name": name}}},
    ),
    "scheduling.x-k8s.io/v1alpha1": lambda name, size: (
        {"minMember": size},
        {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": name}}},
    ),
    "scheduling.k8s.io/v1alpha2": lambda name, size: (
        {"schedulingPolicy": {"gang": {"minCount": size}}},
        {"spec": {"schedulingGroup": {"podGroupName": name}}},
    ),
}
JUDGED_AFTER_S = 1100
SEEN_FOR_S = 60


class Gangs(OptionalApiFeature):
    def __init__(self, sim, rng):
        api_version = rng.choice(list(APIS))
        super().__init__(sim, rng, api_version, {"podgroups": "PodGroup"})
        self._declare, self._numbers = APIS[api_version], itertools.count(1)
        self._sizes, self._apps, self._hopeless = {}, {}, set()
        self._logged_at, self._judged = {}, 0
        wake = Debounced(sim.loop, 1, self._schedule)
        for plural in ("pods", "nodes", "podgroups"):
            self.storage.listeners[plural].append(wake)
        self.storage.listeners["pods"].append(self._judge_eviction)
        sim.database.on_commit.append(self._judge_raises)
        self.faults |= {self.start_gang: 5, self.start_hopeless_gang: 3}

    def start_gang(self, _group):
        name = self.submit(*[self.rng.choice(["300m", "1500m"])] * self.rng.randint(2, 4))
        self.sim.loop.after(self.a_while(), self.end, name)

    def start_hopeless_gang(self, _group):
        """No machine holds its launcher, so nodes for its workers would do no work."""
        name = self.submit("1500m", "1500m", "1500m", "640")
        self._hopeless.add(name)
        self.sim.loop.after(self.a_while(), self.end, name)

    def submit(self, *cpus):
        """Its pods are a ReplicaSet's, so no other rule than the gang's keeps their nodes."""
        name, demand = f"gang{next(self._numbers)}", self.sim.demand
        spec, marks = self._declare(name, len(cpus))
        self._sizes[name], self._apps[name] = len(cpus), []
        if self.is_installed:
            meta = {"name": name, "namespace": "default"}
            self.storage.create("podgroups", {"metadata": meta, "spec": spec})
        own = {"metadata": {"labels": {GANG: name}}, "spec": {"schedulerName": GANG}}
        for cpu in dict.fromkeys(cpus):
            self._apps[name].append(app := demand.add_visitor(cpu, length_s=10**6))
            for change in (marks, own):
                self.storage.patch("replicasets", f"default/{app}", {"spec": {"template": change}})
            demand.scale(app, cpus.count(cpu))
        return name

    def end(self, name):
        for app in self._apps.pop(name, ()):
            self.sim.demand.scale(app, 0)

    def members(self, name):
        pods = self.storage["pods"].values()
        return [pod for pod in pods if labels_of(pod).get(GANG) == name and not is_deleting(pod)]

    def heal(self):
        self.set_installed(True)
        for name in list(self._apps):
            self.end(name)
        name = self.submit("1500m", "1500m")
        self.sim.loop.after(JUDGED_AFTER_S, self._judge_last, name)

    def _judge_last(self, name):
        sim, waiting = self.sim, [pod for pod in self.members(name) if not node_of(pod)]
        groups, most = sim.world.groups(), sim.fleet.settings.max_nodes_total
        is_open = not most or sum(group.count for group in groups) + len(waiting) <= most
        for group in groups if waiting and is_open else ():
            nodes = [node for node, _ in next_nodes(sim, group)]
            suits = nodes and all(could_hold(self.storage, node, waiting[0]) for node in nodes)
            if suits and group.count + len(waiting) <= group.max_size:
                raise Violation(Rule.CONVERGES, f"{name} waits, though {group.name} could hold it")
        self.end(name)
        sim.allow_time()

    def _schedule(self):
        """As Volcano does, it marks as unschedulable only the members that found no node."""
        scheduler = self.sim.cluster.scheduler
        for name in self._apps:
            members, snapshot, chosen = self.members(name), scheduler.snapshot(), {}
            waiting = [pod for pod in members if not (node_of(pod) or scheduler.is_assumed(pod))]
            for pod in waiting:
                if homes := snapshot.homes(pod):
                    snapshot.place(pod, chosen.setdefault(key_of(pod), homes[0]))
            is_whole = len(members) - len(waiting) + len(chosen) >= self._sizes[name]
            for pod in waiting:
                condition = SCHEDULABLE if key_of(pod) in chosen else UNSCHEDULABLE
                if is_whole and key_of(pod) in chosen:
                    scheduler.assume(pod, chosen[key_of(pod)], 0.02)
                elif pod["status"].get("conditions") != [condition]:
                    self.storage.patch("pods", key_of(pod), {"status": {"conditions": [condition]}})

    def _judge_raises(self, _call):
        """Tidemark answers for a gang from when its PodGroup is in the log."""
        auditor = self.sim.auditor
        state, logged = (
            auditor.state,
            {name.rpartition("/")[2] for name in auditor.state.pod_groups},
        )
        if self._judged > state.position:
            self._logged_at = {}
        now = state.position, self.sim.loop.now
        self._logged_at = {name: self._logged_at.get(name, now) for name in logged}
        for entry in auditor.entries[self._judged :]:
            reasons = entry.event.reasons if isinstance(entry.event, FloorRaised) else ()
            for shape in (s for r in reasons if isinstance(r, PodsPending) for s in r.pods):
                name = shape in state.shapes and state.shapes[shape].shape.labels.get(GANG)
                if (
                    name in self._hopeless & logged
                    and self._logged_at[name][0] <= entry.basis.position
                ):
                    detail = f"{entry.event.group} grew for {name}, which can never start"
                    self.sim.loop.fail(Violation(Rule.GANGS, detail))
        self._judged = state.position

    def _judge_eviction(self, change):
        if not (self.storage.evicting and self.storage.writer):
            return
        name, node = labels_of(change.old).get(GANG), node_of(change.old)
        requests = (removal.request for removal in self.sim.auditor.state.removals())
        saves = any(r.node == node and isinstance(r.reason, Unneeded | Moved) for r in requests)
        if (
            saves
            and name in self._logged_at
            and self.sim.loop.now - self._logged_at[name][1] > SEEN_FOR_S
        ):
            detail = f"a member of {name} was evicted from {node} only to save money"
            self.sim.loop.fail(Violation(Rule.GANGS, detail))
