"""Consolidation, and the way back to a preferred group. Every decision is also made cold."""

import pytest

from events import outcomes
from events.cluster import DO_NOT_DISRUPT, SCALE_DOWN_DISABLED, Priorities
from events.entries import Basis
from events.groups import LaunchFailure
from events.intents import FLOOR, ClaimEnded, FloorRaised, Hold, HoldPlaced, LogRewound
from events.moves import MoveFailure, MovesSought
from events.orders import OutageBegan
from events.reasons import Moved, Need, Needed, NoRoom
from services.decider.moves import search
from services.policies.replacement import MOVES, REPAIRS
from tests.unit.builders import HOST, minutes, near, of_kind, resources, seconds, selector, shape
from tests.unit.decider.move_builders import (
    ON,
    aged,
    carry_out,
    crowded,
    deliver,
    oversized,
    plans,
    sizes,
)

FITS = ([1, 1, 0.5], [2.5], [2.5], [3])
"""All are above the scale-down threshold, and only the first one's pods fit on the others."""


def ending(cluster):
    cluster.settle()
    assert not cluster.state.verdicts.moves.running
    return cluster.state.verdicts.moves.past[-1].end


def test_a_busy_node_goes_once_its_pods_have_fitted_elsewhere_for_a_while():
    cluster, nodes = crowded(*FITS)

    assert plans(cluster, minutes(4.9)) == []

    [plan] = plans(cluster, minutes(0.2))
    assert (plan.nodes, plan.buys, plan.evictions) == ({nodes[0]: "a"}, {}, 3)
    [removal] = cluster.state.removals()
    assert (removal.request.payer, type(removal.request.reason)) == (FLOOR, Moved)


def test_a_saving_that_lapses_must_hold_again_from_the_start():
    cluster, nodes = crowded(*FITS)
    cluster.wait(minutes(2))
    surge = [pod for node in nodes[1:] for pod in cluster.pods(shape(1), on=node)]
    cluster.wait(minutes(1))
    cluster.drop("pods", *surge)

    assert plans(cluster, minutes(8)) == []
    assert plans(cluster, minutes(2))


def test_room_that_appears_while_a_search_is_being_logged_gets_a_search_of_its_own():
    cluster, nodes = crowded(*FITS)
    surge = [pod for node in nodes[1:] for pod in cluster.pods(shape(1), on=node)]
    cluster.wait(minutes(6))
    cluster.now += minutes(6)
    cluster.pods(shape(0.01), on=nodes[0])
    cluster.confirm()
    basis, events = Basis(cluster.state.position, cluster.now, 0), cluster.decide().events
    assert of_kind(events, MovesSought)

    cluster.drop("pods", *surge)
    cluster.append(*events, basis=basis)

    assert plans(cluster, minutes(11))


def test_a_shape_that_expires_begins_no_search():
    cluster, _ = crowded([3.5], [3.5])
    [pod] = cluster.pods(unused := shape(0.01, app="gone"))
    cluster.drop("pods", pod)
    cluster.wait(minutes(11))

    cluster.drop("shapes", unused.name)

    assert not of_kind(cluster.wait(minutes(11)), MovesSought)


def test_of_two_equal_savings_the_one_that_evicts_least_is_taken():
    cluster, nodes = crowded([0.3] * 8, [1.2, 1.2], [2.6], [2.6], [2.6])

    assert [list(plan.nodes) for plan in plans(cluster)] == [[nodes[1]]]


def test_pods_that_fit_only_if_they_are_packed_are_not_moved():
    """Each job would take the emptier node, and leave the large one no room."""
    for controller, moves in [("ReplicaSet", 1), ("Job", 0)]:
        cluster = aged()
        [node] = cluster.group("a", 1, tags=ON)
        for cpu in (2, 0.5, 0.5):
            cluster.pods(shape(cpu, controller=controller), on=node)
        cluster.pods(shape(2), on=cluster.node("roomy"))
        cluster.pods(shape(3), on=cluster.node("tight"))

        assert len(plans(cluster)) == moves


def hold(cluster, _node):
    cluster.append(HoldPlaced("a", Hold("rollout")))


def tagged(**tags):
    written = {key.replace("_", "-"): text for key, text in tags.items()}
    return lambda cluster, _: cluster.change("groups", "a", tags=ON | written)


def annotated(key):
    return lambda cluster, node: cluster.change("nodes", node, annotations={key: "true"})


@pytest.mark.parametrize(
    "keep",
    [
        hold,
        tagged(consolidate="false"),
        tagged(paused="true"),
        tagged(min_saving="lots"),
        tagged(maintenance_windows="02:00-04:00"),
        tagged(maintenance_windows="at night"),
        tagged(headroom="2 x cpu=1"),
        tagged(schedules="4 from 0 0 * * * for 23h"),
        annotated(DO_NOT_DISRUPT),
        annotated(SCALE_DOWN_DISABLED),
        lambda cluster, _: cluster.change("groups", "a", min_size=4),
        lambda cluster, _: cluster.budget(0, app="web"),
        lambda cluster, _: cluster.append(OutageBegan()),
        lambda cluster, node: cluster.pods(shape(0.1, safe_to_evict="false"), on=node),
        lambda cluster, node: cluster.pods(shape(0.1, local_storage=True), on=node),
    ],
)
def test_what_keeps_a_node_from_a_move(keep):
    cluster, nodes = crowded(*FITS, check_cold=False)
    keep(cluster, nodes[0])

    assert plans(cluster) == []


def test_a_new_node_is_left_alone_for_the_delay_after_a_scale_up():
    cluster, _ = crowded(*FITS, scale_down_delay_after_add=minutes(10))

    assert plans(cluster, minutes(14)) == []
    assert plans(cluster, minutes(2))


def test_a_move_waits_for_its_window():
    cluster, _ = crowded(*FITS, tags=ON | {"maintenance-windows": "12:30-14:00"})

    assert plans(cluster, minutes(34)) == []
    assert plans(cluster, minutes(2))


def test_a_replacement_claims_first_and_drains_only_when_the_new_node_is_ready():
    cluster, old = oversized()

    [plan] = plans(cluster)
    assert (plan.buys, plan.hourly_saving) == ({"cheap": 1}, 0.1)
    assert sizes(cluster) == {"dear": (1, 0), "cheap": (0, 1)}
    assert cluster.removed() == []
    assert cluster.state.verdicts.kept[old] == Needed(Need.MOVING)

    new = deliver(cluster, "cheap")
    assert cluster.removed() == [old]
    assert cluster.state.verdicts.kept[new] == Needed(Need.RECEIVES_PODS)

    carry_out(cluster, onto=new)
    assert ending(cluster).setback is None
    assert sizes(cluster) == {"dear": (0, 0), "cheap": (1, 0)}


@pytest.mark.parametrize(
    ("tags", "settings"), [({"min-saving": "40%"}, {}), ({}, {"max_nodes_total": 1})]
)
def test_no_replacement_below_the_threshold_or_past_a_limit(tags, settings):
    assert plans(oversized(ON | tags, **settings)[0]) == []


def test_several_nodes_give_way_to_one():
    cluster, nodes = crowded([2.5], [2.5], tags=ON | {"price": "0.2"})
    cluster.group("large", cpu=6, tags={"price": "0.3"})

    [plan] = plans(cluster)
    assert (set(plan.nodes), plan.buys) == (set(nodes), {"large": 1})

    new = deliver(cluster, "large")
    for _ in nodes:
        assert len(cluster.removed()) >= 1
        carry_out(cluster, onto=new)
    assert ending(cluster).setback is None


def test_one_node_gives_way_to_a_mix_of_groups():
    cluster = aged()
    [node] = cluster.group("dear", 1, cpu=8, memory=32, tags=ON | {"price": "1"})
    cluster.group("compute", cpu=6, memory=4, tags={"price": "0.3"})
    cluster.group("memory", cpu=1, memory=30, tags={"price": "0.3"})
    cluster.pods(shape(5, 1), on=node)
    cluster.pods(shape(1, 28), on=node)

    assert [plan.buys for plan in plans(cluster)] == [{"compute": 1, "memory": 1}]


def test_pods_that_keep_apart_are_not_brought_together():
    cluster, nodes = crowded([], [], tags=ON | {"price": "0.2"})
    cluster.group("large", cpu=6, tags={"price": "0.3"})
    for node in nodes:
        cluster.pods(shape(2.5, anti_affinity=near(HOST, app="web")), on=node)

    assert plans(cluster) == []


def test_nothing_is_bought_for_pods_that_a_budget_would_never_let_leave_together():
    cluster, node = oversized()
    cluster.pods(shape(0.1, app="pair", affinity=near(HOST, app="pair")), 2, on=node)
    cluster.budget(1, app="pair")

    assert plans(cluster) == []


def test_a_move_is_not_undone_until_it_has_cooled_down():
    cluster, _ = oversized(check_cold=False)
    plans(cluster)
    new = deliver(cluster, "cheap")
    cluster.settle()
    carry_out(cluster, onto=new)
    cluster.change("groups", "dear", tags={"price": "0.01"})

    assert plans(cluster, minutes(30)) == []
    assert [plan.buys for plan in plans(cluster, minutes(11))] == [{"dear": 1}]


def test_a_move_that_has_to_be_made_again_and_again_waits_twice_as_long_each_time():
    cluster, _ = oversized(check_cold=False)
    plans(cluster)
    waits = []
    for _ in range(3):
        new = deliver(cluster, "cheap")
        cluster.settle()
        carry_out(cluster, onto=new)
        cluster.settle()
        grow_back(cluster, "dear", emptying=new)
        waits.append(next(n for n in range(10, 200, 10) if plans(cluster, minutes(10))))

    assert waits == [40, 70, 130]


@pytest.mark.parametrize(("headroom", "moves"), [({}, 1), ({"headroom": "5 x cpu=1"}, 0)])
def test_no_move_takes_from_a_group_that_would_grow_back_for_its_headroom(headroom, moves):
    cluster = aged()
    tags = {"price": "0.3", **ON, **headroom}
    for node in cluster.group("dear", 2, cpu=2, max_size=2, tags=tags):
        cluster.pods(shape(1.5), on=node)
    cluster.group("cheap", tags={"price": "0.1"})

    assert len(plans(cluster)) == moves


def test_moves_whose_first_drain_would_be_refused_leave_the_way_to_others():
    """The larger pod, if packed, takes the only room that the smaller may use."""
    cluster = aged(check_cold=False)
    for pool in map(str, range(3)):
        old, full = cluster.group(f"a{pool}", 2, tags=ON | {"price": "1"}, labels={"pool": pool})
        [roomy] = cluster.group(f"b{pool}", 1, min_size=1, labels={"pool": pool})
        for cpu, node in [(1.5, old), (1.5, roomy)]:
            cluster.pods(shape(cpu, node_selector=selector(pool=pool)), on=node)
        for cpu, node in [(0.7, old), (2.5, full)]:
            cluster.pods(shape(cpu, node_selector=selector(group=f"a{pool}")), on=node)
    [dear] = cluster.group("dear", 1, cpu=8, tags=ON | {"price": "0.3"}, labels={"pool": "z"})
    cluster.group("cheap", cpu=6, tags={"price": "0.2"}, labels={"pool": "z"})
    cluster.pods(shape(1, node_selector=selector(pool="z")), 5, on=dear)

    assert [plan.nodes for plan in plans(cluster)] == [{dear: "dear"}]


def grow_back(cluster, group, emptying):
    floor = cluster.state.intents[group].floor
    cluster.append(FloorRaised(group, floor, floor + 1, ()))
    node = deliver(cluster, group)
    cluster.change("nodes", emptying, cordoned=True, annotations={SCALE_DOWN_DISABLED: "true"})
    for pod in list(cluster.state.pods_on[emptying]):
        cluster.bind(pod, node)


def test_scale_down_leaves_a_moves_new_node_until_the_move_is_over():
    cluster, _ = oversized(scale_down_unneeded_time=seconds(5))
    plans(cluster)
    new = deliver(cluster, "cheap")
    cluster.node("roomy", allocatable=resources(64, pods=110))

    cluster.wait(seconds(20))

    assert cluster.state.verdicts.kept[new] == Needed(Need.RECEIVES_PODS)
    assert new not in cluster.removed()


def test_demand_that_takes_the_new_node_keeps_the_old():
    cluster, old = oversized()
    plans(cluster)
    cluster.pods(shape(4), on=deliver(cluster, "cheap"))
    cluster.wait(minutes(6))

    end = ending(cluster)
    assert (end.setback, end.subject, type(end.keeper)) == (MoveFailure.NODE_KEPT, old, NoRoom)
    assert sizes(cluster) == {"dear": (1, 0), "cheap": (1, 0)}
    assert cluster.removed() == []


def test_a_node_that_was_bought_for_pods_does_not_start_a_moves_drain():
    cluster, old = oversized()
    plans(cluster)
    [pod] = cluster.pods(shape(2, node_selector=selector(group="cheap")), 1)
    cluster.append(FloorRaised("cheap", 0, 1, ()))
    cluster.bind(pod, deliver(cluster, "cheap"))
    cluster.settle()
    assert [move.readied_at for move in cluster.state.verdicts.moves.running.values()] == [None]

    deliver(cluster, "cheap")

    assert cluster.removed() == [old]


def test_a_claim_that_stays_unfilled_is_given_back():
    cluster, _ = oversized()
    plans(cluster)
    cluster.resize("cheap")
    cluster.wait(minutes(16))

    assert ending(cluster).setback is MoveFailure.NO_CAPACITY
    assert sizes(cluster) == {"dear": (1, 0), "cheap": (0, 0)}


def test_a_hold_or_a_rewind_ends_a_move_that_waits():
    cluster, _ = oversized()
    plans(cluster)
    cluster.append(HoldPlaced("dear", Hold("rollout")))
    assert ending(cluster).setback is MoveFailure.NOT_ALLOWED
    assert sizes(cluster)["cheap"] == (0, 0)

    cluster, _ = oversized()
    plans(cluster)
    cluster.append(LogRewound(1))
    assert not cluster.state.verdicts.moves.running


def test_an_aborted_removal_ends_its_move_and_each_doubles_the_wait_for_the_next():
    cluster, _ = crowded(*FITS)
    plans(cluster)
    for cooldown in (30, 60):
        [removal] = cluster.state.removals()
        cluster.append(outcomes.RemovalAborted("a", removal.request.id, outcomes.PodArrived("p")))

        assert ending(cluster).setback is MoveFailure.REMOVAL_ABORTED
        assert plans(cluster, minutes(cooldown)) == []
        assert plans(cluster, minutes(11))


def test_a_claim_on_a_group_with_outdated_machines_is_no_demand():
    cluster, _ = oversized()
    cluster.change("groups", "cheap", tags={"price": "0.2"}, count=1)
    cluster.append(outcomes.ForeignWriteSeen("cheap", "w", 0, 1, "", cluster.now))
    cluster.append(ClaimEnded("cheap", "w"))
    cluster.pods(shape(6), on=cluster.join(cluster.machine("cheap", outdated=True)))

    assert plans(cluster)
    assert sizes(cluster)["cheap"] == (1, 1)


def ranked_groups(tags):
    cluster = aged(expander="priority")
    cluster.put("priorities", Priorities("tiers", (("spot",), ("fallback",))))
    cluster.group("spot")
    [node] = cluster.group("fallback", 1, tags=tags)
    cluster.pods(shape(3, safe_to_evict="true"), on=node)
    return cluster, node


def test_a_preferred_group_is_probed_after_each_back_off_until_the_load_can_move_back():
    cluster, old = ranked_groups({"move-back": "true"})
    assert [(plan.buys, plan.preferred) for plan in plans(cluster)] == [({"spot": 1}, True)]

    cluster.change("groups", "spot", failure=LaunchFailure("1", "no capacity"))
    assert ending(cluster).setback is MoveFailure.NO_CAPACITY
    assert sizes(cluster)["spot"] == (0, 0)
    assert plans(cluster, minutes(5)) == []

    assert plans(cluster, minutes(10))
    deliver(cluster, "spot")
    assert cluster.removed() == [old]


def test_no_saving_moves_load_to_a_group_of_lower_priority():
    cluster, _ = ranked_groups(ON)
    cluster.group("unranked", tags={"price": "0.001"})

    assert plans(cluster) == []


def test_without_priorities_the_preferred_group_is_the_cheaper_for_its_size():
    cluster, _ = crowded([3], tags={"move-back": "true", "move-only-ready-pods": "true"})
    cluster.group("smaller", cpu=3, memory=1)
    assert plans(cluster) == []

    cluster.group("spot", tags={"price": "0.05"})
    assert [plan.buys for plan in plans(cluster, minutes(11))] == [{"spot": 1}]


def test_growth_comes_between_the_slices_of_a_pass_and_a_calm_cluster_falls_silent(monkeypatch):
    monkeypatch.setattr(search, "STEPS_A_SLICE", 2)
    monkeypatch.setattr(search, "NODES_A_SEARCH", 2)
    cluster, _ = crowded(*[[2, 2]] * 6)
    while not of_kind(events := cluster.decide().events, MovesSought):
        cluster.append(*events)
    cluster.append(*events)
    assert events[0].queue

    pods = cluster.pods(shape(4))
    assert [type(event).__name__ for event in cluster.decide().events] == ["FloorRaised"]

    cluster.drop("pods", *pods)
    cluster.wait(minutes(30))
    assert cluster.wait(minutes(30) + seconds(1)) == []


@pytest.mark.parametrize(
    ("schema", "key", "text"),
    [
        (MOVES, "min-saving", "15"),
        (MOVES, "min-saving", "0%"),
        (MOVES, "move-after", "0s"),
        (MOVES, "move-cooldown", "25h"),
        (MOVES, "max-moving", "0%"),
        (MOVES, "eviction-weight", "nan"),
        (REPAIRS, "repair-max-unready", "120%"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(schema, key, text):
    with pytest.raises(ValueError, match=f"^{key}: '{text}'"):
        schema.parse({key: text})
