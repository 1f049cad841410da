"""A claim of a driver that publishes its capacity needs a node whose pool has room."""

import pytest

from events.cluster import CapacityDriver, StorageCapacity, StorageClass, Volume, VolumeClaim
from events.reasons import NoRoom
from events.verdicts import ShapeRefused
from tests.unit.builders import GIB, HOST, ZONE, Cluster, minutes, of_kind, selector, shape


def with_driver(publishes=True):
    cluster = Cluster()
    cluster.put("storage_classes", StorageClass("fast", "lvm", waits_for_pod=True))
    cluster.put("capacity_drivers", *([CapacityDriver("lvm")] if publishes else []))
    return cluster


def pool(cluster, gib, **labels):
    name = "/".join(labels.values())
    cluster.put("storage_capacities", StorageCapacity(name, "fast", selector(**labels), gib * GIB))


def claiming(cluster, gib, name="default/data"):
    cluster.put("volume_claims", VolumeClaim(name, storage_class="fast", size=gib * GIB))
    cluster.pods(shape(has_volume_claims=True), volume_claims=(name,))


def old_node(cluster, **labels):
    [node] = cluster.group(nodes=1, labels=labels)
    cluster.pods(shape(cpu=2.5, app="busy"), on=node)
    cluster.wait(minutes(3))
    return node


@pytest.mark.parametrize(
    ("publishes", "free_gib", "floor"),
    [(True, 50, 1), (True, 49, 2), (True, None, 2), (False, 1, 1)],
)
def test_a_node_is_added_if_no_pool_has_room_for_the_claim(publishes, free_gib, floor):
    cluster = with_driver(publishes)
    node = old_node(cluster)
    if free_gib:
        pool(cluster, free_gib, **{HOST: node})
    claiming(cluster, 50)

    assert cluster.floors() == {"a": floor}


def test_a_full_pool_that_a_zone_shares_sends_the_pod_to_another_zone():
    cluster = with_driver()
    cluster.group("a", labels={ZONE: "full"})
    cluster.group("b", labels={ZONE: "unknown"}, cpu=8)
    pool(cluster, 1, **{ZONE: "full"})
    claiming(cluster, 50)

    assert cluster.floors() == {"a": 0, "b": 1}


@pytest.mark.parametrize("neighbour", [None, "nfs", "fast"])
@pytest.mark.parametrize("published_gib", [None, 10])
def test_a_new_node_whose_pool_never_suits_backs_the_group_off_and_no_second_is_added(
    published_gib, neighbour
):
    cluster = with_driver()
    cluster.group()
    claiming(cluster, 50)
    assert cluster.floors() == {"a": 1}
    cluster.resize()
    node = cluster.join(cluster.machine())
    if published_gib:
        pool(cluster, published_gib, **{HOST: node})
    if neighbour:
        cluster.put("volumes", Volume("small", neighbour, None, "default/small"))
        cluster.put("volume_claims", VolumeClaim("default/small", "small", neighbour, size=GIB))
        cluster.pods(
            shape(app="x", has_volume_claims=True), on=node, volume_claims=("default/small",)
        )

    said = cluster.wait(minutes(3))

    assert [each.node for each in of_kind(said, ShapeRefused)] == [node]
    assert cluster.floors() == {"a": 1}


def test_a_new_node_that_like_pods_have_filled_is_followed_by_another():
    cluster = with_driver()
    cluster.group()
    claiming(cluster, 50, "default/one")
    claiming(cluster, 50, "default/two")
    assert cluster.floors() == {"a": 1}
    cluster.resize()
    node = cluster.join(cluster.machine())
    cluster.bind(next(iter(cluster.state.pods)), node)
    cluster.change("volume_claims", "default/one", selected_node=node)
    pool(cluster, 10, **{HOST: node})

    assert cluster.floors() == {"a": 2}


def with_ephemeral_volume(cluster, app, node):
    name = f"default/{app}"
    cluster.put("volumes", Volume(name, "lvm", (selector(**{HOST: node}),), name))
    claim = VolumeClaim(name, name, "fast", discardable=True, ephemeral=True, size=50 * GIB)
    cluster.put("volume_claims", claim)
    cluster.pods(shape(0.5, app=app, has_volume_claims=True), on=node, volume_claims=(name,))


@pytest.mark.parametrize(("free_gib", "removals"), [(100, 2), (99, 1)])
def test_no_two_drains_count_on_the_same_storage(free_gib, removals):
    cluster = with_driver()
    *here, there = cluster.group(nodes=3)
    cluster.pods(shape(2.5), on=there)
    pool(cluster, free_gib, **{HOST: there})
    for node in here:
        with_ephemeral_volume(cluster, node, node)

    cluster.wait(minutes(15))

    assert len(cluster.removed()) == removals


@pytest.mark.parametrize(("free_gib", "can_move"), [(100, True), (99, False)])
def test_pods_with_ephemeral_volumes_move_where_all_their_new_volumes_fit(free_gib, can_move):
    cluster = with_driver()
    here, there = cluster.group(nodes=2)
    pool(cluster, free_gib, **{HOST: there})
    for name in ("one", "two"):
        with_ephemeral_volume(cluster, name, here)

    objection = cluster.drain_objection(here)

    assert objection is None if can_move else isinstance(objection, NoRoom)
