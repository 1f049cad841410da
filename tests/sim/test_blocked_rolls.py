"""PodDisruptionBudgets hold a roll up for longer than an idle node is kept."""

from contextlib import contextmanager
from datetime import timedelta

from events.intents import FloorRaised
from services.sandbox.aws.model import ZONES
from tests.sim.aws.rolls import OWN
from tests.sim.aws.shop import open_shop
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.kube.budgets import BUDGETS, publish_budgets
from tests.sim.test_aws_rolls import ONE_BY_ONE

SETTINGS = {
    "scale_down_unneeded_time": timedelta(seconds=20),
    "scale_down_delay_after_add": timedelta(0),
    "max_pod_eviction_time": timedelta(seconds=10),
    "unremovable_node_recheck_timeout": timedelta(minutes=3),
}


@contextmanager
def blocked_roll(**light):
    """Two full nodes and a light one, whose pods fit on those two. Theirs do not fit on it."""
    tags = ONE_BY_ONE | {"tidemark.dev/canary-time": "0s"}
    how = {"layout": EMBEDDED, "pace": LEISURELY, "settings": SETTINGS, "zones": ZONES[:1]}
    with open_shop(OWN, pods=3, max_unavailable=0, tags=tags, **how) as shop:
        demand = shop.sim.demand
        shop.scale(2)
        demand.add("light", 0, cpu="700m", **light)
        shop.wait(3)
        used = {pod["spec"]["nodeName"] for pod in shop.storage["pods"].values()}
        [node] = shop.storage["nodes"].keys() - used
        for _ in range(2):
            demand.bind_new_pod("light", node, after_s=0)
        shop.cloud.release(shop.group)
        shop.wait(300)
        yield shop


def let_the_full_nodes_go(shop):
    shop.storage.patch(BUDGETS, "default/shop", {"spec": {"maxUnavailable": 1}})
    publish_budgets(shop.storage)
    shop.until(lambda: shop.outdated == 1, patience_s=500)
    assert shop.undrained() == []


def test_the_surge_stays_if_the_only_node_that_could_do_without_it_is_pinned():
    with blocked_roll(pinned=True) as shop:
        ended, raised = len(shop.cloud.scaling.terminations), len(shop.events(FloorRaised))
        assert (ended, raised) == (0, 0), "the surge was removed or bought again"
        let_the_full_nodes_go(shop)


def test_a_surge_that_demand_can_spare_goes_and_returns_once_a_full_node_may_be_drained():
    with blocked_roll(max_unavailable=0) as shop:
        assert len(shop.cloud.scaling.terminations) == 1
        assert (shop.intent.floor, shop.intent.claimed, shop.events(FloorRaised)) == (2, 1, [])
        let_the_full_nodes_go(shop)
