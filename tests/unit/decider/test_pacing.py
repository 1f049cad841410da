"""Which removals wait for one another, and what short pods do to a node's timer."""

import pytest

from events import outcomes
from events.intents import RemovalRequested
from events.reasons import PodBlocks, PodRule
from tests.unit.builders import Cluster, minutes, of_kind, shape

TASK = shape(cpu=0.1, controller="Workflow")


def with_apps(*apps, **settings):
    cluster = Cluster(check_cold=False, **settings)
    cluster.node("roomy")
    nodes = cluster.group(nodes=len(apps), max_size=20)
    for node, app in zip(nodes, apps, strict=True):
        cluster.pods(shape(cpu=0.1, app=app), on=node)
    return cluster, nodes


@pytest.mark.parametrize(
    ("settings", "drained"),
    [
        ({}, [0, 2]),
        ({"max_drain_parallelism": 2}, [0, 1, 2]),
        ({"drain_parallelism_per_workload": False}, [0]),
    ],
)
def test_a_drain_waits_only_for_those_of_its_own_workloads(settings, drained):
    cluster, nodes = with_apps("web", "web", "api", **settings)

    cluster.wait(minutes(11))

    assert cluster.removed() == [nodes[each] for each in drained]


def test_one_groups_drains_leave_half_of_the_slots_to_other_groups():
    cluster, nodes = with_apps(*"abcdefghijkl")
    [other] = cluster.group("b", nodes=1)
    cluster.pods(shape(cpu=0.2, app="other"), on=other)

    cluster.wait(minutes(11))

    assert cluster.removed() == [*nodes[:5], other]


def test_a_failed_removal_backs_off_its_own_node_and_no_other():
    cluster, nodes = with_apps("web", "web", scale_down_delay_after_failure=minutes(30))
    [request] = of_kind(cluster.wait(minutes(10)), RemovalRequested)
    cluster.append(outcomes.RemovalAborted("a", request.id, outcomes.DrainTimedOut("default/p")))

    assert [each.node for each in of_kind(cluster.settle(), RemovalRequested)] == [nodes[1]]
    cluster.wait(minutes(29))
    assert nodes[0] in cluster.state.verdicts.kept
    cluster.wait(minutes(1))
    assert nodes[0] in cluster.state.verdicts.unneeded_since


def test_a_stream_of_short_pods_does_not_restart_the_timer():
    cluster, [node] = with_apps("web")
    [last] = cluster.pods(TASK, on=node)
    cluster.wait(minutes(1))
    assert cluster.state.verdicts.kept[node] == PodBlocks(last, PodRule.CUSTOM_CONTROLLER)

    for _ in range(10):
        assert cluster.removed() == []
        cluster.drop("pods", last)
        [last] = cluster.pods(TASK, on=node)
        cluster.wait(minutes(1))

    assert cluster.removed() == [node]


@pytest.mark.parametrize(
    ("pod", "after"), [(TASK, minutes(2)), (shape(cpu=0.1, safe_to_evict="false"), minutes(0))]
)
def test_a_newcomer_keeps_an_unneeded_node_once_it_cannot_be_expected_to_end(pod, after):
    cluster, [node] = with_apps("web")
    cluster.wait(minutes(5))
    [name] = cluster.pods(pod, on=node)
    cluster.settle()
    assert (node in cluster.state.verdicts.unneeded_since) == bool(after)

    cluster.wait(after)

    assert cluster.state.verdicts.kept[node].pod == name
