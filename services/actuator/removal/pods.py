"""A node's pods as the API has them right now, and evicting them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from events.cluster import Pod
from events.shapes import Shape
from services.common.errors import Unavailable
from services.kube.client import Conflict, Kube, NotFound, TooManyRequests
from services.kube.objects import PODS, Meta
from services.kube.pods import WirePod, pod_fact

STUCK_AFTER = timedelta(seconds=30)
"""A pod that outlives its grace period by this much has no kubelet to end it."""


@dataclass(frozen=True)
class NodePod:
    fact: Pod
    shape: Shape
    meta: Meta

    @property
    def is_leaving(self) -> bool:
        return self.meta.deletion_timestamp is not None


class PodReader:
    """Reads one node's pods, and times those that are leaving.

    A pod's deletion time is by the API server's clock. Were that behind Tidemark's, a pod that had
    only begun to stop would look stuck, and its machine would be deleted under it.
    """

    def __init__(self) -> None:
        self._leaving_since: dict[str, float] = {}

    async def read(self, kube: Kube, node: str) -> list[NodePod]:
        listed = await kube.list(PODS.path(), WirePod, {"fieldSelector": f"spec.nodeName={node}"})
        return [each for each in map(_node_pod, listed) if each and not self._is_stuck(each.meta)]

    def _is_stuck(self, pod: Meta) -> bool:
        if pod.deletion_timestamp is None:
            return False
        ticks = asyncio.get_running_loop().time()
        leaving_s = ticks - self._leaving_since.setdefault(pod.uid, ticks)
        return leaving_s > (pod.deletion_grace_period_seconds or 0) + STUCK_AFTER.total_seconds()


def _node_pod(wire: WirePod) -> NodePod | None:
    try:
        found = pod_fact(wire)
    except ValueError as error:
        raise Unavailable(f"pod {wire.metadata.key} cannot be read: {error}") from None
    return NodePod(*found, wire.metadata) if found else None


async def evict(kube: Kube, pod: NodePod, longest_grace_s: int) -> bool:
    """Ask once, and say whether the server agreed. Only the next read shows that it worked."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.meta.name, "namespace": pod.meta.namespace},
        "deleteOptions": {
            "gracePeriodSeconds": min(pod.shape.grace_seconds, longest_grace_s),
            # A StatefulSet's next pod has the same name, and may be on another node by now.
            "preconditions": {"uid": pod.meta.uid},
        },
    }
    with suppress(TooManyRequests, NotFound, Conflict):
        await kube.create(f"{PODS.path(pod.meta.key)}/eviction", eviction)
        return True
    return False
