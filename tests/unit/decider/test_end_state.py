"""Moves are planned together, weighed against their evictions, and run side by side."""

import pytest

from events import outcomes
from events.intents import Hold, HoldPlaced
from events.moves import LEAVING, MoveFailure, MovesSought
from events.orders import OutageBegan
from events.shapes import Taint
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.decider.moves import search
from services.disruption.leaving import LINGERS, leaving_nodes
from tests.unit.builders import minutes, of_kind, seconds, shape
from tests.unit.decider.move_builders import ON, aged, carry_out, oversized, plans

WEIGHED = ON | {"eviction-weight": "1"}


def services(nodes, tags=ON, app="app-{}", **settings):
    """Each node is over half full of two pods, and has room for a third."""
    cluster = aged(**settings)
    names = cluster.group("a", nodes, tags={"move-only-ready-pods": "true", **tags})
    for number, node in enumerate(names):
        cluster.pods(shape(1.1, app=app.format(number)), 2, on=node)
    return cluster, names


def leaving(cluster):
    return leaving_nodes(ClusterState(cluster.state, Clock(cluster.now)))


def test_no_two_planned_moves_count_on_the_same_room_or_on_each_others_nodes():
    cluster, nodes = services(7)
    cluster.wait(minutes(1))

    assert cluster.state.verdicts.moves.planned() == nodes[:2]


@pytest.mark.parametrize(("budget", "moves"), [("1", 1), ("2", 2), ("20%", 2), ("100%", 3)])
def test_independent_moves_run_side_by_side_within_their_groups_budget(budget, moves):
    cluster, nodes = services(9, ON | {"max-moving": budget})

    assert len(plans(cluster)) == moves
    assert cluster.removed() == nodes[:moves]


def test_moves_of_one_workload_take_turns_and_the_next_keeps_its_place():
    cluster, nodes = services(6, ON | {"max-moving": "2"}, app="web")
    cluster.budget(2, app="web")
    assert len(plans(cluster)) == 1

    cluster.budget(0, app="web")
    carry_out(cluster, onto=nodes[-1])
    cluster.bind(next(iter(cluster.state.pods_on[nodes[-1]])), nodes[-2])
    assert plans(cluster, minutes(4)) == []

    cluster.budget(2, app="web")
    assert cluster.removed() == nodes[:2]


def test_a_move_whose_room_is_taken_before_it_drains_gives_way_at_once():
    cluster, nodes = services(3)
    cluster.wait(minutes(4.9))
    cluster.now += seconds(10)
    cluster.confirm()
    while not cluster.state.verdicts.moves.running:
        cluster.append(*cluster.decide().events)
    cluster.pods(shape(1), on=nodes[1])

    assert cluster.removed() == []
    assert [move.end.setback for move in cluster.state.verdicts.moves.past] == [
        MoveFailure.NODE_KEPT
    ]
    assert leaving(cluster) == {}


def test_two_moves_never_wait_for_machines_of_one_group():
    cluster, _ = oversized(ON | {"max-moving": "2"})
    [other] = cluster.group("dearer", 1, cpu=8, tags=ON | {"price": "0.4"})
    cluster.pods(
        shape(5, app="large"),
        1,
        on=other,
    )
    cluster.change("groups", "dearer", tags=ON | {"price": "0.4", "move-only-ready-pods": "true"})

    assert [plan.buys for plan in plans(cluster)] == [{"cheap": 1}]
    assert len(cluster.state.verdicts.moves.prospects) == 1


def minutes_until_a_move(cluster):
    return next((n for n in range(5, 300, 5) if plans(cluster, minutes(5))), None)


def test_a_move_waits_longer_the_more_it_evicts_and_the_less_it_saves():
    def wait(pods, price):
        cluster = aged(check_cold=False)
        [node] = cluster.group("dear", 1, cpu=8, tags=WEIGHED | {"price": "1"})
        cluster.group("cheap", cpu=6, tags={"price": price})
        cluster.pods(shape(5 / pods), pods, on=node)
        return minutes_until_a_move(cluster)

    assert wait(2, "0.5") < wait(2, "0.8") < wait(10, "0.8")
    assert wait(100, "0.8") is None


@pytest.mark.parametrize(("age", "moves"), [(minutes(0), True), (minutes(3000), False)])
def test_a_job_that_may_be_evicted_is_spared_once_it_has_much_work_to_lose(age, moves):
    cluster = aged(check_cold=False)
    [node] = cluster.group("dear", 1, cpu=8, tags=WEIGHED | {"price": "1"})
    cluster.group("cheap", cpu=6, tags={"price": "0.2"})
    [job] = cluster.pods(shape(5, controller="Job", safe_to_evict="true"), on=node)
    cluster.change("pods", job, created=cluster.now - age)

    assert bool(minutes_until_a_move(cluster)) == moves


@pytest.mark.parametrize(("controller", "moves"), [("StatefulSet", 1), ("Job", 0)])
def test_no_move_counts_on_a_node_that_its_jobs_will_leave_empty(controller, moves):
    cluster, _ = services(1)
    cluster.pods(shape(1, app="other", controller=controller), on=cluster.node("roomy"))

    assert len(plans(cluster)) == moves


def test_a_pass_reaches_a_node_that_does_not_look_promising(monkeypatch):
    monkeypatch.setattr(search, "NODES_A_SEARCH", 2)
    cluster = aged()
    *stuck, last = cluster.group("a", 7, tags=ON | {"move-only-ready-pods": "true"})
    for node in stuck:
        cluster.pods(shape(2.5), on=node)
    cluster.pods(shape(1), 3, on=last)

    found = [node for each in of_kind(cluster.wait(minutes(1)), MovesSought) for node in each.found]

    assert found == [last]


def draining():
    """Scale-down drains one of two unneeded nodes of one workload."""
    cluster = aged()
    first, second, full = cluster.group("a", 3)
    for node, pods in ((first, 1), (second, 1), (full, 5)):
        cluster.pods(shape(0.5), pods, on=node)
    cluster.wait(minutes(9))
    assert leaving(cluster) == {}
    cluster.wait(minutes(1))
    [removal] = cluster.state.removals()
    assert leaving(cluster) == {second: removal.request.id}
    return cluster, removal.request, second, full


def test_the_next_node_to_go_is_tainted_until_a_minute_after_the_drain():
    cluster, _, second, full = draining()

    carry_out(cluster, onto=full)
    assert leaving(cluster) == {second: LINGERS}

    cluster.now += minutes(1)
    assert leaving(cluster) == {}


@pytest.mark.parametrize(
    "end",
    [
        lambda request: outcomes.RemovalAborted("a", request.id, outcomes.PodArrived("p")),
        lambda _: HoldPlaced("a", Hold("rollout")),
        lambda _: OutageBegan(),
    ],
)
def test_what_ends_a_drain_takes_the_soft_taints_off(end):
    cluster, request, *_ = draining()

    cluster.append(end(request))

    assert leaving(cluster) == {}


def test_a_pending_pod_gets_the_room_of_a_node_that_a_move_will_take():
    cluster, old = oversized()
    plans(cluster)
    [move] = cluster.state.verdicts.moves.running
    assert leaving(cluster) == {old: move}
    cluster.change("nodes", old, taints=(Taint(LEAVING, move, "PreferNoSchedule"),))
    cluster.change("groups", "cheap", max_size=1)

    cluster.pods(shape(3), 3)

    assert cluster.floors() == {"dear": 1, "cheap": 0}
