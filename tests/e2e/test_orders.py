"""Pausing, ordering a minimum, and leaving."""

from services.actuator import marks
from services.kube.nodes import WireNode
from services.kube.objects import NAMESPACES, NODES, Object
from services.kube.policies import CONFIG_MAPS
from services.sandbox.stage import until
from tests.e2e.harness import (
    HASTY,
    add_running_group,
    eventually,
    leftovers,
    names,
    record_marks,
)
from tests.e2e.test_availability import BRIEF, LONG_ENOUGH_TO_REMOVE_S
from tests.e2e.test_operating import status_when

PAUSED = "tidemark.dev/paused"


async def test_pauses_keep_nodes_and_let_growth_go_on_unless_hands_are_off(stage, embedded):
    async def annotate_cluster(text):
        change = {"metadata": {"annotations": {PAUSED: text}}}
        await stage.workload.patch(NAMESPACES.path("kube-system"), change, version=None)

    group = await add_running_group(stage, "workers", 1)
    notes = {PAUSED: "true: a migration", "tidemark.dev/headroom": "lots"}
    await stage.patch(group, {"metadata": {"annotations": notes}})
    await annotate_cluster("hands-off: an audit")
    marked, tidemark = record_marks(stage), embedded(*HASTY)
    await eventually(lambda: tidemark.said("leading", role="actuator"))
    await status_when(tidemark, lambda found: found["groups"] and found["pauses"])

    await tidemark.cli("scale", "workers", "--at-least=2", "--for=2h", "--why=a launch")
    shown = await tidemark.cli("status")
    for text in ("hands off, by the annotation", "an audit", "a migration", "a launch", "headroom"):
        assert text in shown
    refused = await tidemark.attempt("resume")
    assert "kubectl annotate namespace kube-system" in refused.stderr
    assert stage.replicas("workers") == 1

    await annotate_cluster(None)
    await eventually(lambda: len(stage.nodes()) == 2)
    await tidemark.cli("scale", "workers", "--at-least=0")
    assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)
    await stage.patch(group, {"metadata": {"annotations": {PAUSED: None}}})
    await eventually(lambda: not stage.machines())


async def test_release_waits_for_tidemark_to_stop_and_then_leaves_no_mark_of_its(stage, launcher):
    await add_running_group(stage, "workers", 2)
    idle, others = names(stage.nodes())
    theirs = {"key": marks.TO_BE_DELETED, "value": "1", "effect": "NoSchedule"}
    protected = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    await stage.workload.patch(
        NODES.path(others), {"metadata": {"annotations": protected}}, version=None
    )
    cluster = f"--kubeconfig={stage.kubeconfig}"
    flags = (*HASTY, *BRIEF, "--node-delete-delay-after-taint=1h", "--address=127.0.0.1:0")
    tidemark = launcher.exactly("run", cluster, *flags)
    await eventually(lambda: leftovers(stage) == [idle])

    refused = await tidemark.attempt("release", cluster, "--leader-elect-resource-name=another")
    assert "Stop every replica" in refused.stderr
    tidemark.kill()
    await stage.workload.patch(NODES.path(others), {"spec": {"taints": [theirs]}}, version=None)
    held = {"finalizers": [*stage.machines()[0].metadata.finalizers, marks.REMOVAL]}
    path = stage.api.machines.path(stage.machines()[0].metadata.key)
    await stage.management.patch(path, {"metadata": held}, version=None)
    released = await tidemark.attempt("release", cluster, "--cloud-provider=clusterapi")

    assert released.returncode == 0, released.stderr
    await eventually(lambda: leftovers(stage) == [others])
    assert not (await stage.workload.get(NODES.path(idle), WireNode)).spec.unschedulable
    kept = await stage.workload.list(CONFIG_MAPS.path("kube-system/"), Object)
    assert {"tidemark-memory", "cluster-autoscaler-status"}.isdisjoint(names(kept))
