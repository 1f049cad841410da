"""A group that its provider spreads evenly over zones, and pods that need one of them."""

import random
from collections import Counter

import pytest

from events.cluster import Volume, VolumeClaim
from events.groups import MachinePhase
from events.intents import FloorRaised
from events.reasons import Closed, Closure
from events.shapes import Requirement
from events.verdicts import ShapeRefused
from tests.unit.builders import ZONE, Cluster, in_zone, minutes, near, of_kind, shape

ZONES = ("z1", "z2", "z3")
DISK_ZONE = "topology.ebs.csi.aws.com/zone"


def launch(cluster, zone):
    machine = cluster.machine(zone=zone, phase=MachinePhase.RUNNING)
    return cluster.join(machine, labels={"group": "a", ZONE: zone, DISK_ZONE: zone})


def full_group(sizes, **fields):
    cluster = Cluster()
    fields = {"zones": ZONES, "labels": {ZONE: "z1", DISK_ZONE: "z1"}, **fields}
    cluster.group(count=sum(sizes), **fields)
    for zone, size in zip(ZONES, sizes, strict=True):
        for _ in range(size):
            cluster.pods(shape(cpu=3.5, app=zone), on=launch(cluster, zone))
    cluster.settle()
    return cluster


def with_a_volume(cluster, zone):
    cluster.put("volumes", Volume(zone, "ebs", ((Requirement(DISK_ZONE, "In", (zone,)),),)))
    cluster.put("volume_claims", VolumeClaim(f"default/{zone}", zone))
    return cluster.pods(shape(3, has_volume_claims=True), volume_claims=(f"default/{zone}",))[0]


def with_a_selector(cluster, zone):
    return cluster.pods(shape(3, node_selector=in_zone(zone)))[0]


def with_affinity(cluster, zone):
    return cluster.pods(shape(3, affinity=near(ZONE, app=zone)))[0]


def bought(cluster):
    return sum(each.after - each.before for each in of_kind(cluster.settle(), FloorRaised))


@pytest.mark.parametrize("pod", [with_a_volume, with_a_selector])
@pytest.mark.parametrize(
    ("sizes", "zone", "nodes"),
    [
        ((1, 1, 0), "z3", 1),
        ((1, 0, 0), "z2", 2),
        ((0, 0, 0), "z1", 3),
        ((2, 2, 2), "z2", 3),
        ((1, 1, 0), "z1", 3),
        ((2, 2, 5), "z3", 0),
    ],
)
def test_as_many_are_bought_as_reach_the_zone_and_at_most_one_round(pod, sizes, zone, nodes):
    cluster = full_group(sizes)
    pod(cluster, zone)

    assert bought(cluster) == nodes


def test_affinity_to_the_pods_of_one_zone_is_bought_for_too():
    cluster = full_group((2, 2, 1))
    with_affinity(cluster, "z3")

    assert bought(cluster) == 1


def test_zones_and_their_storage_label_are_learned_where_the_provider_declares_neither():
    cluster = full_group((2, 2, 1), zones=(), labels={})
    with_a_volume(cluster, "z3")

    assert bought(cluster) == 1


def test_a_group_of_the_very_zone_is_preferred_to_a_round():
    cluster = full_group((1, 1, 1))
    cluster.group("z3", labels={ZONE: "z3", DISK_ZONE: "z3"}, cpu=8)
    with_a_volume(cluster, "z3")

    assert cluster.floors() == {"a": 3, "z3": 1}


@pytest.mark.parametrize(
    ("sizes", "max_size", "why"),
    [((1, 1, 1), 5, Closure.AT_MAXIMUM), ((2, 2, 5), 100, Closure.OTHER_ZONES_FIRST)],
)
def test_a_round_that_cannot_be_had_buys_nothing_and_says_why(sizes, max_size, why):
    cluster = full_group(sizes, max_size=max_size)
    pod = with_a_volume(cluster, "z3")

    assert bought(cluster) == 0
    assert cluster.state.verdicts.unplaceable[pod].rejections[0].reason == Closed(why)


@pytest.mark.parametrize("pod", [with_a_volume, with_a_selector])
def test_a_zone_that_is_out_of_stock_stops_the_buying(pod):
    cluster = full_group((1, 1, 0))
    pod(cluster, "z3")
    assert bought(cluster) == 1
    cluster.resize()

    launch(cluster, "z1")
    said = cluster.wait(minutes(4))

    assert (len(of_kind(said, ShapeRefused)), of_kind(said, FloorRaised)) == (1, [])


@pytest.mark.parametrize("seed", range(40))
def test_however_the_provider_breaks_ties_the_pod_gets_its_node_from_one_purchase(seed):
    rng = random.Random(seed)
    sizes = Counter({zone: rng.randint(0, 1) for zone in ZONES})
    cluster = full_group([sizes[zone] for zone in ZONES])
    wanted = rng.choice([zone for zone in ZONES if sizes[zone] == min(sizes.values())])
    rng.choice([with_a_volume, with_a_selector])(cluster, wanted)
    nodes, launched, said = bought(cluster), [], []
    cluster.resize()

    for _ in range(nodes):
        launched.append(min(rng.sample(ZONES, 3), key=sizes.__getitem__))
        sizes[launched[-1]] += 1
        launch(cluster, launched[-1])
        said += cluster.settle()

    assert wanted in launched
    assert of_kind(said, FloorRaised | ShapeRefused) == []


@pytest.mark.parametrize("pod", [with_a_volume, with_a_selector])
def test_a_round_that_loses_its_last_tie_is_followed_by_one_more_node(pod):
    cluster = full_group((1, 1, 0))
    pod(cluster, "z2")
    assert bought(cluster) == 3
    cluster.resize()

    for zone in ("z3", "z1", "z3"):
        assert bought(cluster) == 0
        launch(cluster, zone)

    assert bought(cluster) == 1


def test_a_group_that_its_provider_does_not_rebalance_still_reaches_an_empty_zone():
    cluster = full_group((1, 1, 0), zones=(), launch_zones=ZONES)
    with_a_volume(cluster, "z3")

    assert bought(cluster) == 1
