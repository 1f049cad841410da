"""What end-to-end tests share: quick settings, and ways to arrange and to judge a cluster."""

from services.kube.objects import (
    NODES,
)
from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL, until
from services.sandbox.clusterapi import Cause

PATIENCE_S = 90
HASTY = (
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=200ms",
)
BRIEF = (
    "--leader-elect-lease-duration=4s",
    "--leader-elect-retry-period=500ms",
    "--grow-only-after=5s",
    "--scale-down-delay-after-failure=0s",
    "--unremovable-node-recheck-timeout=1s",
)
LONG_ENOUGH_TO_REMOVE_S = 3


async def eventually(condition, timeout_s=PATIENCE_S):
    __tracebackhide__ = True
    assert await until(condition, timeout_s), f"still not so after {timeout_s} s"


def work(name, replicas, group, **options):
    return manifests.deployment(name, replicas, node_selector={POOL_LABEL: group}, **options)


async def add_running_group(sandbox, name, replicas, kind="MachineDeployment", **options):
    group = await sandbox.add_group(name, kind, replicas=replicas, **options)
    await eventually(lambda: sum(not node.spec.taints for node in sandbox.nodes(name)) == replicas)
    return group


async def occupy(sandbox, name, node, cpu="1", **options):
    """One movable pod that starts out on this very node."""
    others = [each.metadata.name for each in sandbox.nodes() if each.metadata.name != node]
    for other in others:
        await _cordon(sandbox, other, True)
    await eventually(
        lambda: sum(each.spec.unschedulable for each in sandbox.nodes()) == len(others)
    )
    prefer = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    terms = [{"weight": 100, "preference": {"matchExpressions": [prefer]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    await sandbox.create(manifests.deployment(name, 1, cpu=cpu, affinity=affinity, **options))
    await eventually(lambda: [pod.spec.node_name for pod in sandbox.running(name)] == [node])
    for other in others:
        await _cordon(sandbox, other, False)
    await eventually(lambda: not any(each.spec.unschedulable for each in sandbox.nodes()))


async def _cordon(sandbox, node, cordoned):
    await sandbox.workload.patch(
        NODES.path(node), {"spec": {"unschedulable": cordoned}}, version=None
    )


def names(objects):
    return sorted(each.metadata.name for each in objects)


def is_marked(node):
    return node.spec.unschedulable or node.is_being_removed


def record_marks(sandbox):
    """A set that from now on gains every node that is tainted or cordoned, however briefly."""
    marked = set()
    watchers = sandbox.controllers.manager.nodes.on_change
    watchers.append(lambda node: is_marked(node) and marked.add(node.metadata.name))
    return marked


def leftovers(sandbox):
    """Every node and Machine that bears a mark of a removal."""
    nodes = [node for node in sandbox.nodes() if is_marked(node) or _has_our_metadata(node)]
    return names(nodes + [machine for machine in sandbox.machines() if _has_our_metadata(machine)])


def _has_our_metadata(item):
    keys = (*item.metadata.finalizers, *item.metadata.annotations)
    return any(key.startswith("tidemark.dev/") or "delete-machine" in key for key in keys)


def deleted_by_name(sandbox):
    """The nodes that went, given that Cluster API chose none and none had a pod on it."""
    deletions = sandbox.controllers.deletions
    assert not (wrong := [e for e in deletions if e.cause != Cause.API or e.pods]), wrong
    return sorted(each.node for each in deletions)
