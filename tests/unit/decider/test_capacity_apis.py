import random

import pytest

from events.apis import ApiStatus, OptionalApi
from events.capacity import CapacityBuffer, CapacityQuota, NodeCapacity
from events.entries import encode
from events.intents import FloorRaised
from events.reasons import BuffersShort, Closed, Closure, Need, Needed, Rejection
from events.shapes import Taint
from services.decider import Decider
from services.history.export.redaction import NameCollector, Redaction
from tests.unit.builders import (
    GIB,
    HOST,
    ZONE,
    Cluster,
    minutes,
    near,
    of_kind,
    resources,
    seconds,
    selector,
    shape,
)
from tests.unit.decider.test_gangs import gang


def with_capacity_apis(**settings):
    flags = {"capacity_buffer_pod_injection_enabled": True, "capacity_quotas_enabled": True}
    cluster = Cluster(**{**flags, "max_scale_down_parallelism": 50, **settings})
    cluster.put("apis", OptionalApi("capacity_quotas", ApiStatus.SERVED))
    return cluster


def buffer(cluster, replicas, name="default/spare", **fields):
    pod = shape(**{"cpu": 3, "app": name, **fields})
    cluster.put("capacity_buffers", CapacityBuffer(name, replicas, pod, pod.name))


def quota(cluster, limits, name="cap", **labels):
    cluster.put("capacity_quotas", CapacityQuota(name, selector(**labels), limits))


def test_a_buffer_gets_nodes_once_in_the_groups_that_suit_it():
    cluster = with_capacity_apis()
    cluster.group("a", nodes=1)
    cluster.group("b", nodes=1)
    buffer(cluster, 3, node_selector=selector(group="b"))

    raised = FloorRaised("b", 1, 3, (BuffersShort(("default/spare",)),))
    assert of_kind(cluster.settle(), FloorRaised) == [raised]


def test_a_buffer_holds_no_room_without_its_flag():
    cluster = with_capacity_apis(capacity_buffer_pod_injection_enabled=False)
    cluster.group()
    buffer(cluster, 3)

    assert cluster.floors() == {"a": 0}


def test_two_buffers_do_not_share_room_and_their_pods_keep_their_rules():
    cluster = with_capacity_apis()
    cluster.group()
    buffer(cluster, 2, "one")
    buffer(cluster, 2, "two")
    assert cluster.floors() == {"a": 4}

    buffer(cluster, 6, "apart", cpu=0.1, anti_affinity=near(HOST, app="apart"))
    assert cluster.floors() == {"a": 6}


def test_at_a_limit_pending_pods_go_before_a_buffer():
    cluster = with_capacity_apis(max_nodes_total=2)
    cluster.group("a")
    cluster.group("b")
    buffer(cluster, 2, node_selector=selector(group="a"), priority=100)
    cluster.pods(shape(cpu=3, node_selector=selector(group="b")), 2)

    assert cluster.floors() == {"a": 0, "b": 2}


def test_only_the_nodes_beyond_a_buffer_go_and_the_rest_go_with_it():
    cluster = with_capacity_apis()
    cluster.group(nodes=3)
    buffer(cluster, 2)

    cluster.wait(minutes(11))
    assert len(cluster.removed()) == 1
    assert [*cluster.state.verdicts.kept.values()] == [Needed(Need.BUFFER, "default/spare")] * 2

    cluster.drop("capacity_buffers", "default/spare")
    cluster.wait(minutes(11))
    assert len(cluster.removed()) == 3


@pytest.mark.parametrize(("nodes", "removed"), [(2, 0), (3, 0), (4, 1)])
def test_a_buffer_and_a_pending_pod_do_not_count_on_the_same_node(nodes, removed):
    cluster = with_capacity_apis()
    cluster.group(nodes=nodes, max_size=nodes)
    cluster.pods(shape(cpu=3))
    buffer(cluster, 2)

    cluster.wait(minutes(11))

    assert len(cluster.removed()) == removed


@pytest.mark.parametrize("kept", "ab")
def test_a_buffer_uses_a_node_that_has_to_stay_anyway(kept):
    cluster = with_capacity_apis()
    nodes = {name: cluster.group(name, nodes=1, min_size=int(name == kept)) for name in "ab"}
    buffer(cluster, 1)

    cluster.wait(minutes(11))

    assert [cluster.removed()] == [names for name, names in nodes.items() if name != kept]


@pytest.mark.parametrize(("cpu", "is_removed"), [(0.5, True), (1.5, False)])
def test_a_node_stays_if_its_pods_could_land_in_a_buffers_room(cpu, is_removed):
    cluster = with_capacity_apis()
    busy, _, light = cluster.group(nodes=3)
    cluster.pods(shape(cpu=2.1), on=busy)
    cluster.pods(shape(cpu=cpu), on=light)
    buffer(cluster, 1, cpu=3.5)

    cluster.wait(minutes(11))

    assert len(cluster.removed()) == is_removed


@pytest.mark.parametrize("fault", [{"cordoned": True}, {"taints": (Taint("broken"),)}])
def test_nodes_that_come_unusable_are_not_bought_again_and_again(fault):
    cluster = with_capacity_apis()
    cluster.group()
    buffer(cluster, 1)
    cluster.settle()
    cluster.resize()
    node = cluster.join(cluster.machine())
    cluster.wait(minutes(1))

    cluster.change("nodes", node, **fault)
    cluster.wait(minutes(30))

    assert cluster.floors() == {"a": 1}


def test_a_buffer_that_needs_a_zone_which_never_comes_gets_one_spare_node_for_each_zone():
    cluster = with_capacity_apis()
    cluster.group(zones=("x", "y"))
    buffer(cluster, 2, "apart", anti_affinity=near(ZONE, app="apart"))

    for _ in range(6):
        if wanted := cluster.floors()["a"] - len(cluster.state.machines):
            cluster.resize()
        for _ in range(wanted):
            cluster.join(cluster.machine(zone="x"), labels={"group": "a", ZONE: "x"})
        cluster.wait(seconds(30))

    assert cluster.floors() == {"a": 3}


@pytest.mark.parametrize("seed", range(10))
def test_scale_up_and_scale_down_agree_on_buffers(seed):
    rng, cluster = random.Random(seed), with_capacity_apis(check_cold=False)
    for name, cpu in (("a", 4), ("b", 7)):
        for node in cluster.group(name, nodes=rng.randint(0, 4), cpu=cpu):
            cluster.pods(shape(cpu=rng.choice([0.5, 2.5]), controller=""), rng.randint(0, 1), node)
    for number in range(3):
        buffer(cluster, rng.randint(1, 4), f"b{number}", cpu=rng.choice([0.7, 1.5, 2, 3.5]))
    for _ in range(3):
        for name, floor in cluster.floors().items():
            for _ in range(floor - cluster.state.groups[name].count):
                cluster.join(cluster.machine(name))
            if floor != cluster.state.intents[name].count:
                cluster.resize(name)

    assert of_kind(cluster.wait(minutes(25)), FloorRaised) == []


@pytest.mark.parametrize(
    ("limits", "floor"),
    [
        ({"nodes": 3}, 3),
        ({"cpu": 9000}, 2),
        ({"memory": 16 * GIB}, 1),
        ({"nodes": 0}, 1),
        ({"nvidia.com/gpu": 0}, 5),
        ({"nodes": 4, "cpu": 12000}, 3),
    ],
)
def test_a_quota_bounds_growth(limits, floor):
    cluster = with_capacity_apis()
    cluster.group(nodes=1)
    quota(cluster, limits)
    cluster.pods(shape(cpu=3), 5)

    assert cluster.floors() == {"a": floor}


def test_a_quota_counts_the_capacity_of_the_nodes_that_it_selects_in_any_group_or_none():
    cluster = with_capacity_apis()
    [node] = cluster.group(nodes=1, labels={"team": "x"})
    cluster.node("by-hand", labels={"team": "x"}, cordoned=True)
    cluster.node("theirs", labels={"team": "y"}, cordoned=True)
    cluster.put("node_capacities", NodeCapacity(node, resources(cpu=5)))
    quota(cluster, {"cpu": 18000}, team="x")
    [pod, *_] = cluster.pods(shape(cpu=3), 5)

    assert cluster.floors() == {"a": 2}
    at_limit = Closed(Closure.CLUSTER_LIMIT, "cpu in CapacityQuota cap")
    verdict = cluster.state.verdicts.unplaceable[cluster.state.pods[pod].shape]
    assert verdict.rejections == (Rejection(at_limit, ("a",)),)


def test_what_a_quota_shuts_out_goes_to_another_group():
    cluster = with_capacity_apis(group_price=("a=1", "b=2"))
    cluster.group("a")
    cluster.group("b")
    quota(cluster, {"nodes": 2}, group="a")
    cluster.pods(shape(cpu=3), 5)

    assert cluster.floors() == {"a": 2, "b": 3}


def test_a_quota_bounds_minimums_and_buffers_until_it_goes():
    cluster = with_capacity_apis()
    cluster.group("a", min_size=3)
    cluster.group("b", cpu=8)
    buffer(cluster, 3, cpu=7)
    for name in "ab":
        quota(cluster, {"nodes": 1}, name, group=name)
    assert cluster.floors() == {"a": 1, "b": 1}

    cluster.drop("capacity_quotas", "a", "b")
    assert cluster.floors() == {"a": 3, "b": 3}


def test_growth_waits_for_the_first_look_at_the_quotas_but_not_for_long():
    cluster = Cluster(capacity_quotas_enabled=True)
    cluster.group()
    cluster.pods(shape(cpu=3))
    assert cluster.floors() == {"a": 0}

    cluster.wait(seconds(31))
    assert cluster.floors() == {"a": 1}


@pytest.mark.parametrize("limits", [{"nodes": 3}, {"cpu": 12000}])
def test_a_redacted_state_keeps_its_verdicts_on_quotas_and_gangs(limits):
    cluster = with_capacity_apis()
    cluster.group()
    quota(cluster, limits, "acme-cap")
    buffer(cluster, 1, "acme/spare")
    gang(cluster, "acme-training")
    assert (cluster.floors(), len(cluster.state.verdicts.unplaceable)) == ({"a": 1}, 1)

    hidden = Redaction(NameCollector.of(cluster.state, ())).state(cluster.state)

    assert b"acme" not in encode(hidden)
    assert Decider().decide(hidden, cluster.now).events == ()
