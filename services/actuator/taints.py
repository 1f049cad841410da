"""Writes one of Tidemark's taints on a Node, and leaves the Node's other taints as they are."""

from services.kube.client import Kube
from services.kube.nodes import WireNode, WireTaint
from services.kube.objects import NODES


def has_taint(node: WireNode, key: str) -> bool:
    return any(taint.key == key for taint in node.spec.taints)


async def add_taint(kube: Kube, node: WireNode, taint: WireTaint) -> None:
    """Fails if the node has changed since it was read."""
    if not has_taint(node, taint.key):
        await _write(kube, node, [*node.spec.taints, taint])


async def remove_taint(kube: Kube, name: str, key: str) -> None:
    """Reads the node afresh."""
    node = await kube.find(NODES.path(name), WireNode)
    if node and has_taint(node, key):
        await _write(kube, node, [taint for taint in node.spec.taints if taint.key != key])


async def _write(kube: Kube, node: WireNode, taints: list[WireTaint]) -> None:
    change, meta = {"spec": {"taints": taints or None}}, node.metadata
    await kube.patch(NODES.path(meta.name), change, version=meta.resource_version)
