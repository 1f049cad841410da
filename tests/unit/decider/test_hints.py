"""Which pods the decider names for each new node, and when it takes that back."""

from collections import Counter

import msgspec
import pytest

from events.cluster import PodPhase
from events.hints import HintsEnded, NodesPlanned, NominationRightChecked
from events.shapes import Taint
from services.decider.hints import plans
from services.decider.hints.pods import TO_BIND
from services.kube.client import decode
from services.kube.pods import WirePod, pod_fact
from tests.unit.builders import Cluster, of_kind, seconds, selector, shape

ONE, THREE = shape(1, app="one"), shape(3, app="three")
STARTING = (Taint("node.kubernetes.io/not-ready", effect="NoSchedule"),)


def grown(*pods, allowed=True, **settings):
    """A group of 4-core nodes that has just been grown for these pods."""
    cluster = Cluster(**settings)
    cluster.append(NominationRightChecked(allowed))
    cluster.group("a")
    for pod_shape, count in pods or ((ONE, 2), (THREE, 2)):
        cluster.pods(pod_shape, count)
    cluster.settle()
    cluster.resize()
    return cluster


def register(cluster):
    node = cluster.join(cluster.machine(), ready=False, taints=STARTING)
    cluster.settle()
    return node


def open_up(cluster, node):
    cluster.change("nodes", node, ready=True, taints=())
    cluster.settle()


def hinted(cluster, node):
    cluster.settle()
    return cluster.state.hints.nodes[node].pods


def cores(cluster, node):
    state = cluster.state
    shapes = (state.shape_of(state.pods[pod]) for pod in hinted(cluster, node))
    return sorted(each.requests["cpu"] / 1000 for each in shapes)


def test_each_node_gets_its_planned_pods_as_it_registers():
    cluster = grown()
    first, second = register(cluster), register(cluster)

    assert cores(cluster, first) == cores(cluster, second) == [1, 3]
    assert not set(hinted(cluster, first)) & set(hinted(cluster, second))
    assert (cluster.floors()["a"], cluster.state.hints.planned) == (2, {})


@pytest.mark.parametrize(
    ("pods", "options"),
    [
        ([(THREE, 3)], {}),
        ([(ONE, 5), (shape(1, app="other"), 5)], {}),
        ([(ONE, 1), (THREE, 1)], {}),
        ([], {"allowed": False}),
        ([], {"scheduler_hints": False}),
        ([], {"shadow": True}),
    ],
    ids=["one shape", "one size", "one node", "no permission", "switched off", "shadow"],
)
def test_no_plan_is_kept_where_a_hint_could_change_nothing(pods, options):
    cluster = grown(*pods, **options)
    assert cluster.floors()["a"] > 0
    assert not cluster.state.hints.is_active


def test_workloads_that_each_have_their_own_group_need_no_hints():
    cluster = Cluster()
    cluster.append(NominationRightChecked(True))
    for name, cpu in (("a", 1), ("b", 3)):
        cluster.group(name)
        cluster.pods(shape(cpu, app=name, node_selector=selector(group=name)), 6)

    assert not of_kind(cluster.settle(), NodesPlanned)
    assert cluster.floors() == {"a": 2, "b": 6}


def test_hints_end_when_too_many_pods_wait(monkeypatch):
    cluster = grown()
    register(cluster)
    monkeypatch.setattr(plans, "MOST_HINTED", 4)

    cluster.pods(ONE)

    assert of_kind(cluster.settle(), HintsEnded)
    assert not cluster.state.hints.is_active


def test_a_pod_that_finds_room_elsewhere_is_replaced_by_its_like():
    cluster = grown()
    node = register(cluster)
    gone = hinted(cluster, node)[0]

    cluster.bind(gone, cluster.node("elsewhere", allocatable={"cpu": 0}))

    assert gone not in hinted(cluster, node)
    assert cores(cluster, node) == [1, 3]


def test_a_pod_that_the_scheduler_nominates_itself_loses_its_hint():
    cluster = grown()
    node = register(cluster)
    taken = hinted(cluster, node)[0]

    cluster.change("pods", taken, phase=PodPhase.NOMINATED, node="gone")

    assert taken not in hinted(cluster, node)


def test_unplanned_pods_fill_a_gap_but_leave_the_room_of_daemons_that_are_yet_to_come():
    cluster = grown()
    for pod in [name for name, pod in cluster.state.pods.items() if pod.shape == THREE.name]:
        cluster.drop("pods", pod)
    cluster.pods(shape(0.5, app="half"), 6)
    cluster.daemon_set(shape(1, app="agent"))

    assert cores(cluster, register(cluster)) == [0.5] * 4 + [1]


def test_a_pod_whose_room_was_taken_is_free_for_the_next_node():
    cluster = grown()
    first = register(cluster)
    open_up(cluster, first)
    for pod in [name for name, pod in cluster.state.pods.items() if pod.shape == ONE.name]:
        cluster.bind(pod, first)
    cluster.settle()

    assert first not in cluster.state.hints.nodes
    assert cores(cluster, register(cluster)) == [3]


@pytest.mark.parametrize(
    "mishap",
    [
        lambda cluster, node: cluster.drop("nodes", node),
        lambda cluster, node: cluster.change("nodes", node, cordoned=True),
        lambda cluster, node: cluster.wait(cluster.state.settings.max_node_startup_time),
        lambda cluster, node: (open_up(cluster, node), cluster.wait(TO_BIND + seconds(1))),
    ],
    ids=["deleted", "cordoned", "never ready", "ready and unused"],
)
def test_a_hint_ends_when_its_node_fails_or_its_pods_do_not_come(mishap):
    cluster = grown()
    node = register(cluster)

    mishap(cluster, node)
    cluster.settle()

    assert node not in cluster.state.hints.nodes


def test_a_plan_is_void_once_its_machines_are_given_up():
    cluster = grown()
    cluster.wait(cluster.state.settings.max_node_provision_time + seconds(1))
    assert not cluster.state.hints.is_active


def test_with_hints_pods_are_sorted_onto_the_machines_that_suit_them():
    def bought(allowed):
        cluster = Cluster()
        cluster.append(NominationRightChecked(allowed))
        for name, memory, price in (("cpu", 16, 10), ("even", 40, 13.4), ("memory", 64, 16)):
            cluster.group(name, cpu=8, memory=memory, price=price)
        cluster.pods(shape(2, 4, app="lean"), 40)
        cluster.pods(shape(2, 16, app="fat"), 40)
        return +Counter(cluster.floors())

    assert bought(allowed=True) == {"cpu": 10, "memory": 10}
    assert bought(allowed=False) == {"even": 20}


@pytest.mark.parametrize(
    ("managers", "phase"),
    [
        (["tidemark"], PodPhase.UNSCHEDULABLE),
        (["kube-scheduler"], PodPhase.NOMINATED),
        (["tidemark", "kube-scheduler"], PodPhase.NOMINATED),
        ([], PodPhase.NOMINATED),
    ],
)
def test_only_tidemarks_own_nomination_leaves_a_pod_pending(managers, phase):
    fields = {"f:status": {"f:nominatedNodeName": {}}}
    owners = [{"manager": each, "fieldsV1": fields} for each in managers]
    bystander = {"manager": "kubelet", "fieldsV1": {"f:status": {"f:conditions": {}}}}
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"nominatedNodeName": "new", "conditions": [refused]}
    wire = {"metadata": {"managedFields": [bystander, *owners]}, "status": status}

    pod, _ = pod_fact(decode(msgspec.json.encode(wire), WirePod))

    assert (pod.phase, pod.node) == (phase, "new" if phase is PodPhase.NOMINATED else "")
