"""Consolidation, spot and back, and repair, with the real scheduler placing the evicted pods."""

import asyncio

from events.cluster import DO_NOT_DISRUPT
from services.kube.objects import NODES, PODS, Object
from services.sandbox import manifests
from services.sandbox.kubelet import STOP_SECONDS, set_node_ready
from services.sandbox.stage import POOL_LABEL, now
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

EAGER = {"move-after": "1s", "move-cooldown": "1s"}
NO_CAPACITY = "failed to run instance: InsufficientInstanceCapacity: none in this zone"


def declared(name, cpu, tags):
    own = {f"tidemark.dev/{key}": text for key, text in tags.items()}
    annotations = manifests.capacity_annotations(cpu, labels={POOL_LABEL: name}) | own
    return {"cpu": cpu, "annotations": annotations}


def homes(stage, app):
    return [pod.spec.node_name for pod in stage.running(app)]


class Told(Object):
    reason: str = ""
    message: str = ""


async def told(stage, reason, words):
    """Waits for such a Kubernetes Event."""
    for _ in range(90):
        events = await stage.workload.list("/api/v1/namespaces/default/events", Told)
        if any(each.reason == reason and words in each.message for each in events):
            return
        await asyncio.sleep(0.5)
    raise AssertionError(f"no Event {reason} says {words!r}")


async def test_busy_nodes_give_way_to_fewer_and_cheaper_ones_but_not_those_that_ask_to_stay(
    stage, embedded
):
    tags = {"consolidate": "true", "price": "0.2", **EAGER}
    await add_running_group(stage, "dear", 4, **declared("dear", "4", tags))
    first, second, asks, has_asker = names(stage.nodes())
    for app, node in (("one", first), ("two", second), ("three", asks)):
        await occupy(stage, app, node, cpu="2500m")
    await occupy(stage, "job", has_asker, cpu="2500m", annotations={DO_NOT_DISRUPT: "true"})
    annotation = {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}
    await stage.workload.patch(NODES.path(asks), annotation, version=None)
    await stage.add_group("large", **declared("large", "6", {"price": "0.3"}))
    marked = record_marks(stage)

    tidemark = embedded(*HASTY)

    await eventually(lambda: names(stage.machines("dear")) == [asks, has_asker])
    [new] = names(stage.nodes("large"))
    await eventually(lambda: homes(stage, "one") == homes(stage, "two") == [new])
    assert deleted_by_name(stage) == sorted(marked) == [first, second]
    assert "take its pods for less" in " ".join((await tidemark.cli("why", "node", first)).split())
    steps = await tidemark.cli("sql", "SELECT reason FROM history WHERE reason IS NOT NULL")
    assert steps.count("consolidated") == 2
    assert "move_claim" in steps
    await told(stage, "Moving", "saves 0.1 of 0.4 an hour")

    # The room that a pod leaves is enough for a node that is above the threshold.
    await stage.workload.patch(NODES.path(asks), {"metadata": {"annotations": None}}, version=None)
    await stage.scale(manifests.deployment("one"), 0)
    await eventually(lambda: names(stage.machines("dear")) == [has_asker])
    await eventually(lambda: homes(stage, "three") == [new] and not leftovers(stage))
    assert stage.replicas("large") == 1


async def test_demand_falls_back_moves_back_outruns_an_interruption_and_survives_a_dead_node(
    stage, embedded
):
    spot = {"price": "0.05", "replace-interrupted": "true", "repair": "true", "repair-after": "1s"}
    await stage.add_group("spot", **declared("spot", "4", spot))
    await stage.add_group("sure", **declared("sure", "4", {"move-back": "true", **EAGER}))
    stage.controllers.configure("default/spot", never_boots=True)
    await stage.create(manifests.deployment("web", 1, cpu="3"))
    tidemark = embedded(
        *HASTY,
        "--initial-node-group-backoff-duration=4s",
        "--scale-down-unneeded-time=5s",
        "--max-graceful-termination-sec=1",
    )

    # A current Cluster API tells of a stock-out only in a condition.
    await eventually(lambda: stage.machines("spot"))
    condition = {"type": "InfrastructureReady", "status": "False", "reason": "NotReady"}
    condition |= {"message": NO_CAPACITY, "lastTransitionTime": "2030-01-01T00:00:00Z"}
    [refused] = stage.machines("spot")
    path = stage.api.machines.path(refused.metadata.key)
    status = {"status": {"conditions": [condition]}}
    await stage.management.patch(f"{path}/status", status, version=None)
    # A probe may have asked for another by the time that this one has gone.
    await eventually(lambda: refused.metadata.name not in names(stage.machines("spot")))
    await eventually(lambda: stage.running("web"))
    [fallback] = homes(stage, "web")
    assert fallback.startswith("sure")

    stage.controllers.configure("default/spot", never_boots=False)
    await eventually(lambda: not stage.machines("sure") and stage.running("web"))
    [doomed] = names(stage.nodes("spot"))

    notice = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
    await stage.workload.patch(NODES.path(doomed), {"spec": {"taints": [notice]}}, version=None)
    await eventually(lambda: doomed not in names(stage.machines()) and stage.running("web"))
    assert {fallback, doomed} <= set(deleted_by_name(stage))
    [dead] = homes(stage, "web")
    await told(stage, "Interrupted", "spot-itn")

    # With no kubelet, no pod finishes terminating. Kubernetes gives one its whole grace period.
    stuck = {"metadata": {"annotations": {STOP_SECONDS: "3600"}}}
    slow = {"terminationGracePeriodSeconds": 3600, **stuck["metadata"]}
    await occupy(stage, "slow", dead, cpu="100m", **slow)
    await stage.scale(manifests.deployment("slow"), 0)
    await stage.workload.patch(PODS.path(stage.running("web")[0].metadata.key), stuck, version=None)
    await set_node_ready(stage.workload, dead, False, now())
    await eventually(lambda: dead not in names(stage.machines()), 90)
    await eventually(lambda: homes(stage, "web") not in ([], [dead]))
    reasons = [each["reason"]["kind"] for each in await tidemark.events("removal_requested")]
    assert [kind for kind in reasons if kind != "launch_failed"][:3] == [
        "moved",
        "interrupted",
        "broken",
    ]
    assert "stayed unready" in " ".join((await tidemark.cli("why", "node", dead)).split())
