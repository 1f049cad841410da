import pytest

from events.cluster import Priorities
from events.intents import FloorRaised
from events.settings import Settings
from tests.unit.builders import ZONE, Cluster, of_kind, seconds, selector, shape


def small_and_large(**settings):
    cluster = Cluster(**settings)
    cluster.group("small", cpu=2, memory=8, price=1.2)
    cluster.group("large", cpu=16, memory=64, price=8)
    return cluster


def test_the_cheapest_mix_takes_large_nodes_for_the_bulk_and_a_small_one_for_the_rest():
    cluster = small_and_large()
    cluster.pods(shape(1, 4), 34)

    assert cluster.floors() == {"small": 1, "large": 2}


def test_pods_that_complement_each_other_share_nodes():
    cluster = Cluster()
    cluster.group(cpu=4, memory=16)
    cluster.pods(shape(3, 2), 10)
    cluster.pods(shape(1, 14), 10)

    assert cluster.floors() == {"a": 10}


@pytest.mark.parametrize(
    ("expander", "floors"),
    [
        ("least-waste", {"small": 5, "large": 0}),
        ("least-nodes", {"small": 0, "large": 1}),
        ("price", {"small": 5, "large": 0}),
        ("most-pods,least-nodes", {"small": 0, "large": 1}),
        ("priority,least-nodes", {"small": 0, "large": 1}),
    ],
)
def test_each_expander_has_its_own_favourite(expander, floors):
    cluster = small_and_large(expander=expander)
    cluster.pods(shape(1, 4), 10)

    assert cluster.floors() == floors


def test_the_random_expander_picks_by_the_logs_position():
    def pick(confirmations):
        cluster = small_and_large(expander="random")
        for _ in range(confirmations):
            cluster.confirm()
        cluster.pods()
        return cluster.settle()[0].group

    assert {pick(number) for number in range(10)} == {"small", "large"}


def test_the_priority_expander_fills_the_best_tier_before_the_next():
    cluster = Cluster(expander="priority")
    for name, price in (("other", 1), ("on-demand", 2), ("spot", 3)):
        cluster.group(name, price=price, max_size=2)
    cluster.put("priorities", Priorities("kube-system/map", (("^sp",), ("demand",))))
    cluster.pods(count=12)

    assert cluster.floors() == {"other": 0, "on-demand": 1, "spot": 2}


@pytest.mark.parametrize(
    ("settings", "fields"),
    [({}, {"tags": {"price": "0.01"}}), ({"group_price": ("b=0.01",)}, {}), ({}, {"price": 0.01})],
)
def test_a_price_comes_from_a_tag_the_settings_or_the_provider(settings, fields):
    cluster = Cluster(**settings)
    cluster.group("a", tags={"price": "nan"})
    cluster.group("b", **fields)
    cluster.pods()

    assert cluster.floors() == {"a": 0, "b": 1}


def test_similar_groups_are_evened_out_across_zones():
    cluster = Cluster(balance_similar_node_groups=True, balancing_ignore_label=("group",))
    for node in cluster.group("x", nodes=2, labels={ZONE: "x"}):
        cluster.pods(shape(4), on=node)
    cluster.group("y", labels={ZONE: "y"})
    cluster.group("z", labels={ZONE: "z"}, memory=15.9)
    cluster.group("unlike", labels={ZONE: "z", "disk": "ssd"})
    cluster.pods(shape(4), 7)

    assert cluster.floors() == {"x": 3, "y": 3, "z": 3, "unlike": 0}


@pytest.mark.parametrize(
    "limit",
    [
        {"max_nodes_total": 3},
        {"cores_total": "0:15"},
        {"memory_total": "0:48"},
        {"gpu_total": ("nvidia.com/gpu:0:2",)},
    ],
)
def test_at_a_cluster_limit_the_pods_of_higher_priority_come_first(limit):
    cluster = Cluster(**limit)
    cluster.node("not-ours", cordoned=True)
    for name, priority in (("low", 0), ("high", 9)):
        cluster.group(name, extra={"nvidia.com/gpu": 1}, price=1 + priority)
        cluster.pods(shape(4, priority=priority, node_selector=selector(group=name)), 2)

    assert cluster.floors() == {"low": 0, "high": 2}


def test_the_rest_of_a_burst_gathers_until_a_lull():
    cluster = small_and_large()
    cluster.pods(count=2)
    assert cluster.floors() == {"small": 1, "large": 0}

    for _ in range(4):
        cluster.pods(count=8)
        assert cluster.wait(seconds(0.3)) == []
    [raised] = of_kind(cluster.wait(seconds(0.2)), FloorRaised)
    assert (raised.group, raised.after) == ("large", 2)


def test_a_burst_that_never_ends_is_bought_for_all_the_same():
    cluster, said = small_and_large(), []
    for _ in range(14):
        cluster.pods(count=16)
        said += cluster.wait(seconds(0.4))

    assert len(of_kind(said, FloorRaised)) == 2


@pytest.mark.parametrize(
    "setting", [{"expander": "cheap"}, {"cores_total": "9:1"}, {"group_price": ("a",)}]
)
def test_a_malformed_setting_is_refused_by_its_flags_name(setting):
    with pytest.raises(ValueError, match=f"--{next(iter(setting)).replace('_', '-')}="):
        Settings(**setting)
