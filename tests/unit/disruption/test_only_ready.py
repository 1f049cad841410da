"""Which pods are their workload's only ready one."""

import pytest

from events.cluster import PodHealth, PodPhase
from events.reasons import PodBlocks, PodRule
from services.cluster.state import ClusterState, ClusterStateCache
from services.common.clock import Clock
from services.disruption.objections import node_objection
from services.disruption.rules import Method
from tests.unit.builders import HOST, Cluster, near, shape


def objection(cluster, node, method=Method.CONSOLIDATION, cache=None):
    state = cluster.state
    seen = ClusterState(state, Clock(cluster.now), cache)
    return node_objection(seen, state.machines[node], method)


def revision(name):
    return shape(labels={"app": "web", "pod-template-hash": name})


@pytest.mark.parametrize(
    ("other", "fields", "is_cover"),
    [
        (revision("a"), {}, True),
        (revision("b"), {}, True),
        (revision("a"), {"health": PodHealth.UNREADY}, False),
        (revision("a"), {"phase": PodPhase.TERMINATING}, False),
        (revision("a"), {"phase": PodPhase.NOMINATED}, False),
        (shape(app="db"), {}, False),
        (shape(namespace="other"), {}, False),
    ],
)
def test_a_move_needs_another_ready_replica(other, fields, is_cover):
    cluster = Cluster()
    here, there = cluster.group(nodes=2)
    [pod] = cluster.pods(revision("a"), on=here)
    cluster.pods(other, on=there, **fields)

    assert objection(cluster, here) == (
        None if is_cover else PodBlocks(pod, PodRule.ONLY_READY_POD)
    )
    assert objection(cluster, here, Method.SCALE_DOWN) is None


@pytest.mark.parametrize(
    ("pod_shape", "fields", "tags"),
    [
        (shape(safe_to_evict="true"), {}, {}),
        (shape(priority=-100), {}, {}),
        (shape(), {"health": PodHealth.UNREADY}, {}),
        (shape(), {}, {"move-only-ready-pods": "true"}),
    ],
)
def test_some_single_pods_may_move(pod_shape, fields, tags):
    cluster = Cluster()
    [node] = cluster.group(nodes=1, tags=tags)
    cluster.pods(pod_shape, on=node, **fields)

    assert objection(cluster, node) is None


@pytest.mark.parametrize(
    ("pod_shape", "fields", "can_take_turns"),
    [
        (shape(), {}, True),
        (shape(affinity=near(HOST, app="web")), {}, False),
        (shape(), {"volume_claims": ("default/data",)}, False),
    ],
)
def test_replicas_on_one_node_move_only_if_they_can_run_apart(pod_shape, fields, can_take_turns):
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.pods(pod_shape, 2, on=node, **fields)

    assert (objection(cluster, node) is None) == can_take_turns


def test_the_cached_counts_follow_pods_and_nodes():
    cluster, cache = Cluster(), ClusterStateCache()
    here, there = cluster.group(nodes=2)
    cluster.pods(on=here)
    [other] = cluster.pods(on=there)
    assert not objection(cluster, here, cache=cache)

    cluster.change("nodes", there, ready=False)
    assert objection(cluster, here, cache=cache)
    cluster.change("nodes", there, ready=True)
    assert not objection(cluster, here, cache=cache)
    cluster.drop("pods", other)
    assert objection(cluster, here, cache=cache)
