import pytest
from msgspec.structs import replace

from events.groups import LaunchFailure, MachinePhase, Veto, VetoKind
from events.intents import (
    FLOOR,
    NOBODY,
    Claim,
    ClaimKind,
    ClaimTaken,
    FloorLowered,
    FloorRaised,
    RemovalRequested,
)
from events.observations import Problem
from events.reasons import Closed, Closure, Filter, MachinesArrived, Mismatch, NodeLost, TimedOut
from events.shapes import Taint
from events.verdicts import GroupBackedOff, ShapeRefused
from tests.unit.builders import Cluster, minutes, of_kind, resources, seconds, selector, shape


def grown_with_a_fallback(**fields):
    cluster = Cluster()
    cluster.group("a", price=1, **fields)
    cluster.group("b", price=2)
    cluster.pods()
    assert cluster.floors() == {"a": 1, "b": 0}
    return cluster


@pytest.mark.parametrize(
    "fail",
    [
        lambda cluster: cluster.resize(refusal="quota"),
        lambda cluster: cluster.change("groups", "a", failure=LaunchFailure("1", "no capacity")),
        lambda cluster: cluster.wait(minutes(15)),
    ],
)
def test_a_failure_moves_demand_and_withdraws_what_never_came(fail):
    cluster = grown_with_a_fallback()
    fail(cluster)

    assert cluster.floors() == {"a": 0, "b": 1}


def test_what_a_lowered_maximum_keeps_from_being_sent_is_withdrawn_with_no_back_off():
    cluster = grown_with_a_fallback()
    cluster.change("groups", "a", max_size=0)

    said = cluster.settle()

    assert of_kind(said, FloorLowered) == [FloorLowered("a", 1, 0, Closed(Closure.AT_MAXIMUM))]
    assert (cluster.floors(), of_kind(said, GroupBackedOff)) == ({"a": 0, "b": 1}, [])


def test_a_lowered_maximum_withdraws_nothing_that_was_sent():
    cluster = grown_with_a_fallback()
    cluster.resize()
    cluster.change("groups", "a", max_size=0)

    assert cluster.floors() == {"a": 1, "b": 0}


def test_nor_does_it_give_what_was_sent_to_a_claim_that_was_not():
    cluster = grown_with_a_fallback()
    cluster.resize()
    cluster.append(ClaimTaken("a", Claim("tool", ClaimKind.TOOL, 1, "tool", "")))
    cluster.change("groups", "a", max_size=1)

    assert of_kind(cluster.settle(), FloorLowered) == []


def test_a_failure_from_before_first_sight_backs_nothing_off():
    grown_with_a_fallback(failure=LaunchFailure("old", "no capacity"))


def test_a_failed_machine_is_removed_by_name_and_its_demand_moves():
    cluster = grown_with_a_fallback()
    machine = cluster.machine(phase=MachinePhase.FAILED)

    [request] = of_kind(cluster.settle(), RemovalRequested)
    assert (request.machine, request.node, request.payer) == (machine, "", FLOOR)
    assert cluster.floors()["b"] == 1


def test_at_the_minimum_a_failed_machine_is_replaced_only_after_the_back_off():
    cluster = Cluster()
    cluster.group(min_size=1, count=1)
    cluster.machine(phase=MachinePhase.FAILED)

    assert of_kind(cluster.wait(minutes(4)), RemovalRequested) == []
    assert [each.payer for each in of_kind(cluster.wait(minutes(1)), RemovalRequested)] == [NOBODY]


def test_the_back_off_doubles_up_to_its_cap():
    cluster = Cluster(check_cold=False)
    cluster.group()
    cluster.pods()

    lengths = [each.length for each in of_kind(cluster.wait(minutes(145)), GroupBackedOff)]
    assert lengths == [minutes(each) for each in (5, 10, 20, 30, 30)]


def test_nothing_times_out_on_a_stale_view():
    cluster = grown_with_a_fallback()
    cluster.machine()
    cluster.now += minutes(60)

    assert cluster.settle() == []


def test_a_stalled_group_runs_no_timer_and_its_demand_goes_elsewhere():
    cluster = grown_with_a_fallback()
    cluster.change("groups", "a", stalled="paused")
    assert cluster.floors() == {"a": 1, "b": 1}
    cluster.join(cluster.machine("b"))
    cluster.drop("pods", *cluster.state.pods)
    said = cluster.wait(minutes(60))
    cluster.change("groups", "a", stalled="")

    assert of_kind(said + cluster.wait(minutes(14)), GroupBackedOff) == []


def test_nothing_is_withdrawn_under_a_veto():
    cluster = grown_with_a_fallback(vetoes=(Veto(VetoKind.ROLLOUT),))
    cluster.resize(refusal="quota")

    assert cluster.floors() == {"a": 1, "b": 1}


def test_a_withdrawal_that_the_actuator_undid_is_not_asked_for_again():
    cluster = grown_with_a_fallback()
    cluster.wait(minutes(15))
    cluster.append(FloorRaised("a", 0, 1, (MachinesArrived(),)))

    assert of_kind(cluster.wait(minutes(4)), FloorLowered) == []


def test_an_old_machine_whose_node_vanishes_gets_the_whole_wait_before_it_goes():
    cluster = Cluster(scale_down_enabled=False)
    [node] = cluster.group(nodes=1)
    cluster.wait(minutes(20))
    cluster.drop("nodes", node)

    assert cluster.wait(minutes(14)) == []
    assert [each.reason for each in cluster.wait(minutes(1))] == [NodeLost()]


def test_a_node_that_is_being_deleted_is_no_missing_machine():
    cluster = Cluster(scale_down_enabled=False)
    [node] = cluster.group(nodes=1)
    cluster.wait(minutes(20))
    cluster.change("nodes", node, deleting=True)

    assert of_kind(cluster.settle(), (GroupBackedOff, FloorLowered)) == []


@pytest.mark.parametrize("instance", ["", "aws:///zone/i-1"])
@pytest.mark.parametrize("found_after", [minutes(0), minutes(60)])
def test_a_machine_that_never_joined_stays_while_a_busy_node_could_be_its_own(
    found_after, instance
):
    cluster = Cluster()
    pods = cluster.pods(on=cluster.node("with-no-provider-id"))
    cluster.wait(found_after)
    cluster.group(count=1)
    cluster.machine(provider_id=instance)
    assert of_kind(cluster.wait(minutes(16)), RemovalRequested) == []

    cluster.drop("pods", *pods)
    assert [each.reason for each in of_kind(cluster.settle(), RemovalRequested)] == [TimedOut()]


@pytest.mark.parametrize("phase", [MachinePhase.COMING, MachinePhase.FAILED])
@pytest.mark.parametrize(
    ("node_is_older_by", "matched", "goes"),
    [
        (minutes(-2), False, False),
        (minutes(4), False, False),
        (None, False, False),
        (minutes(6), False, True),
        (minutes(-2), True, True),
    ],
)
def test_a_machine_with_no_provider_id_stays_while_a_later_unmatched_node_is_busy(
    phase, node_is_older_by, matched, goes
):
    cluster = Cluster()
    cluster.group(count=1)
    cluster.pods(on=cluster.node("ip-1", provider_id="aws:///z/i-1", matched=matched))
    cluster.machine(phase=phase, created=node_is_older_by and cluster.now + node_is_older_by)

    assert bool(of_kind(cluster.wait(minutes(16)), RemovalRequested)) is goes


@pytest.mark.parametrize("phase", [MachinePhase.COMING, MachinePhase.FAILED])
@pytest.mark.parametrize(
    ("instance", "nodes_id", "waits"),
    [
        ("", "aws:///z/i-1", True),
        ("aws:///z/i-1", "", True),
        ("aws:///z/i-1", "aws:///z/i-2", False),
    ],
)
def test_deleting_a_node_that_could_be_a_machines_own_begins_its_wait_again(
    phase, instance, nodes_id, waits
):
    cluster = Cluster()
    cluster.group(count=1)
    cluster.pods(on=cluster.node("ip-1", provider_id=nodes_id))
    cluster.machine(phase=phase, provider_id=instance)
    cluster.wait(minutes(10))
    cluster.drop("nodes", "ip-1")
    cluster.wait(minutes(14))
    assert bool(cluster.state.removals()) is not waits

    cluster.wait(minutes(2))
    assert len(cluster.state.removals()) == 1


@pytest.mark.parametrize("was_ever_read", [True, False])
@pytest.mark.parametrize(
    ("phase", "instance", "named"),
    [
        (MachinePhase.RUNNING, "aws:///z/i-1", "ip-1"),
        (MachinePhase.RUNNING, "aws:///z/i-1", ""),
        (MachinePhase.COMING, "aws:///z/i-1", ""),
        (MachinePhase.COMING, "", ""),
    ],
)
def test_the_wait_for_a_lost_node_is_not_used_up_while_it_cannot_be_read(
    phase, instance, named, was_ever_read
):
    cluster = Cluster()
    cluster.group(nodes=1, count=2, min_size=1)
    cluster.machine(phase=phase, provider_id=instance, node=named)
    cluster.put("problems", Problem("nodes:ip-1", "a bad quantity"))
    if was_ever_read:
        cluster.drop("nodes", cluster.node("ip-1", provider_id="aws:///z/i-1"))
    cluster.wait(minutes(20))
    cluster.drop("problems", "nodes:ip-1")

    assert of_kind(cluster.wait(minutes(14)), RemovalRequested) == []
    reasons = [each.reason for each in of_kind(cluster.wait(minutes(2)), RemovalRequested)]
    had_joined = instance and was_ever_read
    may_be_a_namesake = named and not was_ever_read
    assert reasons == ([] if may_be_a_namesake else [NodeLost() if had_joined else TimedOut()])


def test_an_expendable_pod_keeps_a_machine_as_it_would_stop_the_actuator():
    cluster = Cluster()
    cluster.group(count=1)
    cluster.pods(shape(priority=-100), on=cluster.node("with-no-provider-id"))
    cluster.machine()

    assert of_kind(cluster.wait(minutes(16)), RemovalRequested) == []


def test_a_machine_that_is_listed_long_after_a_busy_node_may_still_be_its_own():
    cluster = Cluster()
    cluster.group(count=1)
    cluster.pods(on=cluster.node("with-no-provider-id"))
    cluster.wait(minutes(6))
    cluster.machine(provider_id="aws:///zone/i-1")

    assert of_kind(cluster.wait(minutes(16)), RemovalRequested) == []


def test_a_dead_machine_does_not_claim_a_later_node_of_the_same_name():
    cluster = Cluster()
    cluster.group(count=1)
    cluster.machine(phase=MachinePhase.GOING, node="ip-1", provider_id="aws:///z/i-old")
    cluster.machine(phase=MachinePhase.RUNNING, node="ip-1", provider_id="aws:///z/i-new")
    cluster.pods(shape(3), on=cluster.node("ip-1", provider_id="aws:///z/i-new"))

    assert cluster.floors() == {"a": 1}


def test_a_cluster_with_most_nodes_unready_neither_grows_nor_shrinks():
    cluster = Cluster()
    for node in cluster.group(nodes=6)[:4]:
        cluster.change("nodes", node, ready=False)
    cluster.group("b")
    cluster.pods(shape(node_selector=selector(group="b")))

    assert of_kind(cluster.wait(minutes(25)), (FloorRaised, RemovalRequested)) == []


def remembering(**node):
    """A group at zero that once had such a node."""
    cluster = Cluster()
    cluster.group()
    name = cluster.join(cluster.machine(), **node)
    cluster.change("nodes", name, taints=(*node.get("taints", ()), Taint("by-hand")))
    cluster.wait(seconds(30))
    cluster.drop("machines", name)
    cluster.drop("nodes", name)
    return cluster


def test_a_real_node_corrects_the_declaration_even_after_it_has_gone():
    cluster = remembering(allocatable=resources(3.9, 15, pods=110))
    cluster.pods(count=12)

    assert cluster.floors() == {"a": 4}


def test_a_changed_declaration_outranks_memory():
    cluster = remembering(allocatable=resources(2, 15, pods=110))
    cluster.change(
        "groups", "a", template=replace(cluster.state.groups["a"].template, revision="2")
    )
    cluster.pods(count=12)

    assert cluster.floors() == {"a": 3}


def test_a_taint_that_nodes_are_born_with_is_remembered():
    cluster = remembering(taints=(Taint("dedicated"),))
    cluster.pods()

    assert cluster.floors() == {"a": 0}


def refused_for_a_missing_label():
    cluster = Cluster()
    cluster.group(labels={"disk": "ssd"})
    cluster.pods(shape(node_selector=selector(disk="ssd")))
    cluster.settle()
    cluster.join(cluster.machine(), labels={"group": "a"})
    return cluster, cluster.wait(minutes(4))


def test_a_shape_stops_buying_where_its_new_node_was_not_as_declared():
    cluster, said = refused_for_a_missing_label()

    assert [each.mismatch for each in of_kind(said, ShapeRefused)] == [
        Mismatch(Filter.SELECTOR, "disk")
    ]
    assert cluster.floors() == {"a": 1}


def test_a_refused_shape_tries_one_node_again_after_a_doubling_wait():
    cluster, _ = refused_for_a_missing_label()
    assert len(of_kind(cluster.wait(minutes(2)), FloorRaised)) == 1
    cluster.join(cluster.machine(), labels={"group": "a"})

    assert [each.length for each in of_kind(cluster.settle(), ShapeRefused)] == [minutes(10)]


def test_a_new_template_forgives_a_refusal():
    cluster, _ = refused_for_a_missing_label()
    cluster.change(
        "groups", "a", template=replace(cluster.state.groups["a"].template, revision="2")
    )

    assert cluster.floors() == {"a": 2}


def test_a_shape_stops_buying_when_the_scheduler_shuns_its_node_for_no_known_reason():
    cluster = Cluster()
    cluster.group()
    cluster.pods(shape(4))
    cluster.settle()
    node = cluster.join(cluster.machine())
    assert [each.node for each in of_kind(cluster.wait(minutes(1)), ShapeRefused)] == [node]

    cluster.pods(on=node)
    assert cluster.floors() == {"a": 1}
