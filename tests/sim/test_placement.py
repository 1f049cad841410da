"""Scenes of affinity, spread, ports, memory and volumes. Each must catch a mutant of Tidemark."""

import random

import pytest

from services.sandbox import manifests
from tests.sim import scenes
from tests.sim.checks.drains import STALE_S
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.finalizers import Finalizers
from tests.sim.features.placement import host_port, memory, pod_term, spread
from tests.sim.features.shared_volumes import SharedVolumes
from tests.sim.hardware import put_in_zone
from tests.sim.kube.pods import HOSTNAME, ZONE
from tests.sim.kube.stateful_sets import StatefulSet
from tests.sim.kube.volumes import CsiDriver, create_claim
from tests.sim.mutants import mutated
from tests.sim.simulation import HOUR_S


def let_it_age(scene):
    """The rules excuse what Tidemark does on a view of the last minute."""
    scene.sim.loop.run_until(scene.sim.loop.now + STALE_S)
    scene.at("after", "nodes_judged", lambda _: None)


def run_picky_pods(scene, nodes, spec=None, container=None):
    scene.sim.demand.add("picky", 0, cpu="100m")
    scene.sim.demand.amend("picky", spec, container)
    for node in nodes:
        scene.sim.demand.bind_new_pod("picky", node, after_s=0)
    let_it_age(scene)


def run_database(scene, replicas, cpu="100m", disk_in=None):
    storage, manifest = scene.storage, manifests.deployment("db", replicas, cpu=cpu)
    driver = CsiDriver(storage, random.Random(0), ZONE, ["east", "west"], attach_limit=1)
    database = StatefulSet(scene.sim.cluster, manifest, driver.STORAGE_CLASS, claims_each=1)
    for claim in database.claims_of(0) if disk_in else ():
        create_claim(storage, claim, driver.STORAGE_CLASS)
        driver.create_disk(claim, disk_in)
    let_it_age(scene)


def label_zone(scene, zone, nodes):
    for node in nodes:
        scene.storage.patch("nodes", node, {"metadata": {"labels": {ZONE: zone}}})


def add_group_in(scene, zone):
    scene.sim.world.add_group(zone, count=0)
    put_in_zone(scene.sim, scene.sim.world.groups()[-1], zone)


def a_pod_avoids_every_other_node(scene):
    run_picky_pods(scene, [scene.idle], pod_term("podAntiAffinity", "big", HOSTNAME))


def a_pod_has_outlived_the_pod_that_it_followed(scene):
    run_picky_pods(scene, [scene.idle], pod_term("podAffinity", "late", HOSTNAME))


def replicas_are_spread_over_the_nodes(scene):
    rules = {"topologySpreadConstraints": [spread("picky", HOSTNAME)]}
    run_picky_pods(scene, scene.storage["nodes"], rules)


def every_node_has_a_port_taken(scene):
    run_picky_pods(scene, scene.storage["nodes"], container=host_port(80))


def the_other_nodes_have_cpu_left_and_no_memory(scene):
    scene.sim.demand.add("cache", 0, cpu="100m")
    scene.sim.demand.amend("cache", container=memory("14Gi"))
    for node in scene.busy:
        scene.sim.demand.bind_new_pod("cache", node, after_s=0)
    run_picky_pods(scene, [scene.idle], container=memory("3Gi"))


def every_node_has_all_the_disks_that_it_can_attach(scene):
    label_zone(scene, "east", scene.storage["nodes"])
    run_database(scene, replicas=3)


def a_disk_is_in_the_zone_of_the_idle_node(scene):
    label_zone(scene, "east", scene.busy)
    label_zone(scene, "west", [scene.idle])
    run_database(scene, replicas=1, disk_in="west")


def a_disk_is_in_the_zone_of_an_empty_group(scene):
    add_group_in(scene, "west")
    run_database(scene, replicas=1, disk_in="west")


def a_disk_is_in_a_zone_that_no_group_has(scene):
    scene.end_at_s = HOUR_S
    run_database(scene, replicas=1, cpu="3", disk_in="west")


def all_the_nodes_of_a_volume_are_empty(scene):
    volumes = SharedVolumes(scene.sim, random.Random(0))
    volumes.share_among(list(scene.storage["nodes"]), length_s=300)
    for app in ("big", "small"):
        scene.later(1, scene.sim.demand.scale, app, 0)
    scenes.a_calm_removal(scene)


def the_other_node_of_a_volume_lingers_on_a_finalizer(scene):
    finalizers = Finalizers(scene.sim, random.Random(0))
    finalizers.linger_s = 300
    scene.sim.features.append(finalizers)
    volumes = SharedVolumes(scene.sim, random.Random(0))
    volumes.share_among([scene.idle, scene.busy[0]], length_s=250)
    scene.storage.delete("nodes", scene.busy[0])
    let_it_age(scene)


CASES = [
    (a_pod_avoids_every_other_node, "anti-affinity", Rule.FITS),
    (a_pod_has_outlived_the_pod_that_it_followed, "affinity", Rule.FITS),
    (replicas_are_spread_over_the_nodes, "spread", Rule.FITS),
    (every_node_has_a_port_taken, "ports", Rule.FITS),
    (the_other_nodes_have_cpu_left_and_no_memory, "memory", Rule.FITS),
    (every_node_has_all_the_disks_that_it_can_attach, "attach-limits", Rule.FITS),
    (a_disk_is_in_the_zone_of_the_idle_node, "volume-zones", Rule.FITS),
    (a_disk_is_in_the_zone_of_an_empty_group, "volume-zones", Rule.CONVERGES),
    (a_disk_is_in_a_zone_that_no_group_has, "new-nodes", Rule.THRIFT),
    (all_the_nodes_of_a_volume_are_empty, "last-replica", Rule.KEPT),
    (the_other_node_of_a_volume_lingers_on_a_finalizer, "deleted-nodes", Rule.KEPT),
]


@pytest.mark.parametrize(
    ("scene", "mutant", "rule"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_tidemark_comes_through_and_its_mutant_does_not(scene, mutant, rule):
    scenes.play(scene)

    with mutated(mutant), pytest.raises(Violation) as caught:
        scenes.play(scene)

    assert caught.value.rule is rule, caught.value
