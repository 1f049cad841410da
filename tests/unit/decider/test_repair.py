"""Nodes that are about to be interrupted, and nodes that stay unready."""

import pytest
from msgspec.structs import replace

from events.cluster import DO_NOT_DISRUPT, PodPhase
from events.intents import FLOOR, NOBODY, FloorRaised, Hold, HoldPlaced
from events.orders import OutageBegan
from events.reasons import Broken, Interrupted, Need, Needed, NodesInterrupted
from services.cluster.readiness import NOTICES, WARNINGS
from tests.unit.builders import minutes, of_kind, seconds, shape
from tests.unit.decider.move_builders import crowded, deliver, taint

WATCHFUL = {"replace-interrupted": "true"}
REPAIRING = {"repair": "true"}


def requests(cluster):
    cluster.settle()
    return [(r.request.node, r.request.payer, r.request.reason) for r in cluster.state.removals()]


@pytest.mark.parametrize(
    "warn",
    [
        lambda cluster, node: taint(cluster, node, NOTICES[0]),
        lambda cluster, node: taint(cluster, node, WARNINGS[0]),
        lambda cluster, node: cluster.change("nodes", node, notice="Terminating"),
        lambda cluster, node: cluster.change("machines", node, notice="marked-for-termination"),
    ],
)
def test_a_notice_buys_room_at_once_and_the_drain_follows_the_new_node(warn):
    cluster, [node] = crowded([3], tags=WATCHFUL)
    cluster.settle()
    warn(cluster, node)

    [raised] = of_kind(cluster.settle(), FloorRaised)
    assert raised.reasons[0] == NodesInterrupted((node,))
    assert requests(cluster) == []

    deliver(cluster, "a")
    [(removed, payer, reason)] = requests(cluster)
    assert (removed, payer, reason.urgent) == (node, FLOOR, False)


@pytest.mark.parametrize(("notice", "drains"), [(NOTICES[0], True), (WARNINGS[0], False)])
def test_only_a_firm_notice_evicts_pods_that_have_nowhere_to_go(notice, drains):
    cluster, [node] = crowded([3], tags=WATCHFUL)
    taint(cluster, node, notice)
    cluster.wait(seconds(59))
    assert requests(cluster) == []

    cluster.wait(seconds(1))
    assert requests(cluster) == [(node, FLOOR, Interrupted(notice, urgent=True))] * drains


def test_a_burst_that_is_gathering_holds_up_no_rescue():
    cluster, [node] = crowded([], tags=WATCHFUL)
    cluster.group("small", cpu=8)
    cluster.group("large", cpu=16)
    cluster.pods(shape(8))
    cluster.settle()
    cluster.pods(shape(8), 10)
    taint(cluster, node, NOTICES[0])

    assert of_kind(cluster.settle(), FloorRaised) == []
    assert cluster.removed() == [node]


def test_an_interrupted_node_of_a_group_at_its_minimum_is_replaced_in_place():
    cluster, [node] = crowded([], tags=WATCHFUL)
    cluster.change("groups", "a", min_size=1)
    taint(cluster, node, NOTICES[0])

    assert requests(cluster) == [(node, NOBODY, Interrupted(NOTICES[0]))]


def test_a_pod_that_may_not_move_gets_a_node_ready_but_no_eviction():
    cluster, [node] = crowded([], tags=WATCHFUL)
    cluster.pods(shape(3, safe_to_evict="false"), on=node)
    taint(cluster, node, NOTICES[0])
    cluster.wait(minutes(2))

    assert (cluster.floors(), requests(cluster)) == ({"a": 2}, [])


@pytest.mark.parametrize(("tags", "events"), [({}, ()), (WATCHFUL, (OutageBegan(),))])
def test_a_notice_does_nothing_unless_asked_for_or_in_an_outage(tags, events):
    cluster, [node] = crowded([3], tags=tags)
    cluster.append(*events)
    taint(cluster, node, NOTICES[0])
    cluster.wait(minutes(2))

    assert (cluster.floors(), requests(cluster)) == ({"a": 1}, [])


def test_a_notice_that_is_lifted_is_forgotten():
    cluster, [node] = crowded([3], tags=WATCHFUL)
    taint(cluster, node, WARNINGS[1])
    cluster.settle()
    assert cluster.state.verdicts.kept[node] == Needed(Need.INTERRUPTED, WARNINGS[1])

    cluster.change("nodes", node, taints=())
    cluster.settle()
    assert cluster.state.verdicts.notices == {}


def failing(down, of=5, tags=REPAIRING):
    cluster, nodes = crowded(*[[3]] * of, tags=tags)
    cluster.wait(minutes(20))
    for node in nodes[:down]:
        cluster.change("nodes", node, ready=False)
    return cluster, nodes


def test_a_node_that_stays_unready_is_replaced_though_its_pods_fit_nowhere():
    cluster, nodes = failing(1)
    since = cluster.now
    cluster.wait(minutes(9.9))
    assert requests(cluster) == []

    cluster.wait(minutes(0.1))
    assert requests(cluster) == [(nodes[0], NOBODY, Broken(since))]
    assert cluster.floors() == {"a": 5}


def test_pods_that_never_finish_terminating_keep_no_dead_node():
    cluster, nodes = failing(1)
    cluster.drop("pods", *cluster.state.pods_on[nodes[0]])
    cluster.pods(shape(3, safe_to_evict="false"), on=nodes[0], phase=PodPhase.TERMINATING)
    cluster.wait(minutes(10))

    assert [request[:2] for request in requests(cluster)] == [(nodes[0], FLOOR)]


def test_repair_stops_while_too_many_are_unready_and_then_resumes():
    cluster, nodes = failing(2)
    cluster.wait(minutes(30))
    assert requests(cluster) == []
    assert cluster.state.verdicts.kept[nodes[0]] == Needed(Need.REPAIR_HALTED)

    cluster.change("nodes", nodes[1], ready=True)
    assert cluster.removed() == [nodes[0]]


def test_nodes_bought_for_a_lost_zones_pods_do_not_let_its_repair_begin():
    cluster, nodes = failing(3, of=9)
    cluster.wait(minutes(5))
    for node in nodes[:3]:
        cluster.drop("pods", *cluster.state.pods_on[node])
    pods = cluster.pods(shape(3), 3)
    cluster.wait(minutes(1))
    for pod in pods:
        cluster.bind(pod, deliver(cluster, "a"))
    cluster.wait(minutes(30))

    assert (cluster.floors(), requests(cluster)) == ({"a": 12}, [])


@pytest.mark.parametrize("outdated", [True, False])
def test_a_working_node_is_not_dead_the_moment_that_its_group_declares_gpus(outdated):
    cluster, [node, with_plugin] = failing(0, of=2)
    template = cluster.state.groups["a"].template
    with_gpu = replace(template, allocatable=template.allocatable | {"nvidia.com/gpu": 1})
    cluster.change("groups", "a", template=with_gpu)
    cluster.change("nodes", with_plugin, allocatable=with_gpu.allocatable)
    cluster.change("machines", node, outdated=outdated)
    cluster.wait(minutes(9))
    assert requests(cluster) == []

    cluster.wait(minutes(2))
    assert cluster.removed() == ([] if outdated else [node])


def test_repair_shrinks_no_group_while_scale_down_is_off():
    cluster, [node] = crowded([], tags=REPAIRING, scale_down_enabled=False)
    cluster.wait(minutes(20))
    cluster.change("nodes", node, ready=False)
    cluster.wait(minutes(10))

    assert [request[:2] for request in requests(cluster)] == [(node, NOBODY)]


def test_repairs_share_the_one_budget_of_drains():
    cluster, nodes = failing(2, of=10)
    cluster.wait(minutes(11))

    assert cluster.removed() == [nodes[0]]


@pytest.mark.parametrize(
    "keep",
    [
        lambda cluster, _: cluster.change("groups", "a", tags={}),
        lambda cluster, _: cluster.append(HoldPlaced("a", Hold("rollout"))),
        lambda cluster, node: cluster.change("nodes", node, annotations={DO_NOT_DISRUPT: "true"}),
        lambda cluster, node: cluster.pods(shape(0.1, safe_to_evict="false"), on=node),
    ],
)
def test_what_keeps_a_node_from_repair(keep):
    cluster, nodes = failing(1)
    keep(cluster, nodes[0])
    cluster.wait(minutes(15))

    assert requests(cluster) == []
