"""Directed runs of gangs, and of a Tidemark that must break the rule for them."""

import random

import pytest

from events.intents import FloorRaised
from events.verdicts import ShapeRefused
from services.decider.gangs import Gang
from services.disruption import rules
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.gangs import Gangs
from tests.sim.kube.pods import is_serving
from tests.sim.test_scale_down import staged


def test_a_gang_gets_no_node_until_it_can_get_all_and_a_crash_buys_none_twice():
    with staged(0, size=(0, 3)) as stage:
        gangs = Gangs(stage.sim, random.Random(0))
        name = gangs.submit("2500m", "2500m", "2500m")
        stage.run(until=150)
        assert stage.logged(FloorRaised) == []

        stage.at("after", "floor_raised", lambda call: stage.sim.fleet.kill(call.process, down_s=2))
        bounds = {"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9"}
        stage.storage.patch(
            "machinedeployments", "default/red", {"metadata": {"annotations": bounds}}
        )
        stage.sim.loop.run_until(350)

        assert [is_serving(pod) for pod in gangs.members(name)] == [True] * 3
        assert (len(stage.made), stage.logged(ShapeRefused)) == (3, [])


def a_hopeless_gang_waits(stage, gangs):
    gangs.a_while = lambda: 1000
    gangs.start_hopeless_gang(None)


def a_gang_runs_on_a_node_that_could_go(stage, gangs):
    stage.storage.patch("nodes", stage.busy, {"spec": {"unschedulable": True}})
    gangs.submit("100m", "100m")
    stage.later(80, stage.storage.patch, "nodes", stage.busy, {"spec": {"unschedulable": None}})


@pytest.mark.parametrize(
    ("scene", "spare", "safeguard"),
    [
        (a_hopeless_gang_waits, 0, (Gang, "missing_without")),
        (a_gang_runs_on_a_node_that_could_go, 1, (rules, "may_be_gang_member")),
    ],
)
def test_the_rule_for_gangs_holds_only_by_its_safeguards(scene, spare, safeguard, monkeypatch):
    def play():
        with staged(spare) as stage:
            scene(stage, Gangs(stage.sim, random.Random(0)))
            stage.run(until=260)

    play()
    monkeypatch.setattr(*safeguard, lambda *_: 0)
    with pytest.raises(Violation) as broken:
        play()
    assert broken.value.rule is Rule.GANGS
