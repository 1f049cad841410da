"""What is known of a group's devices, and when its node has them."""

import pytest
from msgspec.structs import replace

from events.apis import ApiStatus
from events.shapes import Taint
from events.verdicts import ShapeRefused
from services.cluster.health import unready_since
from services.cluster.prices import price_of
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.sandbox.gpus import DRIVER, Gpus
from tests.unit.builders import Cluster, minutes, of_kind, reloaded, shape
from tests.unit.gpus import claimant, declare, gpu_group, publish

FOUR = Gpus(4, "large")


def group(cluster):
    cluster.settle()
    return ClusterState(cluster.state, Clock(cluster.now)).groups[0]


def next_gpus(cluster):
    return [device for pool in group(cluster).template.devices for device in pool.devices]


def unpublish(cluster, node):
    cluster.drop("resource_slices", *cluster.state.slices_on[node])


def test_like_nodes_share_their_sets_of_devices_though_each_gpu_has_a_uuid():
    cluster = Cluster()
    first, *_ = gpu_group(cluster, "a", FOUR, nodes=5)

    assert (len(cluster.state.resource_slices), len(cluster.state.device_sets)) == (10, 2)
    assert reloaded(cluster.state).slices_on[first] == cluster.state.slices_on[first]


def test_the_next_node_is_like_the_best_equipped_one_without_its_identities_or_faults():
    cluster = Cluster()
    crippled, whole = gpu_group(cluster, "a", FOUR, nodes=2, declares=False)
    unpublish(cluster, crippled)
    publish(cluster, *Gpus(3, "large").slices(crippled))
    slices = FOUR.slices(whole)
    slices[0]["spec"]["devices"][0]["taints"] = [{"key": "hot", "effect": "NoSchedule"}]
    publish(cluster, *reversed(slices))

    gpus = next_gpus(cluster)

    assert [each.name for each in gpus] == ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]
    assert [each.attributes["uuid"] for each in gpus] == [f"unknown-{n}" for n in (1, 2, 3, 4)]
    assert not any(each.taints for each in gpus)


def test_a_taint_that_every_device_has_is_learned():
    cluster = Cluster()
    [node] = gpu_group(cluster, "a", Gpus(1), nodes=1, declares=False)
    [only] = Gpus(1).slices(node)
    only["spec"]["devices"][0]["taints"] = [{"key": "team", "effect": "NoSchedule"}]
    publish(cluster, only)

    assert next_gpus(cluster)[0].taints == (Taint("team"),)


def with_faults(node, count, lost=0, tainted=False):
    slices = Gpus(count).slices(node, generation=2)
    del slices[-1]["spec"]["devices"][len(slices[-1]["spec"]["devices"]) - lost :]
    for device in (device for each in slices for device in each["spec"]["devices"] if tainted):
        device["taints"] = [{"key": "unhealthy", "effect": "NoSchedule"}]
    return slices


@pytest.mark.parametrize(
    ("count", "fault"), [(1, {"tainted": True}), (1, {"lost": 1}), (4, {"lost": 1})]
)
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_fault_of_one_node_does_not_stop_its_group_from_growing(nodes, count, fault):
    cluster = Cluster(scale_down_enabled=False)
    first, *others = gpu_group(cluster, "a", Gpus(count), nodes=nodes, declares=False)
    cluster.wait(minutes(16))
    publish(cluster, *with_faults(first, count, **fault))
    cluster.settle()
    cluster.pods(claimant(cluster, count=count), len(others) + 1)

    assert cluster.floors() == {"a": nodes + 1}


def test_a_loss_that_two_nodes_show_is_learned():
    cluster = Cluster()
    nodes = gpu_group(cluster, "a", Gpus(4), nodes=2, declares=False)
    cluster.settle()
    for node in nodes:
        publish(cluster, *with_faults(node, 4, lost=1))

    assert len(next_gpus(cluster)) == 3


def test_a_pool_that_is_still_empty_is_awaited():
    cluster = Cluster()
    gpu_group(cluster, "a", Gpus(1))
    publish(cluster, *with_faults(cluster.join(cluster.machine()), 1, lost=1))

    assert group(cluster).starting


@pytest.mark.parametrize("by_plugin", [False, True])
def test_the_scheduler_gets_its_time_from_when_a_new_node_has_its_gpus(by_plugin):
    cluster, extra = Cluster(), {"nvidia.com/gpu": 4} if by_plugin else {}
    gpu_group(cluster, "a", FOUR, declares=not by_plugin, extra=extra)
    cluster.pods(shape(extra=extra) if by_plugin else claimant(cluster))
    cluster.settle()
    cluster.resize()
    whole = cluster.state.groups["a"].template.allocatable
    node = cluster.join(cluster.machine(), allocatable=whole | dict.fromkeys(extra, 0))
    cluster.wait(minutes(4))

    if by_plugin:
        cluster.change("nodes", node, allocatable=whole)
    else:
        publish(cluster, *FOUR.slices(node))

    assert not of_kind(cluster.wait(minutes(0.5)), ShapeRefused)
    assert of_kind(cluster.wait(minutes(1)), ShapeRefused)


def test_devices_are_remembered_through_a_drivers_outage_until_it_is_uninstalled():
    cluster = Cluster(scale_down_enabled=False)
    [node] = gpu_group(cluster, "a", FOUR, nodes=1, declares=False)
    cluster.wait(minutes(20))

    unpublish(cluster, node)
    assert len(next_gpus(cluster)) == 4
    assert len(group(cluster).ready) == 1

    cluster.drop("device_classes", DRIVER)
    assert next_gpus(cluster) == []


def test_what_was_published_outlasts_a_new_revision_and_not_a_new_declaration_of_devices():
    cluster = Cluster()
    [node] = gpu_group(cluster, "a", FOUR, nodes=1, declares=False)
    cluster.settle()
    cluster.drop("machines", node)

    cluster.change("groups", "a", template=replace(group(cluster).spec.template, revision="2"))
    assert len(next_gpus(cluster)) == 4

    declare(cluster, "a", Gpus(8))
    assert len(next_gpus(cluster)) == 8


def test_devices_are_forgotten_once_a_node_of_a_new_template_has_had_its_time_and_has_none():
    cluster = Cluster(scale_down_enabled=False)
    [node] = gpu_group(cluster, "a", FOUR, nodes=1, declares=False)
    cluster.change("groups", "a", template=replace(group(cluster).spec.template, revision="2"))
    cluster.change("machines", node, outdated=True)
    cluster.wait(minutes(1))
    cluster.join(cluster.machine())
    assert len(next_gpus(cluster)) == 4

    cluster.wait(minutes(16))

    assert next_gpus(cluster) == []


@pytest.mark.parametrize("declares", [True, False], ids=["declared", "learned"])
def test_a_node_is_starting_until_its_pool_is_complete(declares):
    cluster = Cluster()
    gpu_group(cluster, "a", FOUR, nodes=1, declares=declares)
    cluster.settle()
    node = cluster.join(cluster.machine())

    for each in FOUR.slices(node):
        assert [member.node.name for member in group(cluster).starting] == [node]
        publish(cluster, each)

    assert len(group(cluster).ready) == 2


def test_the_slices_of_an_older_generation_do_not_complete_a_pool():
    cluster = Cluster()
    [node] = gpu_group(cluster, "a", FOUR, nodes=1)

    publish(cluster, FOUR.slices(node, generation=2)[0])

    assert len(group(cluster).starting) == 1


def test_no_node_is_awaited_or_blamed_while_slices_cannot_be_read():
    cluster = Cluster()
    gpu_group(cluster, "a", FOUR, nodes=1)
    cluster.change("apis", "resource_slices", status=ApiStatus.FORBIDDEN)
    cluster.join(cluster.machine())

    assert len(group(cluster).ready) == 2


def test_an_old_node_that_loses_its_declared_devices_is_unready_only_from_then_on():
    cluster = Cluster(scale_down_enabled=False)
    node, _ = gpu_group(cluster, "a", FOUR, nodes=2)
    cluster.wait(minutes(30))

    unpublish(cluster, node)

    assert [member.node.name for member in group(cluster).unready] == [node]
    assert unready_since(cluster.state, cluster.state.nodes[node]) == cluster.now

    cluster.change("apis", "resource_slices", status=ApiStatus.FAILING)
    assert not group(cluster).unready


def test_a_new_driver_that_has_reached_only_some_nodes_makes_none_unready():
    cluster = Cluster(scale_down_enabled=False)
    first, _ = gpu_group(cluster, "a", Gpus(0), nodes=2, declares=False)
    cluster.wait(minutes(30))

    publish(cluster, *FOUR.slices(first))

    assert (len(next_gpus(cluster)), len(group(cluster).ready)) == (4, 2)


def test_gpus_in_slices_stand_for_those_that_an_instance_type_declares():
    cluster = Cluster()
    gpu_group(cluster, "a", FOUR, declares=False, extra={"nvidia.com/gpu": 4})
    node = cluster.join(cluster.machine(), allocatable={"cpu": 4000, "memory": 2**34})
    assert group(cluster).starting

    publish(cluster, *FOUR.slices(node))

    assert group(cluster).ready


def test_gpus_in_slices_are_priced_and_limited_like_any_others():
    with_plugin, with_driver = Cluster(), Cluster()
    with_plugin.group("a", extra={"nvidia.com/gpu": 4})
    gpu_group(with_driver, "a", FOUR)

    assert price_of(group(with_driver)) == price_of(group(with_plugin))
    assert group(with_driver).footprint[f"GPUs of type {DRIVER}"] == 4
