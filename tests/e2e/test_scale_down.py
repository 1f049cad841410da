"""An idle node is drained and deleted by name, and only when that is safe."""

import asyncio

import pytest

from services.actuator.reports.kube_events import EVENTS
from services.kube.objects import Object
from services.sandbox import manifests
from services.sandbox.clusterapi import Cause
from services.sandbox.clusterapi.api import DELETE_MACHINE
from services.sandbox.kubelet import STOP_SECONDS
from tests.e2e.admission import POLICY, denying_evictions
from tests.e2e.harness import (
    HASTY,
    PATIENCE_S,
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
from tests.fakes import builders


class Event(Object):
    reason: str = ""
    type: str = ""
    message: str = ""


@pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])
async def test_the_drained_machine_goes_though_cluster_api_would_pick_another(sandbox, embedded):
    await add_running_group(sandbox, "workers", 2)
    busy, underused = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    await occupy(sandbox, "small", underused, cpu="500m")
    # The busy Machine comes first by name, bears a stale annotation, and is seen late.
    stale = {"metadata": {"annotations": {DELETE_MACHINE: "yes"}}}
    await sandbox.management.patch(
        sandbox.api.machines.path(f"default/{busy}"), stale, version=None
    )
    sandbox.controllers.configure(machine_cache_lag_s=0.7)

    embedded(*HASTY)

    await eventually(lambda: names(sandbox.machines()) == [busy] and sandbox.running("small"))
    assert deleted_by_name(sandbox) == [underused]
    assert sandbox.replicas("workers") == 1


async def test_a_group_in_rollout_is_left_alone_but_still_grows(sandbox, distributed):
    await add_running_group(sandbox, "calm", 3)
    rolling = await add_running_group(sandbox, "rolling", 3, strategy={"type": "OnDelete"})
    await sandbox.create(work("resident", 1, "rolling", cpu="100m"))
    await eventually(lambda: sandbox.running("resident"))
    resident, held = names(sandbox.running("resident")), names(sandbox.nodes("rolling"))
    await sandbox.roll_out(rolling)
    marked = record_marks(sandbox)

    tidemark = distributed(*HASTY)

    await eventually(lambda: not sandbox.machines("calm"))
    assert sandbox.replicas("rolling") == 3
    await sandbox.create(work("more", 4, "rolling", cpu="3"))
    await eventually(lambda: len(sandbox.running("more")) == 4)
    assert sandbox.replicas("rolling") == 4
    assert sorted(marked) == deleted_by_name(sandbox)
    assert marked.isdisjoint(held)
    assert names(sandbox.running("resident")) == resident
    assert await tidemark.events("hold_placed", group="MachineDeployment/default/rolling")


async def test_a_rollout_that_begins_mid_drain_aborts_the_removal(sandbox, distributed):
    group = await add_running_group(sandbox, "workers", 2, strategy={"type": "OnDelete"})
    busy, underused = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    await occupy(sandbox, "slow", underused, cpu="500m", annotations={STOP_SECONDS: "20"})
    tidemark = distributed(*HASTY)
    await eventually(lambda: any(pod.metadata.deletion_timestamp for pod in sandbox.pods("slow")))
    assert leftovers(sandbox) == [underused]

    await sandbox.roll_out(group)

    aborted = await tidemark.logged("removal_aborted")
    assert aborted["reason"]["kind"] in ("vetoed", "held")
    await eventually(lambda: not leftovers(sandbox))
    assert sandbox.controllers.deletions == []
    assert sandbox.replicas("workers") == 2


async def test_a_disruption_budget_of_zero_keeps_its_node(sandbox, embedded):
    await add_running_group(sandbox, "workers", 3)
    busy, guarded, unguarded = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    await occupy(sandbox, "guarded", guarded, cpu="100m")
    await occupy(sandbox, "unguarded", unguarded, cpu="200m")
    budget = builders.disruption_budget("guarded")
    await sandbox.create(budget)
    marked = record_marks(sandbox)

    embedded(*HASTY)

    await eventually(lambda: names(sandbox.machines()) == [busy, guarded])
    assert marked == {unguarded}

    await sandbox.delete(budget)
    await eventually(lambda: names(sandbox.machines()) == [busy])


async def test_a_pod_that_binds_just_after_the_taint_keeps_its_node(sandbox, embedded):
    await add_running_group(sandbox, "workers", 1)
    [node] = names(sandbox.nodes())
    tidemark = embedded(*HASTY[:2], "--node-delete-delay-after-taint=6s")
    await eventually(lambda: any(map(is_marked, sandbox.nodes())))

    await sandbox.create(manifests.deployment("late", 1, nodeName=node))

    await tidemark.logged("removal_aborted")
    await eventually(lambda: not leftovers(sandbox) and sandbox.running("late"))
    assert [pod.spec.node_name for pod in sandbox.running("late")] == [node]
    assert node not in [each.node for each in sandbox.controllers.deletions]


async def test_a_policy_that_denies_an_eviction_is_named_and_keeps_no_other_node(sandbox, embedded):
    await add_running_group(sandbox, "workers", 3)
    busy, guarded, free = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    await occupy(sandbox, "guarded", guarded, cpu="100m")
    await occupy(sandbox, "free", free, cpu="200m")
    named = f"the ValidatingAdmissionPolicy {POLICY} (HTTP 403)"

    async with denying_evictions(sandbox, "guarded", message="the token is s3cret"):
        tidemark = embedded(*HASTY)
        await eventually(lambda: names(sandbox.machines()) == [busy, guarded])
        aborted = await tidemark.logged("removal_aborted")
        event = await failure_on_a_node(sandbox)
        why = await tidemark.cli("why", "node", guarded, "--json")

    [warning] = tidemark.said("removal aborted", level="warning")
    assert aborted["reason"]["denial"] == {"status": 403, "by": "policy", "name": POLICY}
    assert event.type == "Warning"
    for text in (warning["cause"], event.message, why):
        assert named in text and "s3cret" not in text


async def failure_on_a_node(sandbox):
    async with asyncio.timeout(PATIENCE_S):
        while True:
            for event in await sandbox.workload.list(EVENTS.path("default/"), Event):
                if event.reason == "ScaleDownFailed" and "was denied" in event.message:
                    return event
            await asyncio.sleep(0.2)


async def test_a_machine_under_remediation_does_not_absorb_a_removal(sandbox, embedded):
    await add_running_group(sandbox, "workers", 3, size=(2, 3))
    sick, busy, idle = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    await occupy(sandbox, "patient", sick, cpu="3", annotations={STOP_SECONDS: "0"})
    sandbox.controllers.configure(terminate_s=2)
    marked = record_marks(sandbox)
    embedded(*HASTY[:2], "--node-delete-delay-after-taint=1s")
    await eventually(lambda: idle in marked)

    await sandbox.controllers.remediate(f"default/{sick}")

    await eventually(lambda: sick not in names(sandbox.machines()) and len(sandbox.running()) == 2)
    await eventually(
        lambda: not leftovers(sandbox) and len(sandbox.nodes()) == sandbox.replicas("workers")
    )
    others = [each for each in sandbox.controllers.deletions if each.cause != Cause.REMEDIATION]
    assert all(each.cause == Cause.API and not each.pods for each in others)
    assert busy in names(sandbox.nodes())
