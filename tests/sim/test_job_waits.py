"""Directed runs of a node that waits for its Jobs."""

import pytest

from events.cluster import AWAITS_JOBS
from events.intents import FloorRaised
from tests.sim.checks.redaction import check_redacted
from tests.sim.faults import set_database_down
from tests.sim.kube.pods import is_serving, node_of, taints_of
from tests.sim.test_scale_down import staged


def is_closed(stage, node):
    return any(taint["key"] == AWAITS_JOBS for taint in taints_of(stage.storage["nodes"][node]))


def test_a_node_goes_under_a_stream_of_long_jobs_though_tidemark_crashes():
    with staged(1) as stage:
        [node] = stage.spare

        def start_next(number):
            if node in stage.storage["nodes"] and not taints_of(stage.storage["nodes"][node]):
                stage.start_job(f"job-{number}", node, lasts_s=200)
                stage.later(10, start_next, number + 1)

        stage.later(0, start_next, 0)
        stage.at("after", "PATCH nodes", lambda call: stage.sim.fleet.kill(call.process, down_s=2))
        stage.run(until=330)

        stage.assert_left()
        assert (stage.aborts(), stage.sim.referee.tally["evicted"]) == ([], 0)
        check_redacted(stage.sim.auditor.entries)


@pytest.mark.parametrize("has_database", [True, False])
def test_a_closed_node_opens_for_a_pod_that_needs_its_room(has_database):
    with staged(1) as stage:
        [node] = stage.spare
        stage.start_job("train", node, lasts_s=3000)
        stage.run(until=100)
        assert is_closed(stage, node)

        if not has_database:
            set_database_down(stage.sim, True)
        stage.sim.demand.add("web", 1, cpu="3")
        stage.sim.loop.run_until(103 if has_database else 300)

        [web] = (pod for key, pod in stage.storage["pods"].items() if "web" in key)
        assert (node_of(web), is_serving(web), is_closed(stage, node)) == (node, True, False)
        assert (stage.logged(FloorRaised), stage.made) == ([], [])
