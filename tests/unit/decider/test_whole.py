import pytest

from events.reasons import Closed, Closure, Rejection
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.decider.demand import Demand
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.whole import WholePlan, plan_whole
from tests.unit.builders import Cluster, shape
from tests.unit.decider.test_gangs import gang

WORKER = shape(cpu=3, app="worker")


def planned(paper, workers, **limits):
    cluster = ClusterState(paper.state, Clock(paper.now))
    pods = {cluster.snapshot.classes.pod_class(WORKER.name, WORKER): workers}
    return plan_whole(cluster, Demand(cluster), ExpansionOptionCache(), pods, **limits)


def test_a_whole_plan_uses_free_nodes_then_upcoming_ones_and_buys_the_rest():
    cluster = Cluster()
    [node] = cluster.group(nodes=1, count=2)

    assert planned(cluster, 4) == WholePlan({"a": 2}, (node,), upcoming=1)


def test_pods_that_cannot_all_fit_get_nothing():
    cluster = Cluster()
    cluster.group(max_size=3)

    at_maximum = Rejection(Closed(Closure.AT_MAXIMUM), ("a",))
    assert planned(cluster, 4) == WholePlan({}, missing=1, rejections=(at_maximum,))


@pytest.mark.parametrize(
    ("groups", "added", "missing"),
    [(None, {"a": 3, "b": 1}, 0), (["b"], {"b": 4}, 0), (["a"], {}, 1), ((), {}, 4)],
)
def test_only_the_named_groups_grow(groups, added, missing):
    cluster = Cluster(group_price=("a=1", "b=2"))
    cluster.group("a", max_size=3)
    cluster.group("b")

    plan = planned(cluster, 4, groups=groups)

    assert (plan.added, plan.missing) == (added, missing)


def test_pending_pods_get_the_free_room_first():
    cluster = Cluster()
    cluster.group(nodes=1)
    cluster.pods(shape(cpu=2))

    assert planned(cluster, 1) == WholePlan({"a": 1})


def test_a_pending_gang_gets_the_free_room_first():
    cluster = Cluster()
    cluster.group(nodes=2)
    gang(cluster, pods=2)

    assert planned(cluster, 1) == WholePlan({"a": 1})
