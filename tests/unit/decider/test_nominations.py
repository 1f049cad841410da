"""A nominated pod needs no node only while its nominated node can take it."""

import pytest

from events.cluster import PodPhase
from events.shapes import HostPort, Taint
from services.kube.client import decode
from services.kube.pods import WirePod, pod_fact
from tests.unit.builders import HOST, Cluster, minutes, near, shape

URGENT = shape(cpu=3, priority=100)
HTTP, APART = (HostPort(80),), near(HOST, app="web")


def nominate(cluster, node, pod_shape=URGENT, count=1):
    return cluster.pods(pod_shape, count, on=node, phase=PodPhase.NOMINATED)


@pytest.mark.parametrize(
    ("occupant", "phase", "nominee", "floor"),
    [
        (shape(cpu=4), PodPhase.TERMINATING, URGENT, 1),
        (shape(cpu=4), PodPhase.BOUND, URGENT, 1),
        (shape(cpu=4, priority=100), PodPhase.TERMINATING, URGENT, 1),
        (shape(cpu=4, priority=100), PodPhase.BOUND, URGENT, 2),
        (shape(cpu=4), PodPhase.BOUND, shape(cpu=3, priority=100, preempts=False), 2),
        (shape(host_ports=HTTP), PodPhase.BOUND, shape(priority=100, host_ports=HTTP), 1),
        (
            shape(priority=100, host_ports=HTTP),
            PodPhase.BOUND,
            shape(priority=100, host_ports=HTTP),
            2,
        ),
        (shape(priority=100), PodPhase.BOUND, shape(priority=100, app="x", anti_affinity=APART), 2),
        (shape(priority=100, app="x", anti_affinity=APART), PodPhase.BOUND, shape(priority=100), 2),
    ],
)
def test_a_nomination_stands_while_the_pods_in_its_way_leave_or_can_be_preempted(
    occupant, phase, nominee, floor
):
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.pods(occupant, on=node, phase=phase)
    nominate(cluster, node, nominee)

    assert cluster.floors() == {"a": floor}


@pytest.mark.parametrize(
    "change", [{"cordoned": True}, {"taints": (Taint("retired"),)}, {"ready": False}, None]
)
def test_a_pod_gets_one_node_once_its_nominated_node_is_closed_or_gone(change):
    cluster = Cluster()
    cluster.group()
    nominate(cluster, node := cluster.node("other"))
    assert cluster.floors() == {"a": 0}

    cluster.change("nodes", node, **change) if change else cluster.drop("nodes", node)

    assert cluster.floors() == {"a": 1}


def test_of_two_pods_nominated_for_the_same_room_one_gets_a_node():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    nominate(cluster, node, count=2)

    assert cluster.floors() == {"a": 2}


def test_a_pod_keeps_no_node_that_cannot_take_it():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    nominate(cluster, node, shape(9, controller=""))

    cluster.wait(minutes(11))

    assert cluster.removed() == [node]


def test_a_gated_pod_is_no_demand_whatever_it_is_nominated_for():
    gated = b'{"type": "PodScheduled", "reason": "SchedulingGated"}'
    wire = b'{"status": {"nominatedNodeName": "gone", "conditions": [%b]}}' % gated

    pod, _ = pod_fact(decode(wire, WirePod))

    assert (pod.phase, pod.node) == (PodPhase.GATED, "")
