"""Clusters that are less tidy than a seed makes them. Each run ends with every rule checked."""

import random
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from events.intents import GroupAdopted
from events.outcomes import RemovalAborted
from services.actuator.removal.checks import RemovalChecks
from services.cluster.local_volumes import LocalVolumes
from services.disruption import objections
from services.sandbox import manifests
from services.sandbox.aws import Behaviour
from services.sandbox.aws.model import TYPES, ZONES
from services.sandbox.clusterapi import api
from tests.sim import scenes
from tests.sim.aws.shop import open_shop
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.stateful import Stateful
from tests.sim.kube.pods import is_serving, taints_of
from tests.sim.kube.storage import key_of
from tests.sim.simulation import Simulation

ZONE = "topology.kubernetes.io/zone"


def stateful(scene):
    return Stateful(scene.sim, random.Random(0))


def an_empty_node_holds_a_volume(scene):
    feature = stateful(scene)
    scene.later(1, scene.sim.demand.scale, "small", 0)
    scene.later(200, feature.release, feature.bind_volume_on(scene.idle), scene.idle)
    scenes.a_calm_removal(scene)


def a_volume_is_bound_behind_the_watchers_back(scene):
    def bind(_):
        lags = scene.sim.cluster.network.lag_s
        lags["persistentvolumes"] = 25
        scene.later(60, lags.clear)
        scene.later(100, feature.release, feature.bind_volume_on(scene.idle), scene.idle)

    feature = stateful(scene)
    scene.at("after", "node_tainted", bind)


ALL_BUT_THE_JOB_RULE = [each for each in objections.POD_RULES if each.name != "unfinished_job"]


def a_job_runs_on_an_idle_node(scene):
    feature = stateful(scene)
    # With no wait for Jobs, only the rule keeps the node.
    feature.amend_policies(lambda old: replace(old, defaults=old.defaults | {"job-wait": "0"}))
    feature.run_job_on(scene.idle, length_s=200)
    scenes.a_calm_removal(scene)


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(
    ("scene", "guard"),
    [
        (an_empty_node_holds_a_volume, (LocalVolumes, "keeping", lambda *_: None)),
        (a_volume_is_bound_behind_the_watchers_back, (RemovalChecks, "_has_no_data", AsyncMock())),
        (a_job_runs_on_an_idle_node, (objections, "POD_RULES", ALL_BUT_THE_JOB_RULE)),
    ],
)
def test_data_and_unfinished_work_keep_a_node(scene, guard, guarded, monkeypatch):
    if guarded:
        scenes.play(scene)
        return
    monkeypatch.setattr(*guard)

    with pytest.raises(Violation) as caught:
        scenes.play(scene)

    assert caught.value.rule is Rule.KEPT


def test_a_group_that_loses_its_bounds_during_a_drain_has_its_node_back_at_once():
    def direct(scene):
        def unmanage(_):
            annotate(dict.fromkeys((api.MIN_SIZE, api.MAX_SIZE)))
            scene.later(5, look)

        def look():
            node = scene.storage["nodes"][scene.idle]
            aborts = [e for e in scene.sim.auditor.entries if isinstance(e.event, RemovalAborted)]
            seen.append((taints_of(node), node["spec"].get("unschedulable"), len(aborts)))
            annotate({api.MIN_SIZE: "0", api.MAX_SIZE: "5"})

        def annotate(annotations):
            scene.edit_group(metadata={"annotations": annotations})

        scene.at("after", "POST eviction", unmanage)

    seen = []
    scenes.play(direct)

    assert seen == [([], None, 1)]


@pytest.mark.parametrize("world", ["clusterapi", "aws"])
def test_nothing_is_written_to_a_group_whose_nodes_are_in_another_cluster(world):
    with Simulation(0, world) as sim:
        sim.calm_at = float("inf")
        sim.world.add_group("theirs", 3)
        sim.loop.run_until(120)
        nodes = list(sim.cluster.storage["nodes"])
        for node in nodes:
            sim.cluster.storage.delete("nodes", node)
        sim.demand.add("waiting", 9, cpu="3")

        sim.fleet.start()
        sim.loop.run_until(1200)

        assert len(nodes) == len(sim.auditor.state.machines) == 3
        assert not any(isinstance(each.event, GroupAdopted) for each in sim.auditor.entries)
        assert not any(sim.referee.tally[write] for write in ("deleted", "raised", "lowered"))
        assert any("warns" in line and "--kubeconfig" in line for line in sim.trace.lines())


def test_instances_that_never_join_a_new_group_stay_until_a_person_deletes_them():
    with open_shop(None, pods=0, behaviour=Behaviour(never_joins=True)) as shop:
        shop.scale(2)
        shop.until(lambda: shop.intent is None)
        shop.wait(900)

        assert (shop.group.desired, shop.cloud.scaling.terminations) == (2, [])


def test_gpu_instances_with_no_device_plugin_stop_no_scaling():
    def without_gpus(change):
        if change.old is None:
            no_gpus = {"allocatable": {"nvidia.com/gpu": None}}
            shop.sim.loop.after(
                0, shop.storage.patch, "nodes", key_of(change.new), {"status": no_gpus}
            )

    gpu_type = next(name for name, kind in TYPES.items() if kind.gpus and kind.cores == 4)
    with open_shop(None, pods=0, instance_type=gpu_type) as shop:
        shop.storage.listeners["nodes"].append(without_gpus)
        for pods in (4, 5, 1):
            shop.scale(pods)
            shop.until(lambda pods=pods: shop.rests_at(pods), patience_s=600)
            shop.wait(300)
        shop.settle()


def test_a_declared_taint_that_an_agent_lifts_stops_no_growth():
    def lift(change):
        if change.old is None:
            shop.sim.loop.after(
                50, shop.storage.patch, "nodes", key_of(change.new), {"spec": {"taints": None}}
            )

    with open_shop(None, pods=0, pool="gpu") as shop:
        shop.storage.listeners["nodes"].append(lift)
        shop.cloud.scaling.set_count(shop.group, 1, "a person")
        shop.scale(1)
        shop.until(lambda: shop.rests_at(1))

        shop.scale(3)
        shop.until(lambda: shop.running == 3, patience_s=300)

        assert shop.rests_at(3)


@pytest.mark.parametrize(("nodes", "most"), [(2, 3), (3, 6)])
def test_a_group_of_three_zones_grows_for_a_pod_that_needs_one_of_them(nodes, most):
    with open_shop(None, pods=nodes, zones=ZONES[:3], max_size=9) as shop:
        used = {instance.zone for instance in shop.group.counted}
        zone = min(ZONES[:3], key=used.__contains__)
        zonal = manifests.deployment("zonal", 1, cpu="3", node_selector={ZONE: zone})
        shop.storage.create("replicasets", zonal | {"kind": "ReplicaSet"})

        shop.until(
            lambda: all(map(is_serving, shop.storage["pods"].values())) and shop.running > nodes,
            patience_s=300,
        )

        assert shop.group.desired == most
