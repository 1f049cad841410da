"""Directed runs of drains that must leave no gap in service."""

import pytest

from services.actuator.removal import drainer
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.moves import Moves
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.simulation import Simulation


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
