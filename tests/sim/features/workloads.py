"""Workloads that sleep and wake, while their metrics fail and people and tools meddle."""

from datetime import timedelta

from msgspec.structs import replace

from tests.sim.checks.violation import Rule
from tests.sim.features.feature import Feature
from tests.sim.features.sleepers import HPA_CONTROLLER, Sleeper
from tests.sim.process import Trap
from tests.sim.world import POOL

METRICS = "external.metrics.k8s.io/v1beta1"


def serve_workloads(sim, sleepers, poll_s=20):
    server = sim.cluster.server
    server.kinds["apps/v1"] = server.kinds["apps/v1"] | {"statefulsets": "StatefulSet"}
    server.kinds["example.com/v1"] = {"crews": "Crew"}
    server.aggregated[METRICS] = lambda route: sleepers[route.plural].answer()
    sim.fleet.settings = replace(sim.fleet.settings, metric_poll_interval=timedelta(seconds=poll_s))


def unmet_by(sleeper):
    has = sleeper.has
    is_due = has("leaving") or (has("busy") and not has("paused"))
    if sleeper.zero_by == "tidemark" and is_due:
        yield Rule.CONVERGES, f"{sleeper.name} is stuck at zero"
    if sleeper.replicas and not any(map(has, ("busy", "leaving", "paused"))):
        yield Rule.CONVERGES, f"{sleeper.name} is idle, and does not sleep"
    if sleeper.is_marked and sleeper.zero_by in (None, "person"):
        yield Rule.TIDY, f"{sleeper.name} is not asleep, and still marked"


class Workloads(Feature):
    writes = (
        *("PATCH statefulsets", "PATCH crews", "PATCH scale"),
        *("sleep_requested", "wake_requested", "workload_scaled"),
    )

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self.sleepers = {}
        serve_workloads(sim, self.sleepers)
        for number in range(rng.randint(1, 2)):
            self._add(f"worker{number}")
        self.faults = {
            self.bring_work: 3,
            self.lose_metric: 3,
            self.scale_by_hand: 3,
            self.pause_workload: 1,
            self.leave_zero: 2,
            self.sync_from_git: 1,
            self.overwrite_sleep: 1,
        }

    def bring_work(self, _group):
        self._any().set_queue(self.rng.choice([1, 25, 90]))

    def lose_metric(self, _group):
        how = self.rng.choice(["failed", "empty", "stale"])
        self.sim.during(self._any().set_outage, how, None, longest_s=600)

    def scale_by_hand(self, _group):
        """Up, down, or both before anyone can have seen it."""
        sleeper = self._any()
        for replicas in self.rng.choice([[0], [2], [2], [1, 0]]):
            sleeper.scale(replicas)
        self.sim.loop.after(self.sim.within_storm(200), self._maybe_restart, sleeper)

    def pause_workload(self, _group):
        self.sim.during(self._any().set_paused, True, False)

    def leave_zero(self, _group):
        how, sleeper = self.rng.choice(["annotation", "deletion", "minimum"]), self._any()
        self.sim.during(sleeper.set_leaving, how, self.rng.choice([None, None, how]))

    def sync_from_git(self, _group):
        sleeper = self._any()
        for turn in range(6):
            self.sim.loop.after(self.sim.within_storm(turn * 70), sleeper.reset, "argocd")

    def overwrite_sleep(self, _group):
        """The HPA sends again a count that it had worked out before."""
        sleeper = self._any()

        def overwrite(_call):
            if sleeper.zero_by == "tidemark":
                sleeper.scale(2, HPA_CONTROLLER)

        write, marks = ("scale", 0) if sleeper.plural == "crews" else ("statefulsets", 1)
        self.sim.traps.append(Trap("after", f"PATCH {write}", overwrite, skip=marks))

    def heal(self):
        for sleeper in self.sleepers.values():
            sleeper.set_outage(None)
            sleeper.set_paused(False)
            # One that was fought over is left awake for an hour, which could end at any moment.
            sleeper.set_queue(15 if sleeper.resets >= 2 else self.rng.choice([0, 15]))

    def unmet(self):
        return [fault for sleeper in self.sleepers.values() for fault in unmet_by(sleeper)]

    def _add(self, name):
        rng, pool = self.rng, self.rng.choice(self.sim.world.groups()).labels[POOL]
        sleeper = self.sleepers[name] = Sleeper(
            self.sim,
            name,
            rng.choice(["statefulsets", "crews"]),
            idle_s=rng.choice([20, 60]),
            least=rng.choice([1, 1, 2]),
            cpu=rng.choice(["700m", "2500m"]),
            node_selector={POOL: pool},
            tolerations=[{"key": pool, "operator": "Exists"}],
        )
        at = 0
        while (at := at + rng.expovariate(1 / 120)) < self.sim.calm_at:
            self.sim.loop.after(at, sleeper.set_queue, rng.choice([0, 0, 0, 4, 25]))

    def _maybe_restart(self, sleeper):
        if sleeper.zero_by == "person" and self.rng.random() < 0.7:
            sleeper.scale(1)

    def _any(self):
        return self.rng.choice(list(self.sleepers.values()))
