"""The simulated controllers behave as Cluster API's do, where an autoscaler can be caught out."""

from datetime import timedelta

import pytest

from services.sandbox import manifests
from services.sandbox.clusterapi import Cause
from services.sandbox.clusterapi.admission import TOPOLOGY_NAMES, TOPOLOGY_OWNED
from services.sandbox.clusterapi.api import DELETE_MACHINE, OUTDATED
from services.sandbox.stage import now
from services.sandbox.wire import timestamp
from tests.e2e.harness import add_running_group, eventually, names, occupy

both_versions = pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])


async def patch_machine(stage, name, metadata):
    path = stage.api.machines.path(f"default/{name}")
    await stage.management.patch(path, {"metadata": metadata}, version=None)


def went(stage):
    return [(each.node, each.cause) for each in stage.controllers.deletions]


async def test_annotate_then_decrement_costs_a_busy_machine_when_the_cache_lags(stage):
    group = await add_running_group(stage, "workers", 2)
    busy, idle = names(stage.nodes())
    await occupy(stage, "app", busy)
    stage.controllers.configure(machine_cache_lag_s=5)

    await patch_machine(stage, idle, {"annotations": {DELETE_MACHINE: "yes"}})
    await stage.scale(group, 1)

    await eventually(lambda: went(stage))
    assert went(stage) == [(busy, Cause.SURPLUS)]
    assert len(stage.controllers.deletions[0].pods) == 1


async def test_a_deleting_machine_absorbs_a_decrement_and_a_foreign_finalizer_keeps_it(stage):
    group = await add_running_group(stage, "workers", 2)
    first, second = stage.machines()
    held = second.metadata.name
    await patch_machine(stage, held, {"finalizers": [*second.metadata.finalizers, "test.dev/hold"]})
    await patch_machine(stage, first.metadata.name, {"annotations": {DELETE_MACHINE: "yes"}})
    await stage.controllers.remediate(second.metadata.key)
    await eventually(lambda: len(stage.nodes()) == 1)

    await stage.scale(group, 1)

    [machine_set] = stage.controllers.manager.sets.items
    sets = stage.controllers.manager.sets.items
    await eventually(lambda: sets[machine_set].count("observedGeneration") == 2)
    assert len(stage.machines()) == 2
    assert went(stage) == [(held, Cause.REMEDIATION)]


@both_versions
async def test_a_rollout_falls_due_by_time_and_drains_within_budgets(stage, layout):
    group = await add_running_group(stage, "workers", 1)
    [old] = names(stage.nodes())
    await occupy(stage, "app", old)
    budget = manifests.disruption_budget("app")
    await stage.create(budget)
    soon = timestamp(now() + timedelta(seconds=2))

    spec = {"rolloutAfter": soon} if layout == "v1beta1" else {"rollout": {"after": soon}}
    await stage.patch(group, {"spec": spec})

    nodes = stage.controllers.manager.nodes.items
    await eventually(lambda: nodes[old].spec.unschedulable)
    assert nodes[old].has_taint(OUTDATED)
    assert went(stage) == [(old, Cause.OLD_SET_SURPLUS)]
    await eventually(lambda: stage.group("workers").count("replicas") == 2)
    assert [pod.spec.node_name for pod in stage.running("app")] == [old]
    await stage.delete(budget)
    await eventually(lambda: old not in nodes and stage.running("app"))
    assert stage.group("workers").revision == 2


@both_versions
async def test_replicas_are_defaulted_and_a_topology_reverts_them(stage, layout):
    owned = {TOPOLOGY_OWNED: "", TOPOLOGY_NAMES["machineDeployments"]: "pinned"}
    group = await stage.add_group("workers", replicas=None, size=(2, 5), labels=owned)
    await eventually(lambda: stage.replicas("workers") == 2)
    workers = {"machineDeployments": [{"class": "default", "name": "pinned", "replicas": 3}]}
    named = {"class": "c"} if layout == "v1beta1" else {"classRef": {"name": "c"}}
    topology = {**named, "version": "v1.34.0", "workers": workers}
    await stage.patch(manifests.cluster(version=layout), {"spec": {"topology": topology}})
    await eventually(lambda: stage.replicas("workers") == 3)
    generation = stage.group("workers").metadata.generation

    await stage.scale(group, 5)

    await eventually(lambda: stage.group("workers").metadata.generation == generation + 2)
    assert stage.replicas("workers") == 3


@both_versions
async def test_a_paused_cluster_stores_a_count_and_acts_on_it_when_resumed(stage, layout):
    cluster = manifests.cluster(version=layout)
    await stage.patch(cluster, {"spec": {"paused": True}})
    await eventually(
        lambda: stage.controllers.manager.clusters.items["default/sandbox"].spec["paused"]
    )

    await stage.add_group("workers", replicas=1)

    await eventually(
        lambda: stage.group("workers") and "Paused" in str(stage.group("workers").status)
    )
    assert stage.controllers.manager.sets.items == {}
    await stage.patch(cluster, {"spec": {"paused": False}})
    await eventually(stage.nodes)


@both_versions
async def test_a_failed_machine_says_why_and_is_replaced_once_remediated(stage):
    stage.controllers.configure(failure_message="no quota")
    await stage.add_group("workers", replicas=1)
    await eventually(lambda: any("no quota" in str(each.status) for each in stage.machines()))

    stage.controllers.configure(failure_message=None, remediate_after_s=2)

    await eventually(stage.nodes)
    assert went(stage) == [("", Cause.REMEDIATION)]


@both_versions
async def test_a_pool_with_no_machines_drops_a_node_without_draining_it(stage):
    pool = await add_running_group(stage, "pool", 2, "MachinePool")
    await stage.create(manifests.deployment("app", 2, cpu="3"))
    await eventually(lambda: len(stage.running()) == 2)

    await stage.scale(pool, 1)

    await eventually(lambda: len(stage.nodes()) == len(stage.group("pool").spec.provider_ids) == 1)
    [deletion] = stage.controllers.deletions
    assert (deletion.cause, len(deletion.pods), stage.machines()) == (Cause.SURPLUS, 1, [])
