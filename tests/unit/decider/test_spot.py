"""The share of on-demand cores, and groups that are often interrupted."""

import random

import pytest

from events.groups import SpotShare
from events.intents import FloorRaised
from events.reasons import OnDemandShort
from events.shapes import Taint
from events.verdicts import GroupPriced, InterruptionsCounted
from services.cluster.readiness import WARNINGS
from tests.unit.builders import Cluster, minutes, of_kind, selector, shape
from tests.unit.decider.move_builders import aged

SPOT = {"spot": "true"}


def market(percent, spot=0, on_demand=0, tags=None, **settings):
    cluster, tags = aged(min_on_demand_percentage=percent, **settings), tags or {}
    spots = cluster.group("spot", spot, price=0.1, tags=SPOT | tags)
    return cluster, spots, cluster.group("sure", on_demand, price=1, tags=tags)


def grown(cluster):
    cluster.wait(minutes(1))
    return cluster.floors()


@pytest.mark.parametrize(
    ("percent", "pods", "on_demand"), [(0, 10, 0), (30, 10, 3), (30, 1, 1), (25, 9, 3), (100, 4, 4)]
)
def test_a_scale_up_buys_the_least_on_demand_that_keeps_the_share(percent, pods, on_demand):
    cluster, *_ = market(percent)
    cluster.pods(shape(3), pods)

    raises = of_kind(cluster.wait(minutes(1)), FloorRaised)

    assert cluster.floors() == {"spot": pods - on_demand, "sure": on_demand}
    assert all((OnDemandShort() in each.reasons) == (each.group == "sure") for each in raises)


@pytest.mark.parametrize("seed", range(6))
def test_the_share_holds_with_machines_and_pods_of_any_size(seed):
    rng = random.Random(seed)
    cluster = Cluster(False, min_on_demand_percentage=(percent := rng.choice([10, 33, 50, 80])))
    cores = {name: rng.choice([4, 8, 16, 64]) for name in ("spot-a", "spot-b", "sure-a", "sure-b")}
    for name, cpu in cores.items():
        is_spot = name.startswith("spot")
        price = cpu * rng.uniform(1, 1.3) * (1 if is_spot else 3)
        cluster.group(name, cpu=cpu, price=price, spot=SpotShare() if is_spot else None)
    for _ in range(5):
        cluster.pods(shape(rng.uniform(0.3, 3.9)), rng.randint(1, 20))

    bought = {name: size * cores[name] for name, size in grown(cluster).items()}

    sure, total = bought["sure-a"] + bought["sure-b"], sum(bought.values())
    assert percent / 100 * total <= sure <= percent / 100 * total + 2 * max(cores.values())
    assert not cluster.state.verdicts.unplaceable


@pytest.mark.parametrize("bar", ["maximum", "selector"])
def test_no_pod_waits_for_the_share_and_no_empty_node_is_bought_for_it(bar):
    cluster, *_ = market(50)
    if bar == "maximum":
        cluster.change("groups", "sure", max_size=0)
    cluster.pods(shape(3, node_terms=(selector(group="spot"),) if bar == "selector" else None), 4)

    assert grown(cluster) == {"spot": 4, "sure": 0}


def test_a_mixed_groups_own_on_demand_machines_count():
    cluster = Cluster(min_on_demand_percentage=40)
    cluster.group("mixed", price=0.5, spot=SpotShare(percent=50))
    cluster.group("sure", price=1)
    cluster.pods(shape(3), 10)

    assert grown(cluster) == {"mixed": 10, "sure": 0}


def interrupted(count, tags=None):
    """Four busy machines of a group that is a little cheaper than another, some with a notice."""
    cluster = aged()
    nodes = cluster.group("shaky", 4, price=0.10, tags=SPOT | (tags or {}))
    cluster.group("steady", price=0.11, tags=SPOT)
    for node in nodes:
        cluster.pods(shape(1), 3, on=node)
    cluster.settle()
    for node in nodes[:count]:
        cluster.change("machines", node, notice="marked-for-termination")
    return cluster, nodes


@pytest.mark.parametrize(
    ("count", "tags", "chosen"),
    [(1, {}, "shaky"), (2, {}, "steady"), (4, {"interruption-penalty": "0%"}, "shaky")],
)
def test_a_group_that_is_often_interrupted_counts_as_dearer_at_its_old_price(count, tags, chosen):
    cluster, _ = interrupted(count, tags)
    cluster.pods(shape(3))

    said = cluster.wait(minutes(1))

    assert [each.group for each in of_kind(said, FloorRaised)] == [chosen]
    assert [len(each.machines) for each in of_kind(said, InterruptionsCounted)] == [count]
    assert of_kind(said, GroupPriced) == []


def test_interruptions_are_forgotten_after_a_day():
    cluster, _ = interrupted(2)
    cluster.settle()
    cluster.now += minutes(24 * 60)
    cluster.confirm()
    cluster.pods(shape(3))

    assert grown(cluster) == {"shaky": 5, "steady": 0}


def test_a_mere_warning_is_no_interruption():
    cluster, nodes = interrupted(0)
    for node in nodes:
        cluster.change("nodes", node, taints=(Taint(WARNINGS[0]),))

    assert of_kind(cluster.settle(), InterruptionsCounted) == []
