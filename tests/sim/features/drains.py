"""Deployments whose replacements start first, and a deadline on a roll's drains."""

from msgspec.structs import replace

from events.outcomes import DetachSent, PodDeletionSent
from events.reasons import Outdated
from services.sandbox import manifests
from tests.fakes import builders
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.feature import Feature
from tests.sim.kube.budgets import BUDGETS
from tests.sim.kube.deployments import DeploymentController
from tests.sim.kube.pods import is_detached, labels_of, node_of
from tests.sim.kube.storage import is_deleting, key_of

DEADLINE_S = 150


class Drains(Feature):
    writes = ("detach_sent", "PATCH pods", "pod_deletion_sent")

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self.policy = {"start-first": "true"}
        self.deployments = DeploymentController(sim.cluster)
        self._storage, self._names = sim.cluster.storage, []
        self.amend_policies(lambda old: replace(old, defaults=old.defaults | self.policy))
        self._logged, self._has_clock_stepped = {}, False
        sim.database.on_commit.append(self._committed)
        sim.referee.judge_detachment = self._judge_detachment
        sim.referee.may_delete = self._is_past_deadline
        self.faults = {self.pause: 2, self.exhaust_quota: 2, self.slow_starts: 2}

    def begin(self):
        rng = self.rng
        if rng.random() < 0.5:
            self.policy["roll-drain-deadline"] = f"{DEADLINE_S}s"
        for name in ("site0", "site1"):
            surge, budget = rng.choice([0, 1, 1, 1]), rng.choice([None, 0, 0, 1])
            self.add(name, rng.randint(1, 2), surge, max_unavailable=budget)

    def add(self, name, replicas, surge=1, max_unavailable=None, cpu="300m"):
        self._names.append(name)
        self.deployments.create(manifests.deployment(name, replicas, cpu=cpu), surge)
        if max_unavailable is not None:
            budget = builders.disruption_budget(name, max_unavailable=max_unavailable)
            self._storage.create(BUDGETS, budget)

    def pause(self, _group):
        key = f"default/{self.rng.choice(self._names)}"

        def assign(paused):
            self._storage.patch("deployments", key, {"spec": {"paused": paused}})

        self.sim.during(assign, True, False)

    def exhaust_quota(self, _group):
        self.sim.during(self.deployments.refuse_pods, self._names, ())

    def slow_starts(self, _group):
        kubelet = self.sim.cluster.kubelet
        self.sim.during(lambda seconds: setattr(kubelet, "start_s", seconds), 90, 2)

    def unmet(self):
        for pod in filter(is_detached, self._storage["pods"].values()):
            yield Rule.TIDY, f"{key_of(pod)} is still detached"

    def _judge_detachment(self, call, pod):
        app = labels_of(pod)["app"]
        surge = self.deployments.surge_of(app)
        pods = (p for p in self._storage["pods"].values() if labels_of(p).get("app") == app)
        if sum(is_detached(each) and not is_deleting(each) for each in pods) > surge:
            self._fail(f"{call.process} detached {key_of(pod)}, beyond a maxSurge of {surge}")
        if (DetachSent, key_of(pod)) not in self._logged:
            self._fail(f"{call.process} detached {key_of(pod)}, which was never logged")

    def _is_past_deadline(self, pod):
        waited_s = self.sim.loop.now - self.sim.referee.marked_at[node_of(pod)]
        is_rolled = isinstance(self._logged.get((PodDeletionSent, key_of(pod))), Outdated)
        is_late = waited_s >= DEADLINE_S or self._has_clock_stepped
        return "roll-drain-deadline" in self.policy and is_rolled and is_late

    def _committed(self, _call):
        """A write may land after its removal has ended, or after a restore has lost its event."""
        auditor = self.sim.auditor
        self._has_clock_stepped |= bool(self.sim.database.skew_s)
        reasons = {each.request.id: each.request.reason for each in auditor.state.removals()}
        for event in (entry.event for entry in auditor.entries[-1:]):
            if isinstance(event, DetachSent | PodDeletionSent):
                self._logged[type(event), event.pod] = reasons[event.id]

    def _fail(self, detail):
        self.sim.loop.fail(Violation(Rule.LIMITS, detail))
