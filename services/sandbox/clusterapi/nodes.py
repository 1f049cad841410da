"""The Node that a machine becomes, and what Cluster API then keeps in step on it."""

from collections.abc import Mapping

from services.kube.objects import NODES
from services.sandbox.clusterapi.api import (
    GROUP,
    OUTDATED,
    UNINITIALIZED,
    Machine,
    Unstructured,
    dig,
)
from services.sandbox.clusterapi.manager import Manager
from services.sandbox.kubelet import register_node
from services.sandbox.wire import Json, Node

SYNCED_DOMAINS = ("node-restriction.kubernetes.io", f"node.{GROUP}")


def provider_id(name: str) -> str:
    return f"sandbox:///{name}"


def node_name(instance: str) -> str:
    return instance.rpartition("/")[2]


def synced_labels(labels: Mapping[str, str]) -> dict[str, str]:
    def is_synced(domain: str) -> bool:
        within = any(domain == each or domain.endswith(f".{each}") for each in SYNCED_DOMAINS)
        return within or domain == "node-role.kubernetes.io"

    return {key: value for key, value in labels.items() if is_synced(key.partition("/")[0])}


async def boot_node(
    manager: Manager,
    instance: str,
    template: Unstructured,
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    taints: list[Json],
) -> None:
    hardware = dig(template.spec, "template", "spec") or {}
    await register_node(
        manager.workload,
        node_name(instance),
        provider_id=instance,
        capacity=hardware.get("capacity", {}),
        reserved=hardware.get("reserved"),
        labels={**hardware.get("labels", {}), **labels},
        annotations=annotations,
        taints=[*hardware.get("taints", ()), *taints],
        now=manager.now(),
    )


async def sync_node(manager: Manager, machine: Machine, node: Node, outdated: bool) -> None:
    starting = node.has_taint(UNINITIALIZED)
    if not starting and node.has_taint(OUTDATED) == outdated:
        return
    taints = [taint for taint in node.spec.taints if taint["key"] not in (UNINITIALIZED, OUTDATED)]
    if outdated:
        taints.append({"key": OUTDATED, "effect": "PreferNoSchedule"})
    if starting:
        declared = [{k: v for k, v in t.items() if k != "propagation"} for t in machine.spec.taints]
        taints += [taint for taint in declared if not node.has_taint(taint["key"])]
    meta = machine.metadata
    annotations = {
        f"{GROUP}/machine": meta.name,
        f"{GROUP}/cluster-namespace": meta.namespace,
        f"{GROUP}/cluster-name": machine.spec.cluster_name,
    }
    change = {
        "metadata": {"labels": synced_labels(meta.labels), "annotations": annotations},
        "spec": {"taints": taints or None},
    }
    path, version = NODES.path(node.metadata.name), node.metadata.resource_version
    manager.nodes.wrote(await manager.workload.patch(path, change, version=version))
