"""Pausing, ordering a minimum, and leaving."""

import pytest

from events.cluster import AWAITS_JOBS
from events.moves import LEAVING
from services.actuator.removal import marks
from services.kube.nodes import WireNode
from services.kube.nominations import UnboundPod
from services.kube.objects import CONFIG_MAPS, NAMESPACES, NODES, PODS, Object
from services.sandbox import manifests
from services.sandbox.cluster import until
from tests.e2e.harness import (
    BRIEF,
    HASTY,
    LONG_ENOUGH_TO_REMOVE_S,
    add_running_group,
    eventually,
    leftovers,
    names,
    record_marks,
)

PAUSED = "tidemark.dev/paused"


async def test_pauses_keep_nodes_and_let_growth_go_on_unless_hands_are_off(sandbox, embedded):
    async def annotate_cluster(text):
        change = {"metadata": {"annotations": {PAUSED: text}}}
        await sandbox.workload.patch(NAMESPACES.path("kube-system"), change, version=None)

    group = await add_running_group(sandbox, "workers", 1)
    notes = {PAUSED: "true: a migration", "tidemark.dev/headroom": "lots"}
    await sandbox.patch(group, {"metadata": {"annotations": notes}})
    await annotate_cluster("hands-off: an audit")
    marked, tidemark = record_marks(sandbox), embedded(*HASTY)
    await eventually(lambda: tidemark.said("leading", role="actuator"))
    await tidemark.status_when(lambda found: found["groups"] and found["pauses"])

    await tidemark.cli("scale", "workers", "--at-least=2", "--for=2h", "--why=a launch")
    shown = await tidemark.cli("status")
    for text in ("hands off, by the annotation", "an audit", "a migration", "a launch", "headroom"):
        assert text in shown
    refused = await tidemark.attempt("resume")
    assert "kubectl annotate namespace kube-system" in refused.stderr
    assert sandbox.replicas("workers") == 1

    await annotate_cluster(None)
    await eventually(lambda: len(sandbox.nodes()) == 2)
    await tidemark.cli("scale", "workers", "--at-least=0")
    assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)
    await sandbox.patch(group, {"metadata": {"annotations": {PAUSED: None}}})
    await eventually(lambda: not sandbox.machines())


@pytest.mark.parametrize("copy", ["beside the file", "in the memory"])
async def test_a_pause_that_is_given_while_tidemark_is_stopped_outlasts_a_restore(
    sandbox, embedded, tmp_path, copy
):
    await add_running_group(sandbox, "workers", 1)
    tidemark = embedded()
    await tidemark.status_when(lambda found: found["groups"])
    tidemark.stop()
    backup = {each: each.read_bytes() for each in tmp_path.glob("tidemark.db*")}
    flags = [f"--kubeconfig={sandbox.kubeconfig}"] * (copy == "in the memory")
    await tidemark.cli("pause", "--hands-off", "--why=an audit", *flags)
    assert "nothing grows" in await tidemark.cli("pause", *flags)

    for lost in (*tmp_path.glob("tidemark.db*"), *(tmp_path.glob("orders-*") if flags else ())):
        lost.unlink()
    for path, content in backup.items():
        path.write_bytes(content)
    assert (await tidemark.status())["pauses"] == []
    tidemark.start()

    [pause] = (await tidemark.status_when(lambda found: found["pauses"]))["pauses"]
    assert (pause["why"], pause["hands_off"]) == ("an audit", True)
    assert "growth goes on" in await tidemark.cli("resume", "--growth-only")


async def test_release_waits_for_tidemark_to_stop_and_then_leaves_no_mark_of_its(sandbox, launcher):
    await add_running_group(sandbox, "workers", 2)
    idle, others = names(sandbox.nodes())
    theirs = {"key": marks.TO_BE_DELETED, "value": "1", "effect": "NoSchedule"}
    protected = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    await sandbox.workload.patch(
        NODES.path(others), {"metadata": {"annotations": protected}}, version=None
    )
    cluster = f"--kubeconfig={sandbox.kubeconfig}"
    flags = (*HASTY, *BRIEF, "--node-delete-delay-after-taint=1h", "--address=127.0.0.1:0")
    tidemark = launcher.exactly("run", cluster, *flags)
    await eventually(lambda: leftovers(sandbox) == [idle])

    refused = await tidemark.attempt("release", cluster, "--leader-elect-resource-name=another")
    assert "Stop every replica" in refused.stderr
    tidemark.kill()
    soft = {"key": LEAVING, "value": "a", "effect": "PreferNoSchedule"}
    taints = [theirs, soft, {"key": AWAITS_JOBS, "value": "b", "effect": "NoSchedule"}]
    await sandbox.workload.patch(NODES.path(others), {"spec": {"taints": taints}}, version=None)
    for writer in ("tidemark", "rival"):
        await sandbox.create(manifests.pod(writer, schedulerName="absent"))
        status, change = PODS.path(f"default/{writer}") + "/status", {"nominatedNodeName": idle}
        await sandbox.workload.patch(status, {"status": change}, version=None, manager=writer)
    held = {"finalizers": [*sandbox.machines()[0].metadata.finalizers, marks.REMOVAL]}
    path = sandbox.api.machines.path(sandbox.machines()[0].metadata.key)
    await sandbox.management.patch(path, {"metadata": held}, version=None)
    released = await tidemark.attempt("release", cluster, "--cloud-provider=clusterapi")

    assert released.returncode == 0, released.stderr
    await eventually(lambda: leftovers(sandbox) == [others])
    assert not (await sandbox.workload.get(NODES.path(idle), WireNode)).spec.unschedulable
    node = await sandbox.workload.get(NODES.path(others), WireNode)
    assert [taint.key for taint in node.spec.taints] == [marks.TO_BE_DELETED]
    pods = await sandbox.workload.list(PODS.path("default/"), UnboundPod)
    assert names(pod for pod in pods if pod.status.nominated_node_name) == ["rival"]
    kept = await sandbox.workload.list(CONFIG_MAPS.path("kube-system/"), Object)
    assert {"tidemark-memory", "cluster-autoscaler-status"}.isdisjoint(names(kept))
