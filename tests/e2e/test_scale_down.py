"""An idle node is drained and deleted by name, and only when that is safe."""

import pytest

from services.sandbox import manifests
from services.sandbox.clusterapi import Cause
from services.sandbox.clusterapi.api import DELETE_MACHINE
from services.sandbox.kubelet import STOP_SECONDS
from tests.e2e.harness import (
    HASTY,
    add_running_group,
    deleted_by_name,
    eventually,
    is_marked,
    leftovers,
    names,
    occupy,
    record_marks,
    work,
)


@pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])
async def test_the_drained_machine_goes_though_cluster_api_would_pick_another(stage, embedded):
    await add_running_group(stage, "workers", 2)
    busy, underused = names(stage.nodes())
    await occupy(stage, "big", busy, cpu="3")
    await occupy(stage, "small", underused, cpu="500m")
    # The busy Machine comes first by name, bears a stale annotation, and is seen late.
    stale = {"metadata": {"annotations": {DELETE_MACHINE: "yes"}}}
    await stage.management.patch(stage.api.machines.path(f"default/{busy}"), stale, version=None)
    stage.controllers.configure(machine_cache_lag_s=0.7)

    embedded(*HASTY)

    await eventually(lambda: names(stage.machines()) == [busy] and stage.running("small"))
    assert deleted_by_name(stage) == [underused]
    assert stage.replicas("workers") == 1


async def test_a_group_in_rollout_is_left_alone_but_still_grows(stage, distributed):
    await add_running_group(stage, "calm", 3)
    rolling = await add_running_group(stage, "rolling", 3, strategy={"type": "OnDelete"})
    await stage.create(work("resident", 1, "rolling", cpu="100m"))
    await eventually(lambda: stage.running("resident"))
    resident, held = names(stage.running("resident")), names(stage.nodes("rolling"))
    await stage.roll_out(rolling)
    marked = record_marks(stage)

    tidemark = distributed(*HASTY)

    await eventually(lambda: not stage.machines("calm"))
    assert stage.replicas("rolling") == 3
    await stage.create(work("more", 4, "rolling", cpu="3"))
    await eventually(lambda: len(stage.running("more")) == 4)
    assert stage.replicas("rolling") == 4
    assert sorted(marked) == deleted_by_name(stage)
    assert marked.isdisjoint(held)
    assert names(stage.running("resident")) == resident
    assert await tidemark.events("hold_placed", group="MachineDeployment/default/rolling")


async def test_a_rollout_that_begins_mid_drain_aborts_the_removal(stage, distributed):
    group = await add_running_group(stage, "workers", 2, strategy={"type": "OnDelete"})
    busy, underused = names(stage.nodes())
    await occupy(stage, "big", busy, cpu="3")
    await occupy(stage, "slow", underused, cpu="500m", annotations={STOP_SECONDS: "2"})
    tidemark = distributed(*HASTY)
    await eventually(lambda: any(pod.metadata.deletion_timestamp for pod in stage.pods("slow")))
    assert leftovers(stage) == [underused]

    await stage.roll_out(group)

    aborted = await tidemark.logged("removal_aborted")
    assert aborted["reason"]["kind"] in ("vetoed", "held")
    await eventually(lambda: not leftovers(stage))
    assert stage.controllers.deletions == []
    assert stage.replicas("workers") == 2


async def test_a_disruption_budget_of_zero_keeps_its_node(stage, embedded):
    await add_running_group(stage, "workers", 3)
    busy, guarded, unguarded = names(stage.nodes())
    await occupy(stage, "big", busy, cpu="3")
    await occupy(stage, "guarded", guarded, cpu="100m")
    await occupy(stage, "unguarded", unguarded, cpu="200m")
    budget = manifests.disruption_budget("guarded")
    await stage.create(budget)
    marked = record_marks(stage)

    embedded(*HASTY)

    await eventually(lambda: names(stage.machines()) == [busy, guarded])
    assert marked == {unguarded}

    await stage.delete(budget)
    await eventually(lambda: names(stage.machines()) == [busy])


async def test_a_pod_that_binds_just_after_the_taint_keeps_its_node(stage, embedded):
    await add_running_group(stage, "workers", 1)
    [node] = names(stage.nodes())
    tidemark = embedded(*HASTY[:2], "--node-delete-delay-after-taint=2s")
    await eventually(lambda: any(map(is_marked, stage.nodes())))

    await stage.create(manifests.deployment("late", 1, nodeName=node))

    await tidemark.logged("removal_aborted")
    await eventually(lambda: not leftovers(stage))
    assert [pod.spec.node_name for pod in stage.running("late")] == [node]
    assert stage.controllers.deletions == []


async def test_a_machine_under_remediation_does_not_absorb_a_removal(stage, embedded):
    await add_running_group(stage, "workers", 3, size=(2, 3))
    sick, busy, idle = names(stage.nodes())
    await occupy(stage, "big", busy, cpu="3")
    await occupy(stage, "patient", sick, cpu="3", annotations={STOP_SECONDS: "0"})
    stage.controllers.configure(terminate_s=2)
    marked = record_marks(stage)
    embedded(*HASTY[:2], "--node-delete-delay-after-taint=1s")
    await eventually(lambda: idle in marked)

    await stage.controllers.remediate(f"default/{sick}")

    await eventually(lambda: sick not in names(stage.machines()) and len(stage.running()) == 2)
    await eventually(
        lambda: not leftovers(stage) and len(stage.nodes()) == stage.replicas("workers")
    )
    others = [each for each in stage.controllers.deletions if each.cause != Cause.REMEDIATION]
    assert all(each.cause == Cause.API and not each.pods for each in others)
    assert busy in names(stage.nodes())
