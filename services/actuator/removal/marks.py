"""The taints, annotations and cordon that a removal puts on a node. They carry the removal's id."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from events.cluster import TO_BE_DELETED
from events.shapes import Taint
from services.kube.client import Kube
from services.kube.nodes import WireNode, WireTaint
from services.kube.objects import NODES

REMOVING = "tidemark.dev/removing"
"""A taint, whose value is the removal's id."""
REMOVAL = "tidemark.dev/removal"
"""An annotation with the id, which identifies the other marks if someone takes the taint off."""
CORDONED = "tidemark.dev/cordoned"
"""An annotation that is there if the removal itself cordoned the node."""


def removal_in(taints: Iterable[Taint | WireTaint]) -> str | None:
    return next((taint.value for taint in taints if taint.key == REMOVING), None)


def owner_of(taints: Iterable[Taint | WireTaint], annotations: Mapping[str, str]) -> str | None:
    """The removal whose marks a node bears, even if only some are left."""
    return removal_in(taints) or annotations.get(REMOVAL) or annotations.get(CORDONED)


async def mark(kube: Kube, node: WireNode, removal: str, now: datetime, *, cordon: bool) -> None:
    """Mark a node in one write, taking over any marks that an earlier removal left behind."""
    ours = [
        WireTaint(REMOVING, removal, "NoSchedule"),
        WireTaint(TO_BE_DELETED, str(int(now.timestamp())), "NoSchedule"),
    ]
    spec: dict[str, Any] = {"taints": [*_others(node), *ours]}
    annotations = {REMOVAL: removal}
    if CORDONED in node.metadata.annotations or (cordon and not node.spec.unschedulable):
        spec["unschedulable"], annotations[CORDONED] = True, removal
    await _patch(kube, node, {"metadata": {"annotations": annotations}, "spec": spec})


async def unmark(kube: Kube, name: str, removal: str) -> None:
    node = await kube.find(NODES.path(name), WireNode)
    if node is None or owner_of(node.spec.taints, node.metadata.annotations) != removal:
        return
    spec: dict[str, Any] = {"taints": _others(node) or None}
    if CORDONED in node.metadata.annotations:
        spec["unschedulable"] = None
    annotations = dict.fromkeys((REMOVAL, CORDONED))
    await _patch(kube, node, {"metadata": {"annotations": annotations}, "spec": spec})


def _others(node: WireNode) -> list[WireTaint]:
    return [taint for taint in node.spec.taints if taint.key not in (REMOVING, TO_BE_DELETED)]


async def _patch(kube: Kube, node: WireNode, change: dict[str, Any]) -> None:
    await kube.patch(NODES.path(node.metadata.name), change, version=node.metadata.resource_version)
