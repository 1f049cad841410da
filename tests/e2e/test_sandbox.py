"""The simulated controllers behave as Cluster API's do, where an autoscaler can be caught out."""

from datetime import timedelta

import pytest

from services.sandbox import manifests
from services.sandbox.cluster import now
from services.sandbox.clusterapi import Cause
from services.sandbox.clusterapi.admission import TOPOLOGY_NAMES, TOPOLOGY_OWNED
from services.sandbox.clusterapi.api import DELETE_MACHINE, OUTDATED
from services.sandbox.wire import timestamp
from tests.e2e.harness import add_running_group, eventually, names, occupy
from tests.fakes import builders

both_versions = pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])


async def patch_machine(sandbox, name, metadata):
    path = sandbox.api.machines.path(f"default/{name}")
    await sandbox.management.patch(path, {"metadata": metadata}, version=None)


def went(sandbox):
    return [(each.node, each.cause) for each in sandbox.controllers.deletions]


async def test_annotate_then_decrement_costs_a_busy_machine_when_the_cache_lags(sandbox):
    group = await add_running_group(sandbox, "workers", 2)
    busy, idle = names(sandbox.nodes())
    await occupy(sandbox, "app", busy)
    sandbox.controllers.configure(machine_cache_lag_s=5)

    await patch_machine(sandbox, idle, {"annotations": {DELETE_MACHINE: "yes"}})
    await sandbox.scale(group, 1)

    await eventually(lambda: went(sandbox))
    assert went(sandbox) == [(busy, Cause.SURPLUS)]
    assert len(sandbox.controllers.deletions[0].pods) == 1


async def test_a_deleting_machine_absorbs_a_decrement_and_a_foreign_finalizer_keeps_it(sandbox):
    group = await add_running_group(sandbox, "workers", 2)
    first, second = sandbox.machines()
    held = second.metadata.name
    await patch_machine(
        sandbox, held, {"finalizers": [*second.metadata.finalizers, "test.dev/hold"]}
    )
    await patch_machine(sandbox, first.metadata.name, {"annotations": {DELETE_MACHINE: "yes"}})
    await sandbox.controllers.remediate(second.metadata.key)
    await eventually(lambda: len(sandbox.nodes()) == 1)

    await sandbox.scale(group, 1)

    [machine_set] = sandbox.controllers.manager.sets.items
    sets = sandbox.controllers.manager.sets.items
    await eventually(lambda: sets[machine_set].count("observedGeneration") == 2)
    assert len(sandbox.machines()) == 2
    assert went(sandbox) == [(held, Cause.REMEDIATION)]


@both_versions
async def test_a_rollout_falls_due_by_time_and_drains_within_budgets(sandbox, layout):
    group = await add_running_group(sandbox, "workers", 1)
    [old] = names(sandbox.nodes())
    await occupy(sandbox, "app", old)
    budget = builders.disruption_budget("app")
    await sandbox.create(budget)
    soon = timestamp(now() + timedelta(seconds=2))

    spec = {"rolloutAfter": soon} if layout == "v1beta1" else {"rollout": {"after": soon}}
    await sandbox.patch(group, {"spec": spec})

    nodes = sandbox.controllers.manager.nodes.items
    await eventually(lambda: nodes[old].spec.unschedulable)
    assert nodes[old].has_taint(OUTDATED)
    assert went(sandbox) == [(old, Cause.OLD_SET_SURPLUS)]
    await eventually(lambda: sandbox.group("workers").count("replicas") == 2)
    assert [pod.spec.node_name for pod in sandbox.running("app")] == [old]
    await sandbox.delete(budget)
    await eventually(lambda: old not in nodes and sandbox.running("app"))
    assert sandbox.group("workers").revision == 2


@both_versions
async def test_replicas_are_defaulted_and_a_topology_reverts_them(sandbox, layout):
    owned = {TOPOLOGY_OWNED: "", TOPOLOGY_NAMES["machineDeployments"]: "pinned"}
    group = await sandbox.add_group("workers", replicas=None, size=(2, 5), labels=owned)
    await eventually(lambda: sandbox.replicas("workers") == 2)
    workers = {"machineDeployments": [{"class": "default", "name": "pinned", "replicas": 3}]}
    named = {"class": "c"} if layout == "v1beta1" else {"classRef": {"name": "c"}}
    topology = {**named, "version": "v1.34.0", "workers": workers}
    await sandbox.patch(manifests.cluster(version=layout), {"spec": {"topology": topology}})
    await eventually(lambda: sandbox.replicas("workers") == 3)
    generation = sandbox.group("workers").metadata.generation

    await sandbox.scale(group, 5)

    await eventually(lambda: sandbox.group("workers").metadata.generation == generation + 2)
    assert sandbox.replicas("workers") == 3


@both_versions
async def test_a_paused_cluster_stores_a_count_and_acts_on_it_when_resumed(sandbox, layout):
    cluster = manifests.cluster(version=layout)
    await sandbox.patch(cluster, {"spec": {"paused": True}})
    await eventually(
        lambda: sandbox.controllers.manager.clusters.items["default/sandbox"].spec["paused"]
    )

    await sandbox.add_group("workers", replicas=1)

    await eventually(
        lambda: sandbox.group("workers") and "Paused" in str(sandbox.group("workers").status)
    )
    assert sandbox.controllers.manager.sets.items == {}
    await sandbox.patch(cluster, {"spec": {"paused": False}})
    await eventually(sandbox.nodes)


@both_versions
async def test_a_failed_machine_says_why_and_is_replaced_once_remediated(sandbox):
    sandbox.controllers.configure(failure_message="no quota")
    await sandbox.add_group("workers", replicas=1)
    await eventually(lambda: any("no quota" in str(each.status) for each in sandbox.machines()))

    sandbox.controllers.configure(failure_message=None, remediate_after_s=2)
    await eventually(lambda: went(sandbox))
    sandbox.controllers.configure(remediate_after_s=None)

    await eventually(sandbox.nodes)
    assert went(sandbox) == [("", Cause.REMEDIATION)]


@both_versions
async def test_a_pool_with_no_machines_drops_a_node_without_draining_it(sandbox):
    pool = await add_running_group(sandbox, "pool", 2, "MachinePool")
    await sandbox.create(manifests.deployment("app", 2, cpu="3"))
    await eventually(lambda: len(sandbox.running()) == 2)

    await sandbox.scale(pool, 1)

    await eventually(
        lambda: len(sandbox.nodes()) == len(sandbox.group("pool").spec.provider_ids) == 1
    )
    [deletion] = sandbox.controllers.deletions
    assert (deletion.cause, len(deletion.pods), sandbox.machines()) == (Cause.SURPLUS, 1, [])
