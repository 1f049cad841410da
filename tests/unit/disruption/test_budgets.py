"""Which evictions count against a PodDisruptionBudget. The e2e tests ask the real API server."""

import pytest

from events.cluster import Budget, PodHealth
from events.reasons import BudgetBlocks, PodBlocks, PodRule
from tests.unit.builders import Cluster, minutes, selector, shape


def under_a_budget(allowed, frees_unready, nodes=2):
    cluster = Cluster(max_drain_parallelism=5)
    cluster.put("budgets", Budget("default/web", selector(app="web"), allowed, frees_unready))
    return cluster, cluster.group(nodes=nodes)


@pytest.mark.parametrize(
    ("health", "frees_unready", "blocks"),
    [
        (PodHealth.READY, True, True),
        (PodHealth.UNREADY, True, False),
        (PodHealth.UNREADY, False, True),
        (PodHealth.PENDING, False, False),
    ],
)
def test_a_spent_budget_keeps_only_the_pods_that_the_api_would_refuse(
    health, frees_unready, blocks
):
    cluster, (node, other) = under_a_budget(0, frees_unready)
    [pod] = cluster.pods(on=node, health=health)
    cluster.pods(shape(3, app="other"), on=other)

    assert cluster.drain_objection(node) == (BudgetBlocks(pod, "default/web") if blocks else None)
    cluster.wait(minutes(11))
    assert cluster.removed() == ([] if blocks else [node])


def test_an_unready_pod_leaves_the_budget_to_a_ready_one():
    cluster, (unready, ready) = under_a_budget(1, True)
    cluster.pods(shape(2, app="other"), on=cluster.node("room"))
    cluster.pods(on=unready, health=PodHealth.UNREADY)
    cluster.pods(on=ready)
    cluster.wait(minutes(11))

    assert sorted(cluster.removed()) == [unready, ready]


def test_two_budgets_keep_an_unready_pod_but_not_a_pending_one():
    cluster, (node, _) = under_a_budget(5, True)
    cluster.budget(5, app="web")
    cluster.pods(on=node, health=PodHealth.PENDING)
    assert cluster.drain_objection(node) is None

    [unready] = cluster.pods(on=node, health=PodHealth.UNREADY)
    assert cluster.drain_objection(node) == PodBlocks(unready, PodRule.TWO_BUDGETS)
