"""Consolidation, spot and back, and repair, with the real scheduler placing the evicted pods."""

import asyncio

from events.cluster import DO_NOT_DISRUPT
from services.kube.objects import NODES, PODS, Object
from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL, now
from services.sandbox.kubelet import STOP_SECONDS, set_node_ready
from tests.e2e.harness import (
    HASTY,
    add_running_group,
    deleted_by_name,
    eventually,
    leftovers,
    names,
    occupy,
    record_marks,
)

EAGER = {"move-only-ready-pods": "true", "move-after": "1s", "move-cooldown": "1s"}
NO_CAPACITY = "failed to run instance: InsufficientInstanceCapacity: none in this zone"


def declared(name, cpu, tags):
    own = {f"tidemark.dev/{key}": text for key, text in tags.items()}
    annotations = manifests.capacity_annotations(cpu, labels={POOL_LABEL: name}) | own
    return {"cpu": cpu, "annotations": annotations}


def homes(sandbox, app):
    return [pod.spec.node_name for pod in sandbox.running(app)]


class Told(Object):
    reason: str = ""
    message: str = ""


async def told(sandbox, reason, words):
    """Waits for such a Kubernetes Event."""
    for _ in range(90):
        events = await sandbox.workload.list("/api/v1/namespaces/default/events", Told)
        if any(each.reason == reason and words in each.message for each in events):
            return
        await asyncio.sleep(0.5)
    raise AssertionError(f"no Event {reason} says {words!r}")


async def test_busy_nodes_give_way_to_fewer_and_cheaper_ones_but_not_those_that_ask_to_stay(
    sandbox, embedded
):
    tags = {"consolidate": "true", "price": "0.2", **EAGER}
    await add_running_group(sandbox, "dear", 4, **declared("dear", "4", tags))
    first, second, asks, has_asker = names(sandbox.nodes())
    for app, node in (("one", first), ("two", second), ("three", asks)):
        await occupy(sandbox, app, node, cpu="2500m")
    await occupy(sandbox, "job", has_asker, cpu="2500m", annotations={DO_NOT_DISRUPT: "true"})
    annotation = {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}
    await sandbox.workload.patch(NODES.path(asks), annotation, version=None)
    await sandbox.add_group("large", **declared("large", "6", {"price": "0.3"}))
    marked = record_marks(sandbox)

    tidemark = embedded(*HASTY)

    await eventually(lambda: names(sandbox.machines("dear")) == [asks, has_asker])
    [new] = names(sandbox.nodes("large"))
    await eventually(lambda: homes(sandbox, "one") == homes(sandbox, "two") == [new])
    assert deleted_by_name(sandbox) == sorted(marked) == [first, second]
    await tidemark.removals_ended()
    assert "take its pods for less" in " ".join((await tidemark.cli("why", "node", first)).split())
    steps = await tidemark.cli("sql", "SELECT reason FROM history WHERE reason IS NOT NULL")
    assert steps.count("consolidated") == 2
    assert "move_claim" in steps
    await told(sandbox, "Moving", "saves 0.1 of 0.4 an hour")

    # The room that a pod leaves is enough for a node that is above the threshold.
    await sandbox.workload.patch(
        NODES.path(asks), {"metadata": {"annotations": None}}, version=None
    )
    await sandbox.scale(manifests.deployment("one"), 0)
    await eventually(lambda: names(sandbox.machines("dear")) == [has_asker])
    await eventually(lambda: homes(sandbox, "three") == [new] and not leftovers(sandbox))
    assert sandbox.replicas("large") == 1


async def test_scale_down_keeps_evicted_pods_off_the_node_that_goes_next(sandbox, embedded):
    await add_running_group(sandbox, "pool", 3, **declared("pool", "4", {}))
    *going, stays = names(sandbox.nodes())
    await occupy(sandbox, "large", stays, cpu="2500m")
    for app, node in zip(("one", "two"), going, strict=True):
        await occupy(sandbox, app, node, cpu="500m")

    tidemark = embedded(
        *HASTY, "--drain-parallelism-per-workload=false", "--node-delete-delay-after-taint=1s"
    )

    await eventually(lambda: names(sandbox.nodes()) == [stays])
    await eventually(lambda: homes(sandbox, "one") == homes(sandbox, "two") == [stays])
    assert [len(each["pods"]) for each in await tidemark.events("drain_started")] == [1, 1]
    assert not sandbox.nodes()[0].spec.taints


async def test_demand_falls_back_moves_back_outruns_an_interruption_and_survives_a_dead_node(
    sandbox, embedded
):
    spot = {"price": "0.05", "replace-interrupted": "true", "repair": "true", "repair-after": "1s"}
    await sandbox.add_group("spot", **declared("spot", "4", spot))
    await sandbox.add_group("sure", **declared("sure", "4", {"move-back": "true", **EAGER}))
    sandbox.controllers.configure("default/spot", never_boots=True)
    await sandbox.create(manifests.deployment("web", 1, cpu="3"))
    tidemark = embedded(
        *HASTY,
        "--initial-node-group-backoff-duration=4s",
        "--scale-down-unneeded-time=5s",
        "--max-graceful-termination-sec=1",
    )

    # A current Cluster API tells of a stock-out only in a condition.
    await eventually(lambda: sandbox.machines("spot"))
    condition = {"type": "InfrastructureReady", "status": "False", "reason": "NotReady"}
    condition |= {"message": NO_CAPACITY, "lastTransitionTime": "2030-01-01T00:00:00Z"}
    [refused] = sandbox.machines("spot")
    path = sandbox.api.machines.path(refused.metadata.key)
    status = {"status": {"conditions": [condition]}}
    await sandbox.management.patch(f"{path}/status", status, version=None)
    # A probe may have asked for another by the time that this one has gone.
    await eventually(lambda: refused.metadata.name not in names(sandbox.machines("spot")))
    await eventually(lambda: sandbox.running("web"))
    [fallback] = homes(sandbox, "web")
    assert fallback.startswith("sure")

    sandbox.controllers.configure("default/spot", never_boots=False)
    await eventually(lambda: not sandbox.machines("sure") and sandbox.running("web"))
    [interrupted] = names(sandbox.nodes("spot"))

    notice = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
    await sandbox.workload.patch(
        NODES.path(interrupted), {"spec": {"taints": [notice]}}, version=None
    )
    await eventually(
        lambda: interrupted not in names(sandbox.machines()) and sandbox.running("web")
    )
    assert {fallback, interrupted} <= set(deleted_by_name(sandbox))
    [dead] = homes(sandbox, "web")
    await told(sandbox, "Interrupted", "spot-itn")

    # With no kubelet, no pod finishes terminating. Kubernetes gives one its whole grace period.
    stuck = {"metadata": {"annotations": {STOP_SECONDS: "3600"}}}
    slow = {"terminationGracePeriodSeconds": 3600, **stuck["metadata"]}
    await occupy(sandbox, "slow", dead, cpu="100m", **slow)
    await sandbox.scale(manifests.deployment("slow"), 0)
    await sandbox.workload.patch(
        PODS.path(sandbox.running("web")[0].metadata.key), stuck, version=None
    )
    await set_node_ready(sandbox.workload, dead, False, now())
    await eventually(lambda: dead not in names(sandbox.machines()), 90)
    await eventually(lambda: homes(sandbox, "web") not in ([], [dead]))
    reasons = [each["reason"]["kind"] for each in await tidemark.events("removal_requested")]
    assert [kind for kind in reasons if kind != "launch_failed"][:3] == [
        "moved",
        "interrupted",
        "broken",
    ]
    await tidemark.removals_ended()
    assert "stayed unready" in " ".join((await tidemark.cli("why", "node", dead)).split())
