"""Nodes that are too full for a new DaemonSet's pod are replaced, and only where that helps."""

import pytest

from events.rolls import RollCause
from tests.unit.builders import minutes, shape
from tests.unit.roller.paper import Rolled


def crowded(cpu=2, wait="2m", age=10):
    """Three nodes with 3 of their 4 cores taken. The first has a DaemonSet's pod pending."""
    cluster = Rolled(replace_for_daemon_sets=wait)
    cluster.run(minutes(age))
    cluster.agent = shape(cpu, controller="DaemonSet", daemon_set="default/agent")
    [cluster.pending] = cluster.pods(cluster.agent, meant_for=cluster.old[0])
    cluster._boot = lambda: [
        cluster.join(name) for name, each in list(cluster.state.machines.items()) if not each.node
    ]
    return cluster


def test_only_the_node_that_is_too_full_is_replaced_and_not_before_the_wait():
    cluster = crowded()

    assert cluster.run(minutes(1)).intent.roll is None
    assert cluster.run(minutes(1)).intent.roll.start.cause is RollCause.DAEMON_SET
    assert cluster.run().gone == cluster.old[:1]
    assert cluster.intent.roll is None


@pytest.mark.parametrize(
    "case",
    [{"wait": "0"}, {"cpu": 5}, {"cpu": 1}, {"age": 1}],
    ids=["off", "too large for any node", "not for want of room", "as old as its node"],
)
def test_no_roll_starts(case):
    cluster = crowded(**case).run()

    assert (cluster.gone, cluster.most) == ([], 3)


def test_the_roll_ends_when_the_daemon_set_is_deleted():
    cluster = crowded().run(minutes(2))
    assert cluster.intent.roll

    cluster.drop("pods", cluster.pending)

    assert (cluster.run().gone, cluster.intent.roll, cluster.intent.claims) == ([], None, {})


def test_a_fresh_node_that_cannot_run_the_pod_either_stops_the_roll_for_a_day():
    cluster = crowded()
    cluster.change("groups", "a", tags=cluster.state.groups["a"].tags | {"canary-time": "5m"})
    cluster.run(minutes(3))
    [fresh] = cluster.state.nodes.keys() - cluster.old
    cluster.pods(cluster.agent, meant_for=fresh)

    cluster.run(minutes(15))

    assert (cluster.gone, cluster.most, cluster.intent.roll) == ([], 4, None)
