"""The share of on-demand cores, and groups that are often interrupted."""

import random

import pytest

from events.groups import SpotShare
from events.intents import FloorRaised
from events.reasons import Need, Needed, OnDemandShort
from events.shapes import Taint
from events.verdicts import GroupPriced, InterruptionsCounted
from services.cluster.readiness import WARNINGS
from tests.unit.builders import Cluster, minutes, of_kind, selector, shape
from tests.unit.decider.move_builders import ON, aged, plans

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


def test_a_group_whose_nodes_cluster_api_calls_interruptible_is_spot():
    cluster = Cluster(min_on_demand_percentage=50)
    cluster.group("cheap", price=0.1, labels={"cluster.x-k8s.io/interruptible": ""})
    cluster.group("sure", price=1)
    cluster.pods(shape(3), 2)

    assert grown(cluster) == {"cheap": 1, "sure": 1}


def test_a_mixed_groups_own_on_demand_machines_count():
    cluster = Cluster(min_on_demand_percentage=40)
    cluster.group("mixed", price=0.5, spot=SpotShare(percent=50))
    cluster.group("sure", price=1)
    cluster.pods(shape(3), 10)

    assert grown(cluster) == {"mixed": 10, "sure": 0}


def test_scale_down_keeps_even_an_empty_node_for_the_share():
    cluster, spots, _ = market(30, spot=4, on_demand=4)
    for node in spots:
        cluster.pods(shape(3), on=node)

    cluster.wait(minutes(30))

    assert len(cluster.removed()) == 2
    assert list(cluster.state.verdicts.kept.values()).count(Needed(Need.ON_DEMAND_SHARE)) == 2


def test_on_demand_nodes_follow_only_once_the_spot_nodes_are_gone():
    cluster, spots, sure = market(50, spot=2, on_demand=2)
    cluster.wait(minutes(30))
    assert cluster.removed() == spots

    for removal in cluster.state.removals():
        cluster.delete(removal.request)
    cluster.wait(minutes(11))

    assert set(sure) <= set(cluster.removed())


@pytest.mark.parametrize(("percent", "moved"), [(0, 4), (40, 2), (100, 0)])
def test_moves_to_spot_stop_at_the_share(percent, moved):
    cluster, _, sure = market(percent, on_demand=4, tags=ON, max_drain_parallelism=9)
    for number, node in enumerate(sure):
        cluster.pods(shape(1, app=f"app{number % 2}"), 4, on=node)

    found = sum(len(plan.nodes) for plan in plans(cluster, minutes(12)))

    assert found <= moved and bool(found) == bool(moved)


def test_a_move_may_replace_the_last_on_demand_node_by_a_cheaper_one():
    cluster, [spot], [sure] = market(50, spot=1, on_demand=1, tags=ON)
    cluster.group("thrifty", price=0.5)
    for node in (spot, sure):
        cluster.pods(shape(1), 3, on=node)

    assert [plan.buys for plan in plans(cluster, minutes(12))] == [{"thrifty": 1}]


def test_no_move_waters_the_share_down_with_a_larger_spot_machine():
    cluster, [spot], [sure] = market(50, spot=1, on_demand=1, tags=ON)
    cluster.group("large", cpu=16, price=0.01, tags=SPOT)
    for node in (spot, sure):
        cluster.pods(shape(1), 3, on=node)

    assert plans(cluster, minutes(60)) == []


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


def test_a_move_away_from_interruptions_logs_what_it_really_costs():
    cluster, nodes = interrupted(4, ON | {"interruption-penalty": "500%"})
    cluster.settle()
    for node in nodes:
        cluster.change("machines", node, notice="")

    plan = plans(cluster, minutes(60))[0]

    assert plan.hourly_cost == pytest.approx(0.1 * len(plan.nodes))
    assert plan.hourly_saving == pytest.approx(plan.hourly_cost - 0.11 * plan.buys["steady"])
