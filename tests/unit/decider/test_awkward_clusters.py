"""Clusters in which a plain reading of the rules would buy without end, never, or drain badly."""

import pytest

from events.groups import MachinePhase
from events.reasons import BudgetBlocks, Filter, PodBlocks, Rule
from events.shapes import Requirement, Unmodelled
from events.storage import AttachLimits, Volume, VolumeClaim
from events.verdicts import GroupBackedOff, ShapeRefused
from tests.unit.builders import (
    HOST,
    ZONE,
    Cluster,
    minutes,
    near,
    of_kind,
    resources,
    seconds,
    selector,
    shape,
)

DISK_ZONE = "topology.ebs.csi.aws.com/zone"
GPU = "nvidia.com/gpu"


def deliver(cluster, rounds=5, **node):
    """Whatever is asked for comes at once, as `node` says. Returns the refusals."""
    said = []
    for _ in range(rounds):
        said += cluster.settle()
        if cluster.state.intents["a"].desired > cluster.state.intents["a"].count:
            cluster.resize()
            cluster.join(cluster.machine(), **node)
        said += cluster.wait(seconds(35))
    return of_kind(said, ShapeRefused)


def pod_with_disk(cluster, name="data", terms=None, **fields):
    cluster.put("volumes", Volume(name, "csi", terms))
    cluster.put("volume_claims", VolumeClaim(f"default/{name}", name))
    cluster.pods(
        shape(cpu=0.1, has_volume_claims=True), volume_claims=(f"default/{name}",), **fields
    )


def test_a_drivers_own_zone_label_is_as_uncertain_as_the_zone():
    cluster = Cluster()
    cluster.group(zones=("x", "y"), labels={ZONE: "x", DISK_ZONE: "x"})
    pod_with_disk(cluster, terms=((Requirement(DISK_ZONE, "In", ("x",)),),))

    assert cluster.floors() == {"a": 0}


def test_a_node_that_cannot_reach_the_volume_that_it_was_bought_for_stops_the_buying():
    cluster = Cluster()
    cluster.group(labels={"rack": "1"})
    pod_with_disk(cluster, terms=(selector(rack="1"),))

    [refusal] = deliver(cluster, labels={})

    assert (refusal.mismatch.filter, cluster.floors()) == (Filter.VOLUME, {"a": 1})


def test_a_node_that_neighbours_keep_the_pod_out_of_stops_the_buying():
    cluster, loner = Cluster(), shape(anti_affinity=near("rack", app="web"))
    cluster.group(count=2)
    for rack in "12":
        cluster.pods(loner, on=cluster.join(cluster.machine(), labels={"rack": rack}))
    cluster.wait(minutes(1))
    cluster.pods(loner)

    [refusal] = deliver(cluster, labels={"rack": "1"})

    assert (refusal.mismatch.filter, cluster.floors()) == (Filter.NEIGHBOURS, {"a": 3})


def test_a_displaced_pod_that_new_nodes_do_not_suit_stops_the_buying():
    cluster = Cluster()
    [node] = cluster.group(nodes=1, labels={"disk": "ssd"})
    cluster.pods(shape(node_selector=selector(disk="ssd")), on=node)
    cluster.wait(minutes(1))
    cluster.change("machines", node, phase=MachinePhase.GOING)
    cluster.join(cluster.machine(), labels={})

    assert deliver(cluster, labels={})
    assert cluster.floors() == {"a": 2}


def test_one_node_that_lost_a_gpu_does_not_shrink_the_next():
    cluster = Cluster()
    nodes = cluster.group(nodes=2, extra={GPU: 8})
    cluster.change("nodes", nodes[0], allocatable=resources(4, 16, pods=110, **{GPU: 7}))
    cluster.pods(shape(extra={GPU: 1}), on=nodes[1])
    cluster.pods(shape(extra={GPU: 8}))

    assert cluster.floors() == {"a": 3}


def test_a_device_plugin_that_restarts_does_not_back_its_group_off():
    cluster = Cluster(scale_down_enabled=False)
    [node] = cluster.group(nodes=1, extra={GPU: 8})
    cluster.wait(minutes(20))
    cluster.change("nodes", node, allocatable=resources(4, 16, pods=110))

    assert of_kind(cluster.settle(), GroupBackedOff) == []


def test_demand_does_not_wait_for_ever_on_a_paused_groups_machine():
    cluster = Cluster()
    cluster.group("a", count=1, stalled="paused")
    cluster.machine("a")
    cluster.group("b")
    cluster.pods()
    assert cluster.floors()["b"] == 0

    cluster.wait(minutes(16))
    assert cluster.floors()["b"] == 1


@pytest.mark.parametrize(("preempts", "floor"), [(True, 1), (False, 2)])
def test_expendable_pods_leave_no_room_for_a_pod_that_preempts_none(preempts, floor):
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.pods(shape(cpu=4, app="filler", priority=-20), on=node)
    cluster.pods(shape(preempts=preempts))

    assert cluster.floors() == {"a": floor}


def test_new_nodes_have_the_attach_limit_of_their_group():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.put("attach_limits", AttachLimits(node, {"csi": 2}))
    for number in range(10):
        pod_with_disk(cluster, f"data-{number}")

    assert cluster.floors() == {"a": 5}


def test_a_groups_minimum_yields_to_the_clusters_limit():
    cluster = Cluster(max_nodes_total=3)
    cluster.group(min_size=10)

    assert cluster.floors() == {"a": 3}


def kept(pod_shape, count=1, allowed=None):
    cluster = Cluster()
    node, other = cluster.group(nodes=2)
    cluster.pods(shape(cpu=2.5, app="big"), on=other)
    cluster.pods(pod_shape, count, on=node)
    if allowed:
        cluster.budget(allowed, app="web")
    cluster.wait(minutes(1))
    return cluster.state.verdicts.kept.get(node)


def test_pods_that_need_each_other_are_not_evicted_in_turns():
    pair = shape(cpu=0.1, affinity=near(HOST, app="web"))

    assert isinstance(kept(pair, 2, allowed=1), BudgetBlocks)
    assert kept(pair, 2, allowed=2) is None


def test_an_unmodelled_pod_keeps_its_node_even_if_it_is_expendable():
    keeper = kept(shape(priority=-20, unmodelled=(Unmodelled.DEVICE_CLAIM,)))

    assert (type(keeper), keeper.rule) == (PodBlocks, Rule.UNMODELLED)
