"""Nodes that are not machines: virtual kubelets, Fargate and the like."""

import msgspec
import pytest

from events.intents import FLOOR, RemovalRequested
from events.reasons import NoRoom, Unneeded
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.history.savings.items import items_of
from services.kube.nodes import WireNode, node_fact
from tests.unit.builders import Cluster, minutes, of_kind, resources, selector, shape
from tests.unit.cli.scraping import Scraped

VIRTUAL = {"virtual": True, "allocatable": resources(10**6, 10**6, pods=5000)}


@pytest.mark.parametrize(
    ("labels", "taint", "is_virtual"),
    [
        ({"type": "virtual-kubelet"}, "other", True),
        ({"eks.amazonaws.com/compute-type": "fargate"}, "other", True),
        ({"liqo.io/type": "virtual-node"}, "other", True),
        ({}, "virtual-kubelet.io/provider", True),
        ({"eks.amazonaws.com/compute-type": "auto"}, "other", False),
        ({"type": "kwok"}, "kwok.x-k8s.io/node", False),
    ],
)
def test_which_nodes_are_virtual(labels, taint, is_virtual):
    wire = {"metadata": {"labels": labels}, "spec": {"taints": [{"key": taint}]}}

    assert node_fact(msgspec.convert(wire, WireNode)).virtual is is_virtual


@pytest.mark.parametrize(
    "limit", [{"cores_total": "0:8"}, {"memory_total": "0:32"}, {"max_nodes_total": 2}]
)
def test_a_virtual_node_uses_up_no_limit(limit):
    cluster = Cluster(**limit)
    cluster.group()
    cluster.node("virtual", **VIRTUAL)
    cluster.pods(shape(4, node_selector=selector(group="a")), 3)

    assert cluster.floors() == {"a": 2}


def test_a_virtual_node_meets_no_minimum():
    cluster = Cluster(cores_total="4:100")
    cluster.group(nodes=2)
    cluster.node("virtual", **VIRTUAL)

    assert len(of_kind(cluster.wait(minutes(11)), RemovalRequested)) == 1


@pytest.mark.parametrize(("machines_are_up", "floor"), [(True, 1), (False, 0)])
def test_only_machines_decide_whether_the_cluster_is_healthy(machines_are_up, floor):
    cluster = Cluster()
    cluster.group()
    for number in range(20):
        cluster.node(f"virtual-{number}", ready=not machines_are_up, **VIRTUAL)
    for number in range(4):
        cluster.node(f"real-{number}", ready=machines_are_up)
    cluster.wait(minutes(20))
    cluster.pods(shape(node_selector=selector(group="a")))

    assert cluster.floors() == {"a": floor}


def test_a_virtual_node_is_room_for_a_pending_pod_but_not_for_a_drain():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.node("virtual", **VIRTUAL)
    [running] = cluster.pods(shape(1), on=node)
    cluster.pods(shape(4, app="pending"))

    assert cluster.drain_objection(node) == NoRoom(running)
    assert of_kind(cluster.wait(minutes(20)), RemovalRequested) == []
    assert cluster.floors() == {"a": 1}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_virtual_node_does_not_keep_a_machine_that_never_joined(is_deleted):
    cluster = Cluster()
    cluster.group(count=1)
    cluster.pods(on=cluster.node("virtual", **VIRTUAL))
    machine = cluster.machine()
    cluster.wait(minutes(14))
    if is_deleted:
        cluster.drop("pods", *cluster.state.pods)
        cluster.drop("nodes", "virtual")

    assert [each.machine for each in of_kind(cluster.wait(minutes(2)), RemovalRequested)] == [
        machine
    ]


def test_a_drain_under_way_takes_real_room_from_the_next():
    cluster = Cluster()
    cluster.node("virtual", **VIRTUAL)
    going, kept, _ = cluster.group(nodes=3)
    cluster.pods(shape(3), on=going)
    [pod] = cluster.pods(shape(3), on=kept)
    cluster.request_removal(going, FLOOR, Unneeded(750))

    assert cluster.drain_objection(kept) == NoRoom(pod)


def test_a_virtual_node_is_in_no_metric_and_on_no_bill():
    cluster = Cluster()
    cluster.group(nodes=1)
    cluster.node("virtual", **VIRTUAL)

    assert Scraped(cluster)["tidemark_allocatable_cores"] == {"": 4}
    assert Scraped(cluster)["cluster_autoscaler_nodes_count"]["ready"] == 1
    assert len(list(items_of(ClusterState(cluster.state, Clock(cluster.now))))) == 1
