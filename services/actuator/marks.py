"""The marks that a removal puts on a node. Each can be told from anyone else's."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from events.shapes import Taint
from services.kube.client import Kube
from services.kube.nodes import WireNode, WireTaint
from services.kube.objects import NODES

REMOVING = "tidemark.dev/removing"
"""A taint, whose value is the removal's id."""
TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
"""Load balancers and kube-proxy know this taint, and take the node out of service for it."""
CORDONED = "tidemark.dev/cordoned"
"""An annotation with the removal's id, if the cordon is that removal's own."""


def removal_in(taints: Iterable[Taint | WireTaint]) -> str | None:
    return next((taint.value for taint in taints if taint.key == REMOVING), None)


async def mark(kube: Kube, node: WireNode, removal: str, now: datetime, *, cordon: bool) -> None:
    """All in one write. It takes over the marks of an earlier removal that left them behind."""
    ours = [
        WireTaint(REMOVING, removal, "NoSchedule"),
        WireTaint(TO_BE_DELETED, str(int(now.timestamp())), "NoSchedule"),
    ]
    change: dict[str, Any] = {"spec": {"taints": [*_others(node), *ours]}}
    if CORDONED in node.metadata.annotations or (cordon and not node.spec.unschedulable):
        change["spec"]["unschedulable"] = True
        change["metadata"] = {"annotations": {CORDONED: removal}}
    await _patch(kube, node, change)


async def unmark(kube: Kube, name: str, removal: str) -> None:
    node = await kube.find(NODES.path(name), WireNode)
    if node is None or removal not in (
        removal_in(node.spec.taints),
        node.metadata.annotations.get(CORDONED),
    ):
        return
    change: dict[str, Any] = {"spec": {}}
    if removal_in(node.spec.taints) == removal:
        change["spec"]["taints"] = _others(node) or None
    if node.metadata.annotations.get(CORDONED) == removal:
        change["spec"]["unschedulable"] = None
        change["metadata"] = {"annotations": {CORDONED: None}}
    await _patch(kube, node, change)


def _others(node: WireNode) -> list[WireTaint]:
    return [taint for taint in node.spec.taints if taint.key not in (REMOVING, TO_BE_DELETED)]


async def _patch(kube: Kube, node: WireNode, change: dict[str, Any]) -> None:
    await kube.patch(NODES.path(node.metadata.name), change, version=node.metadata.resource_version)
