"""Nodes that seem free to go, and are not. Each scene must fail with its safeguard off."""

from collections import OrderedDict
from copy import copy
from datetime import timedelta
from functools import partial

import pytest

from events.intents import RemovalRequested
from events.outcomes import DrainStarted
from events.reasons import NoRoom
from services.actuator.sizing import steering
from services.cluster.baseline import baseline
from services.cluster.local_volumes import LocalVolumes
from services.cluster.readiness import GPU_LABELS
from services.cluster.rollers import STARTED_AT
from services.cluster.state import ClusterState
from services.disruption import drains, objections, rules
from services.kube import pods, shapes
from services.scheduling.storage_pools import StoragePools
from tests.fakes.rollers.asg_roller import TAG
from tests.sim.aws.rolls import TAGGED
from tests.sim.aws.shop import open_shop
from tests.sim.checks.violation import Violation
from tests.sim.features.shared_volumes import SharedVolumes
from tests.sim.features.stateful import Stateful
from tests.sim.fleet import EMBEDDED, LEISURELY, SPLIT
from tests.sim.kube.pods import HOSTNAME
from tests.sim.kube.volumes import CLAIMS, CLASSES, DRIVER, bind_claim, create_claim, create_volume
from tests.sim.test_safeguards import always
from tests.sim.test_scale_down import staged


def add_condition(stage, node, condition):
    conditions = stage.storage["nodes"][node]["status"]["conditions"]
    status = {"conditions": [*conditions, {"type": condition, "status": "True"}]}
    stage.storage.patch("nodes", node, {"status": status})


def await_gpus(stage, node):
    """Such a node is starting, though it is Ready and has no taint."""
    stage.storage.patch("nodes", node, {"metadata": {"labels": {GPU_LABELS[0]: "a100"}}})


def interrupt(stage, node):
    stage.group.edit(metadata={"annotations": {"tidemark.dev/replace-interrupted": "true"}})
    add_condition(stage, node, "PreemptScheduled")


def service(stage, node):
    add_condition(stage, node, "MaintenanceInProgress")


def a_newcomer_fits_only_on_a_node_that(befall):
    """The decider never saw this pod, so only the actuator's own simulation can spare it."""

    def scene():
        with staged(2) as stage:
            idle, other = stage.spare
            stage.run_app("anchor", other, pinned=True)
            stage.run_app("wide", cpu="1800m")
            befall(stage, other)
            demand = stage.sim.demand
            stage.at("after", "node_tainted", lambda _: demand.bind_new_pod("wide", idle, 1))
            stage.run(until=100)

            assert not stage.logged(DrainStarted)
            assert [type(each) for each in stage.aborts()] == [NoRoom]

    return scene


def a_pod_needs_a_feature_that_only_its_node_declares():
    with staged(1) as stage:
        [idle] = stage.spare
        status = {"declaredFeatures": ["UserNamespacesHostNetworkSupport"]}
        stage.storage.patch("nodes", idle, {"status": status})
        stage.run_app("agent")
        stage.sim.demand.amend("agent", {"hostNetwork": True, "hostUsers": False})
        stage.sim.demand.bind_new_pod("agent", idle, after_s=0)
        stage.run(until=130)

        assert not stage.logged(DrainStarted)


def a_pods_scratch_volume_could_be_made_only_on_its_own_node():
    with staged(1) as stage:
        storage, [idle] = stage.storage, stage.spare
        late = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
        storage.create(CLASSES, {"metadata": {"name": "lvm"}, **late})
        driver = {"metadata": {"name": DRIVER}, "spec": {"storageCapacity": True}}
        storage.create("csidrivers", driver)
        pool = {"metadata": {"name": "pool", "namespace": "default"}, "storageClassName": "lvm"}
        where = {"nodeTopology": {"matchLabels": {HOSTNAME: idle}}, "capacity": "10Gi"}
        storage.create("csistoragecapacities", pool | where)
        stage.run_app("build")
        stage.sim.demand.amend("build", {"volumes": [{"name": "scratch", "ephemeral": {}}]})
        owner = storage["replicasets"]["default/build"]
        stage.sim.demand.scale("build", 1)
        pod = stage.sim.cluster.controllers.create_pod(owner, idle)["metadata"]
        claim = f"{pod['name']}-scratch"
        create_claim(storage, claim, "lvm")
        owned = {"ownerReferences": [{"kind": "Pod", "name": pod["name"], "controller": True}]}
        size = {"resources": {"requests": {"storage": "1Gi"}}}
        storage.patch(CLAIMS, f"default/{claim}", {"metadata": owned, "spec": size})
        create_volume(storage, claim, {"csi": {"driver": DRIVER}}, HOSTNAME, [idle])
        bind_claim(storage, claim)
        stage.run(until=83)  # Before any eviction: the simulator makes no ephemeral volumes.

        assert not stage.logged(RemovalRequested)


def an_administrator_has_emptied_a_node_to_work_on_it():
    with staged(1) as stage:
        service(stage, *stage.spare)
        stage.run(until=130)

        stage.assert_left(*stage.spare)


def the_other_node_of_a_volume_is_interrupted_during_the_removal():
    with staged(1) as stage:
        stage.at("after", "node_tainted", lambda _: interrupt(stage, stage.busy))
        SharedVolumes(stage.sim, stage.sim.rng).share_among([stage.busy, *stage.spare], 300)
        stage.run(until=130)

        assert stage.spare[0] in stage.storage["nodes"]


def a_node_with_a_volume_is_deleted(is_seen):
    """Its instance runs on, and still has the data."""
    settings = {"max_node_provision_time": timedelta(seconds=30)}
    with open_shop(None, pods=2, layout=(), pace=LEISURELY, settings=settings) as shop:
        node = next(iter(shop.storage["nodes"]))
        shop.scale(0)
        Stateful(shop.sim, shop.sim.rng).bind_volume_on(node)
        instances = {each.id for each in shop.group.counted if each.node == node}
        shop.sim.loop.after(15 if is_seen else 0, shop.storage.delete, "nodes", node)
        shop.wait(5)
        shop.sim.fleet.layout = EMBEDDED
        shop.sim.fleet.start()
        shop.wait(150)

        assert instances
        assert instances <= {each.id for each in shop.group.counted}


def another_roller_cuts_a_group_whose_idle_nodes_hold_data():
    with open_shop(TAGGED, pods=2) as shop:
        volumes = Stateful(shop.sim, shop.sim.rng)
        for node in shop.storage["nodes"]:
            volumes.bind_volume_on(node)
        shop.scale(0)
        shop.cloud.change(shop.group, suspended=["Launch"])
        shop.cloud.release(shop.group)
        shop.wait(60)
        shop.cloud.change(shop.group, version="1", tags=shop.group.tags | {TAG: "1"}, desired=1)
        shop.wait(30)

        assert shop.cloud.scaling.terminations == []


def a_foreign_roll_shows_only_on_a_node_while_the_roller_is_down():
    settings = {"scale_down_unneeded_time": timedelta(seconds=20)}
    with open_shop(None, pods=2, layout=SPLIT, pace=LEISURELY, settings=settings) as shop:
        fleet = shop.sim.fleet
        fleet.kill(next(p for p in fleet.running() if "roller" in p.follower.leading), down_s=500)
        shop.cloud.release(shop.group)
        marked = {"metadata": {"annotations": {STARTED_AT: "2026-01-01T00:00:00Z"}}}
        shop.storage.patch("nodes", next(iter(shop.storage["nodes"])), marked)
        shop.wait(30)
        shop.scale(1)
        shop.wait(90)

        assert shop.cloud.scaling.terminations == []


def counting_on(kind):
    """The actuator's simulation takes the nodes of this kind to be as good as any."""

    def credulous(cluster, **options):
        cluster = copy(cluster)
        setattr(cluster, kind, [])
        return baseline(cluster, **options)

    return drains, "baseline", credulous


def without_rule(table, name):
    return objections, table, [each for each in getattr(objections, table) if each.name != name]


_local_volume_of = ClusterState.local_volume_of


def as_if_none_were_interrupted(cluster, node, going):
    cluster = copy(cluster)
    cluster.interrupted = {}
    return _local_volume_of(cluster, node, going)


SAFEGUARDS = {
    "no room on a starting node": (
        a_newcomer_fits_only_on_a_node_that(await_gpus),
        counting_on("starting"),
    ),
    "no room on an interrupted node": (
        a_newcomer_fits_only_on_a_node_that(interrupt),
        counting_on("interrupted"),
    ),
    "no room on a node in maintenance": (
        a_newcomer_fits_only_on_a_node_that(service),
        counting_on("out_of_service"),
    ),
    "no room on a node that lacks a feature": (
        a_pod_needs_a_feature_that_only_its_node_declares,
        (shapes, "features_needed", always({})),
    ),
    "no room on a node that lacks storage": (
        a_pods_scratch_volume_could_be_made_only_on_its_own_node,
        (StoragePools, "terms_for", always([])),
    ),
    "the rule for maintenance": (
        an_administrator_has_emptied_a_node_to_work_on_it,
        without_rule("MACHINE_RULES", "in_maintenance"),
    ),
    "the rule for foreign rolls": (
        a_foreign_roll_shows_only_on_a_node_while_the_roller_is_down,
        without_rule("GROUP_RULES", "foreign_roll"),
    ),
    "no volume reached by an interrupted node": (
        the_other_node_of_a_volume_is_interrupted_during_the_removal,
        (ClusterState, "local_volume_of", as_if_none_were_interrupted),
    ),
    "the volume of a deleted Node": (
        partial(a_node_with_a_volume_is_deleted, is_seen=True),
        (rules.MachineSubject, "last_known_node", property(lambda it: it.node)),
    ),
    "the volume of a Node that was never seen": (
        partial(a_node_with_a_volume_is_deleted, is_seen=False),
        (LocalVolumes, "orphaned", always(None)),
    ),
    "protection of data from another roller's cut": (
        another_roller_cuts_a_group_whose_idle_nodes_hold_data,
        (steering, "_busy_machines", always(frozenset())),
    ),
}


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_a_scene_passes_only_with(name, monkeypatch):
    scene, patch = SAFEGUARDS[name]
    scene()

    monkeypatch.setattr(pods, "_shapes", OrderedDict())  # Cached shapes would outlast a patch.
    monkeypatch.setattr(*patch)
    with pytest.raises((AssertionError, Violation)):
        scene()
