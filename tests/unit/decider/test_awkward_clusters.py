"""Clusters in which a plain reading of the rules would buy without end, never, or drain badly."""

import pytest

from events.cluster import AttachLimits, Volume, VolumeClaim
from events.groups import MachinePhase
from events.reasons import BudgetBlocks, Filter, PodBlocks, PodRule
from events.shapes import Requirement, Taint, Unmodelled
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

    assert cluster.floors() == {"a": 2}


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


def test_a_node_that_was_seen_to_join_gets_its_time_whatever_the_clusters_clock_says():
    cluster = Cluster()
    [full] = cluster.group("a", 1)
    cluster.pods(shape(3), on=full)
    cluster.pods(shape(3))
    cluster.settle()
    cluster.resize("a")

    cluster.join(cluster.machine("a"), ready=False, created=cluster.now - minutes(60))
    cluster.wait(minutes(5))

    assert (cluster.state.intents["a"].floor, cluster.state.verdicts.unneeded_since) == (2, {})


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

    assert (type(keeper), keeper.rule) == (PodBlocks, PodRule.UNMODELLED)


@pytest.mark.parametrize(("rule", "nodes"), [("affinity", 12), ("anti_affinity", 6)])
def test_a_group_that_spans_zones_buys_rounds_for_pods_that_another_ties_to_some(rule, nodes):
    cluster = Cluster()
    cluster.group(zones=("x", "y", "z"))
    cluster.pods(shape(4, app="db"), on=cluster.node("db", labels={ZONE: "z"}))
    cluster.pods(shape(3, **{rule: near(ZONE, app="db")}), 4)

    assert cluster.floors() == {"a": nodes}
    assert cluster.state.verdicts.unplaceable == {}


def test_a_group_that_spans_zones_buys_for_replicas_that_keep_to_a_zone_each():
    cluster = Cluster()
    cluster.group(zones=("x", "y", "z"))
    cluster.pods(shape(1, anti_affinity=near(ZONE, app="web")), 4)

    assert cluster.floors() == {"a": 3}


@pytest.mark.parametrize("whose", ["its own", "the other's"])
def test_an_expendable_pod_still_keeps_another_out_of_the_rest_of_its_zone(whose):
    cluster = Cluster()
    cluster.group("a", nodes=1, labels={ZONE: "x"})
    cluster.group("b", labels={ZONE: "y"})
    small = cluster.node("small", labels={ZONE: "x"}, allocatable=resources(1, 1, pods=10))
    own, others = (
        (near(ZONE, app="batch"), ()) if whose == "its own" else ((), near(ZONE, app="web"))
    )
    cluster.pods(shape(1, app="batch", priority=-100, anti_affinity=others), on=small)
    cluster.pods(shape(1.5, anti_affinity=own))

    assert cluster.floors() == {"a": 1, "b": 1}


@pytest.mark.parametrize(("allowed", "removed"), [(1, 0), (3, 1)])
def test_a_budget_is_not_counted_on_to_recover_by_expendable_pods(allowed, removed):
    cluster = Cluster()
    idle, full = cluster.group(nodes=2)
    cluster.pods(shape(4, app="big"), on=full)
    cluster.pods(shape(1, app="batch", priority=-100), 3, on=idle)
    cluster.budget(allowed, app="batch")
    cluster.wait(minutes(25))

    assert len(cluster.removed()) == removed


def test_pods_that_need_a_node_each_are_balanced_over_similar_groups_too():
    cluster = Cluster(balance_similar_node_groups=True, scale_up_batch_time=minutes(0))
    for name, price in (("a", 1), ("b", 1.02), ("c", 1.02)):
        cluster.group(name, price=price, labels={"group": "web", ZONE: name})
    cluster.pods(shape(1, anti_affinity=near(HOST, app="web")), 9)

    assert cluster.floors() == {"a": 3, "b": 3, "c": 3}


@pytest.mark.parametrize("offered", ["nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared"])
def test_nodes_that_offer_their_gpus_under_another_name_are_ready(offered):
    cluster = Cluster()
    cluster.group("gpu", count=4, extra={GPU: 1}, min_size=4, max_size=4)
    cluster.group("cpu")
    for _ in range(4):
        node = cluster.join(
            cluster.machine("gpu"), allocatable=resources(4, 16, pods=9, **{offered: 1})
        )
        cluster.pods(shape(4, extra={offered: 1}), on=node)
    cluster.wait(minutes(30))
    cluster.pods(shape(3))

    assert cluster.floors() == {"gpu": 4, "cpu": 1}


def test_a_last_node_that_lost_its_device_does_not_teach_that_the_group_has_none():
    cluster, device = Cluster(), "aws.amazon.com/neuron"
    [node] = cluster.group(nodes=1, extra={device: 1})
    cluster.change("nodes", node, allocatable={**cluster.state.nodes[node].allocatable, device: 0})
    cluster.settle()
    cluster.pods(shape(extra={device: 1}))

    assert cluster.floors() == {"a": 2}


def test_the_taint_of_an_agent_that_never_started_is_not_learned():
    cluster = Cluster()
    cluster.group(count=1)
    cluster.join(cluster.machine(), taints=(Taint("ebs.csi.aws.com/agent-not-ready"),))
    cluster.wait(minutes(5))

    assert cluster.state.verdicts.of("a").learned is None


def test_whether_a_node_can_be_drained_does_not_hang_on_the_order_of_its_pods():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.pods(shape(3, app="big"), on=cluster.node("special", labels={"disk": "fast"}))
    cluster.node("plain")
    picky = shape(1, app="picky", node_selector=selector(disk="fast"))
    names = cluster.pods(shape(1), on=node) + cluster.pods(picky, on=node)
    state = cluster.state
    pods = [(state.pods[name], state.shape_of(state.pods[name])) for name in names]

    one, other = (cluster.drain_objection(node, each) for each in (pods, pods[::-1]))
    assert one == other
