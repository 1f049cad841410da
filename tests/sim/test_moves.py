"""Directed runs of moves and repairs, and that the simulator sees a safeguard go."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from events.orders import CLUSTER
from services.actuator import leaving
from services.actuator.removal.checks import RemovalChecks
from services.decider.moves import starts
from services.decider.moves.progress import MoveProgress
from services.sandbox.aws.model import NO_CAPACITY, Behaviour
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.moves import Moves
from tests.sim.features.orders import Orders
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.kube.pods import is_serving
from tests.sim.kube.soft_taints import leaving_on
from tests.sim.process import Trap
from tests.sim.simulation import Simulation


def open_shop(sim, calm_at=400):
    """One dear node with one large pod, and an empty spot group."""
    fleet, sim.calm_at = sim.fleet, calm_at
    fleet.layout, fleet.pace = EMBEDDED, LEISURELY
    fleet.settings = replace(
        fleet.settings,
        scale_down_utilization_threshold=0.5,
        initial_node_group_backoff_duration=timedelta(seconds=60),
    )
    sim.world.add_group("dear", 1)
    sim.demand.add("web", 1, cpu="3")
    sim.features = [Moves(sim, sim.rng)]
    sim.loop.run_until(60)
    return fleet


def counts(sim):
    return [group.count for group in sim.world.groups()]


def test_a_move_survives_a_crash_after_each_of_its_steps():
    steps = ["move_started", "resize_sent", "move_readied", "removal_requested", "deletion_sent"]
    with Simulation(1) as sim:
        fleet, crashes = open_shop(sim, calm_at=1500), []

        def crash(call):
            crashes.append(call.write)
            fleet.kill(call.process, down_s=3)

        sim.traps.extend(Trap("after", step, crash) for step in steps)
        fleet.start()
        sim.loop.run_until(1500)
        sim.settle(until=1900)

        assert len(crashes) == len(steps)
        assert counts(sim) == [0, 1]
        assert sim.referee.tally["moves that buy"] == 1


def test_on_aws_demand_falls_back_within_seconds_and_later_moves_back():
    with Simulation(1, "aws") as sim:
        fleet, cloud = open_shop(sim, calm_at=900), sim.world.cloud
        spot = cloud.scaling.groups["spot"]
        sim.demand.scale("web", 0)
        cloud.change(spot, behaviour=Behaviour(launch_error=NO_CAPACITY))
        fleet.start()
        sim.loop.run_until(300)
        assert counts(sim) == [0, 0]

        sim.demand.scale("web", 1)
        sim.loop.run_until(315)
        assert spot.activities
        assert counts(sim)[0] == 1

        sim.loop.after(200, lambda: cloud.change(spot, behaviour=Behaviour()))
        sim.loop.run_until(900)
        sim.settle(until=1200)
        assert counts(sim) == [0, 1]
        assert sim.referee.tally["moves that buy"] > 1, "no probe failed first"


def test_on_aws_an_instance_with_a_spot_notice_is_drained_before_it_dies():
    with Simulation(1, "aws") as sim:
        fleet, cloud = open_shop(sim), sim.world.cloud
        dear = cloud.scaling.groups["dear"]
        asking = {"tidemark.dev/replace-interrupted": "true", "tidemark.dev/consolidate": "false"}
        cloud.change(dear, tags=dear.tags | asking)
        fleet.start()
        sim.loop.run_until(100)
        cloud.scaling.interrupt(dear.counted[0])
        sim.loop.run_until(219)

        assert [(each.cause, each.pods) for each in cloud.scaling.terminations] == [("named", ())]
        assert [is_serving(pod) for pod in sim.cluster.storage["pods"].values()] == [True]


def a_node_recovers_as_its_repair_begins():
    with Simulation(1) as sim:
        fleet, cluster = open_shop(sim), sim.cluster
        [node] = cluster.storage["nodes"]

        def recover(call):
            cluster.set_ready(node, True)
            fleet.kill(call.process, down_s=3)

        sim.traps.append(Trap("after", "removal_confirmed", recover))
        sim.loop.after(10, cluster.set_ready, node, False)
        fleet.start()
        sim.loop.run_until(400)
        assert not sim.traps


def test_a_node_that_recovers_is_spared_and_the_simulator_sees_if_it_is_not(monkeypatch):
    a_node_recovers_as_its_repair_begins()

    monkeypatch.setattr(RemovalChecks, "_has_recovered", lambda *_: False)
    with pytest.raises(Violation) as caught:
        a_node_recovers_as_its_repair_begins()
    assert caught.value.rule is Rule.REPAIR


def test_the_simulator_sees_a_drain_that_does_not_wait_for_its_new_node(monkeypatch):
    monkeypatch.setattr(MoveProgress, "_is_awaited", lambda *_: False)
    monkeypatch.setattr(MoveProgress, "_unremovable_reason", lambda *_: None)

    with pytest.raises(Violation) as caught, Simulation(1) as sim:
        open_shop(sim).start()
        sim.loop.run_until(400)
    assert caught.value.rule is Rule.CALM


def open_mall(sim):
    """Six nodes that are each over half full of one service, and whose pods four could hold."""
    fleet, sim.calm_at = sim.fleet, 400
    fleet.layout, fleet.pace = EMBEDDED, LEISURELY
    fleet.settings = replace(fleet.settings, scale_down_utilization_threshold=0.1)
    sim.world.add_group("dear", 6)
    sim.loop.run_until(60)
    for number, node in enumerate(list(sim.cluster.storage["nodes"])):
        sim.demand.add(name := f"app{number}", 0, cpu="1100m", stop_s=25)
        sim.demand.amend(name, {"nodeName": node})
        sim.demand.scale(name, 2)
        sim.loop.run_until(sim.loop.now + 2)
        sim.demand.amend(name, {"nodeName": None})
    moves = Moves(sim, sim.rng)
    moves.reprice_as(sim.world.groups()[-1].name, "5")
    sim.features = [moves]
    return fleet


def soft_tainted(sim):
    return [name for name, node in sim.cluster.storage["nodes"].items() if leaving_on(node)]


def test_moves_run_side_by_side_through_a_crash_and_evict_no_pod_twice():
    with Simulation(1) as sim:
        fleet = open_mall(sim)
        sim.traps.append(Trap("after", "node_tainted", lambda c: fleet.kill(c.process, down_s=3)))
        fleet.start()
        sim.loop.run_until(400)
        sim.settle(until=1000)

        assert counts(sim) == [4, 0]
        assert sim.referee.tally["moves beside others"] == 1
        assert sim.referee.tally["evicted"] == 4


def test_the_simulator_sees_moves_that_exceed_their_groups_budget(monkeypatch):
    monkeypatch.setattr(starts._Turns, "_has_budget", lambda *_: True)
    monkeypatch.setattr("tests.sim.features.moves.MOST_MOVING", 1)

    with pytest.raises(Violation) as caught, Simulation(1) as sim:
        open_mall(sim).start()
        sim.loop.run_until(400)
    assert caught.value.rule is Rule.CALM


def a_move_is_paused_as_it_waits_for_its_machine():
    with Simulation(1) as sim:
        fleet, seen = open_shop(sim), []

        def pause():
            seen.append(soft_tainted(sim))
            Orders(sim, sim.rng).write(CLUSTER, "hands-off")
            sim.loop.after(20, lambda: seen.append(soft_tainted(sim)))

        sim.traps.append(Trap("after", "move_started", lambda _: sim.loop.after(3, pause)))
        fleet.start()
        sim.loop.run_until(400)
        return [len(nodes) for nodes in seen]


def test_a_pause_takes_the_soft_taint_off():
    assert a_move_is_paused_as_it_waits_for_its_machine() == [1, 0]


def test_the_simulator_sees_a_soft_taint_that_no_operation_owns(monkeypatch):
    monkeypatch.setattr(leaving, "leaving_nodes", lambda it: dict.fromkeys(it.state.nodes, "x"))

    with pytest.raises(Violation) as caught:
        a_move_is_paused_as_it_waits_for_its_machine()
    assert caught.value.rule is Rule.CALM
