"""A node that waits only for Jobs takes no new pods, and costs nothing else meanwhile."""

import pytest

from events.intents import JobWaitStarted
from events.reasons import PodBlocks, PodRule
from events.shapes import Unmodelled
from tests.unit.builders import NOON, Cluster, minutes, of_kind, selector, shape

JOB = shape(controller="Job", app="train")


def waiting(pod=JOB, tags=None, **settings):
    cluster = Cluster(**settings)
    [node] = cluster.group(nodes=1, tags=tags or {})
    cluster.node("roomy")
    [job] = cluster.pods(pod, on=node)
    cluster.wait(minutes(11))
    return cluster, node, job


def closed(cluster):
    cluster.settle()
    return list(cluster.state.intents["a"].job_waits)


@pytest.mark.parametrize("pod", [JOB, shape(safe_to_evict="on-completion")])
def test_the_node_goes_the_moment_that_its_job_ends(pod):
    cluster, node, job = waiting(pod)
    assert (closed(cluster), cluster.removed()) == ([node], [])

    cluster.drop("pods", job)

    assert (cluster.removed(), closed(cluster)) == ([node], [node])
    cluster.drop("nodes", node)
    assert closed(cluster) == []


def test_at_the_deadline_the_node_opens_and_the_job_keeps_it():
    cluster, node, job = waiting(tags={"job-wait": "30m"})
    cluster.wait(NOON + minutes(29) - cluster.now)
    assert closed(cluster) == [node]

    later = cluster.wait(minutes(30))

    assert (closed(cluster), cluster.removed(), of_kind(later, JobWaitStarted)) == ([], [], [])
    assert cluster.state.verdicts.kept[node] == PodBlocks(job, PodRule.UNFINISHED_JOB)


def test_a_pod_that_needs_the_room_opens_the_node_and_buys_none():
    cluster, _, _ = waiting()
    cluster.pods(shape(3), on="roomy")

    cluster.pods(shape(2))

    assert (closed(cluster), cluster.floors()) == ([], {"a": 1})


def test_a_wait_takes_no_slot():
    cluster, node, _ = waiting(max_scale_down_parallelism=1)
    [idle] = cluster.group("b", nodes=1)

    cluster.wait(minutes(11))

    assert (closed(cluster), cluster.removed()) == ([node], [idle])


def test_a_node_that_can_go_now_takes_the_place_of_one_that_would_wait():
    cluster = Cluster()
    with_job, other = cluster.group(nodes=2, min_size=1)
    cluster.pods(shape(0.5, controller="Job"), on=with_job)
    cluster.pods(on=other)

    cluster.wait(minutes(13))

    assert (closed(cluster), cluster.removed()) == ([], [other])


@pytest.mark.parametrize("case", [{"tags": {"job-wait": "0"}}, {"shadow": True}])
def test_no_node_is_closed(case):
    cluster, _, _ = waiting(**case)

    assert (closed(cluster), cluster.removed()) == ([], [])


GANG = (Unmodelled.POD_GROUP,)


def test_a_job_that_cannot_be_simulated_keeps_its_node_since_no_other_would_be_added():
    cluster, node, job = waiting(shape(controller="Job", unmodelled=GANG))
    assert closed(cluster) == []

    cluster.drop("pods", job)

    assert (cluster.removed(), list(cluster.state.verdicts.unneeded_since)) == ([], [node])


@pytest.mark.parametrize("odd", [{"unmodelled": GANG}, {"scale_up_delay": minutes(120)}])
@pytest.mark.parametrize(
    ("wants", "opens"),
    [({}, True), ({"cpu": 4}, False), ({"node_selector": selector(group="b")}, False)],
)
def test_a_pod_that_gets_no_new_node_opens_a_node_that_may_take_it(odd, wants, opens):
    cluster, node, _ = waiting()

    [pod] = cluster.pods(shape(**odd, **wants))
    assert closed(cluster) == ([] if opens else [node])

    cluster.drop("pods", pod)
    assert closed(cluster) == [node]
