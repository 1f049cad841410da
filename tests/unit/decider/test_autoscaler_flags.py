"""Cluster Autoscaler's switches that Tidemark has on by default, and its special values."""

import pytest

from services.providers.options import parse_options
from tests.unit.builders import Cluster, minutes, resources, shape


@pytest.mark.parametrize(("enforced", "floor"), [(True, 2), (False, 0)])
def test_a_group_grows_to_its_minimum_only_if_that_is_enforced(enforced, floor):
    cluster = Cluster(enforce_node_group_min_size=enforced)
    cluster.group("a", min_size=2)

    assert cluster.floors() == {"a": floor}


def test_without_scale_up_from_zero_nothing_is_bought_until_some_node_is_ready():
    cluster = Cluster(scale_up_from_zero=False)
    cluster.group("a")
    cluster.pods()
    assert cluster.floors() == {"a": 0}

    cluster.node("control-plane", allocatable=resources(0.5, 1, pods=10))

    assert cluster.floors() == {"a": 1}


@pytest.mark.parametrize(("threshold", "removals"), [("-1", 0), ("nan", 1), ("1.1", 1)])
def test_a_groups_negative_threshold_keeps_even_an_empty_node(threshold, removals):
    cluster = Cluster()
    cluster.group("a", nodes=1, options=parse_options({"scaledownutilizationthreshold": threshold}))
    cluster.wait(minutes(21))

    assert len(cluster.state.intents["a"].removals) == removals


@pytest.mark.parametrize(("ratio", "is_shared"), [(0.01, False), (0.05, True)])
def test_the_free_ratio_says_which_groups_are_similar(ratio, is_shared):
    cluster = Cluster(
        expander="least-waste",
        balance_similar_node_groups=True,
        balancing_ignore_label=("group",),
        max_free_difference_ratio=ratio,
    )
    cluster.group("a", memory=16)
    cluster.group("b", memory=16.5)
    cluster.pods(shape(3, 1), count=4)

    assert all(cluster.floors().values()) == is_shared
