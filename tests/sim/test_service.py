"""Directed runs of drains that must leave no gap in service."""

from contextlib import contextmanager

import pytest

from events.outcomes import DetachSent, NotReplaced, PodDeletionSent, ReplacementFailure
from events.reasons import BudgetBlocks
from services.actuator.removal import drainer
from services.actuator.removal.replacer import Replacer
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.drains import DEADLINE_S, Drains
from tests.sim.features.late_daemon import LateDaemon
from tests.sim.features.moves import Moves
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.kube.pods import is_serving, labels_of, node_of
from tests.sim.simulation import Simulation
from tests.sim.test_scale_down import staged


def move_from_a_dear_node(replicas):
    """Returns the groups' counts. A spot node would take all of the pods for less."""
    with Simulation(1) as sim:
        sim.fleet.layout, sim.fleet.pace = EMBEDDED, LEISURELY
        sim.world.add_group("dear", 1)
        sim.demand.add("web", replicas, cpu=f"{3000 // replicas}m")
        Moves(sim, sim.rng).spares_only_pods = True
        sim.loop.run_until(60)
        sim.fleet.start()
        sim.loop.run_until(400)
        return [group.count for group in sim.world.groups()]


def test_a_move_leaves_a_single_pod_alone():
    assert move_from_a_dear_node(replicas=1) == [1, 0]


def test_replicas_on_one_node_are_moved_in_turns_and_the_simulator_sees_if_not(monkeypatch):
    assert move_from_a_dear_node(replicas=3) == [0, 1]

    async def nothing(*_):
        return []

    monkeypatch.setattr(drainer, "uncovered", nothing)
    with pytest.raises(Violation) as caught:
        move_from_a_dear_node(replicas=3)
    assert caught.value.rule is Rule.SERVED


@contextmanager
def with_site(replicas=1, **options):
    """A Deployment's pods run on the one spare node. Nothing may be detached at the end."""
    with staged(1) as stage:
        stage.drains = Drains(stage.sim, stage.sim.rng)
        stage.drains.add("site", 0, **options)
        for _ in range(replicas):
            stage.sim.demand.bind_new_pod("site", stage.spare[0], after_s=0)
        stage.sim.loop.run_until(65)
        yield stage
        assert list(stage.drains.unmet()) == []


def homes(stage):
    pods = [pod for pod in stage.storage["pods"].values() if labels_of(pod)["app"] == "site"]
    return [node_of(pod) if is_serving(pod) else None for pod in pods]


@pytest.mark.parametrize(("replicas", "budget"), [(1, None), (2, 0)])
def test_a_replacement_is_ready_before_its_pod_is_evicted(replicas, budget):
    with with_site(replicas, max_unavailable=budget) as stage:
        stage.run()

        stage.assert_left()
        assert homes(stage) == [stage.busy] * replicas
        assert len(stage.logged(DetachSent)) == replicas


def test_the_simulator_sees_an_eviction_that_does_not_wait_for_the_replacement(monkeypatch):
    async def never(*_):
        return False

    monkeypatch.setattr(Replacer, "is_awaited", never)
    with pytest.raises(Violation) as caught, with_site() as stage:
        stage.run()
    assert caught.value.rule is Rule.SERVED


@pytest.mark.parametrize(("when", "write"), [("after", "detach_sent"), ("after", "PATCH pods")])
def test_a_crash_as_a_pod_is_detached_leaves_one_replica(when, write):
    with with_site() as stage:
        stage.at(when, write, lambda call: stage.sim.fleet.kill(call.process, down_s=2))

        stage.run()

        stage.assert_left()
        assert homes(stage) == [stage.busy]


@pytest.mark.parametrize("why", ["paused", "not_created", "not_ready"])
def test_a_pod_whose_replacement_fails_stays_with_its_replica_set(why):
    with with_site() as stage:
        [node], [pod] = stage.spare, (key for key in stage.storage["pods"] if "site" in key)
        stage.run_app("other", node)
        stage.sim.loop.run_until(70)
        stage.storage.patch("deployments", "default/site", {"spec": {"paused": why == "paused"}})
        stage.drains.deployments.refuse_pods(["site"] * (why == "not_created"))
        stage.sim.cluster.kubelet.start_s = 1000

        stage.run(until=190)

        stage.assert_left(node)
        assert stage.aborts() == [NotReplaced(pod, ReplacementFailure(why))]
        assert (homes(stage), stage.sim.referee.tally["evicted"]) == ([node], 0)


def test_a_deployment_without_surge_keeps_its_node_as_its_budget_says():
    with with_site(surge=0, max_unavailable=0) as stage:
        stage.run(until=110)

        stage.assert_left(*stage.spare)
        assert isinstance(stage.sim.auditor.state.verdicts.kept[stage.spare[0]], BudgetBlocks)


def test_a_roll_deletes_a_pod_that_its_budget_keeps_only_at_the_deadline():
    with Simulation(1) as sim:
        sim.fleet.layout, sim.fleet.pace = EMBEDDED, LEISURELY
        sim.world.add_group("red", 1, size=(1, 3))
        drains = Drains(sim, sim.rng)
        drains.policy = {"roll-drain-deadline": f"{DEADLINE_S}s", "max-node-age": "5m"}
        drains.policy["canary-time"] = "1s"
        drains.add("site", 1, max_unavailable=0)
        sim.loop.run_until(290)
        [old], [pod] = sim.cluster.storage["nodes"], sim.cluster.storage["pods"]
        sim.fleet.start()
        sim.loop.run_until(620)

        events = [entry.event for entry in sim.auditor.entries]
        assert [each.pod for each in events if isinstance(each, PodDeletionSent)] == [pod]
        assert old not in sim.cluster.storage["nodes"]


def test_a_full_node_is_replaced_so_that_a_new_daemon_set_runs_on_every_node():
    with Simulation(1) as sim:
        sim.fleet.layout, sim.fleet.pace = EMBEDDED, LEISURELY
        group = sim.world.add_group("red", 1, size=(1, 3))
        sim.demand.add("web", 2, cpu="1500m")
        late, storage = LateDaemon(sim, sim.rng), sim.cluster.storage
        sim.loop.run_until(150)
        [old] = storage["nodes"]
        late.install(group, cpu="1500m")
        sim.fleet.start()
        sim.loop.run_until(600)

        assert old not in storage["nodes"]
        assert len(storage["pods"]) == 2 + len(storage["nodes"])
        assert all(map(is_serving, storage["pods"].values()))
