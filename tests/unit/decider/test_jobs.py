"""An eviction counts against a Job's backoffLimit, so none is made only to save money."""

import pytest

from events.reasons import PodBlocks, PodRule
from tests.unit.builders import Cluster, minutes, shape
from tests.unit.decider.move_builders import AT_ONCE
from tests.unit.roller.paper import Rolled

JOB = {"controller": "Job"}
PODS = pytest.mark.parametrize(
    ("pod", "stays"),
    [
        ({}, False),
        (JOB, True),
        (JOB | {"priority": -100}, True),
        (JOB | {"safe_to_evict": "true"}, False),
    ],
)


@PODS
def test_scale_down_leaves_a_job_to_finish(pod, stays):
    cluster = Cluster()
    [node] = cluster.group(nodes=1, tags={"job-wait": "5m"})
    cluster.node("roomy")
    [name] = cluster.pods(shape(**pod), on=node)

    cluster.wait(minutes(11))

    assert cluster.removed() == ([] if stays else [node])
    if stays:
        assert cluster.state.verdicts.kept[node] == PodBlocks(name, PodRule.UNFINISHED_JOB)
        cluster.drop("pods", name)
        cluster.wait(minutes(11))
        assert cluster.removed() == [node]


@PODS
@pytest.mark.parametrize("method", ["consolidate", "move-back"])
def test_no_move_begins_for_a_node_that_runs_a_job(method, pod, stays):
    cluster = Cluster(check_cold=False)
    [node] = cluster.group("on-demand", nodes=1, price=0.4, tags={method: "true", **AT_ONCE})
    cluster.group("spot", price=0.14)
    cluster.pods(shape(cpu=1.25, app="busy"), 2, on=node)
    cluster.pods(shape(cpu=0.5, **pod), 2, on=node)

    cluster.wait(minutes(25))

    assert bool(cluster.state.verdicts.moves.running) != stays


def test_a_roll_does_replace_a_node_that_runs_a_job():
    cluster = Rolled(nodes=1, pod=shape(cpu=3, **JOB))
    cluster.set_template("v2")

    assert cluster.run().gone == cluster.old
