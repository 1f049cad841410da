"""Reads a node's pods from the API server, and evicts them in order."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from events.cluster import Pod
from events.pod_roles import is_daemon
from events.settings import Settings
from events.shapes import Selector, Shape
from services.common.errors import Unavailable
from services.kube.client import Kube
from services.kube.deployments import detached_by
from services.kube.objects import PODS, Meta
from services.kube.pods import WirePod, pod_fact
from services.kube.selectors import format_selector

STUCK_AFTER = timedelta(seconds=30)
"""A pod that outlives its grace period by this much has no kubelet to end it."""


@dataclass(frozen=True)
class NodePod:
    """A pod on a node that is being removed, as it was just read."""

    fact: Pod
    shape: Shape
    meta: Meta

    @property
    def is_leaving(self) -> bool:
        return self.meta.deletion_timestamp is not None


class PodReader:
    """Reads one node's pods, and leaves out those that are stuck terminating.

    The wait is timed on Tidemark's clock. If the API server's were behind, a pod that had only
    begun to stop would look stuck, and its machine would be deleted under it.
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


async def read_pods(kube: Kube, namespace: str, selector: Selector) -> list[NodePod]:
    """The unfinished pods that the selector matches, on any node or none."""
    query = {"labelSelector": format_selector(selector)}
    listed = await kube.list(PODS.path(f"{namespace}/"), WirePod, query)
    return list(filter(None, map(_node_pod, listed)))


def _node_pod(wire: WirePod) -> NodePod | None:
    try:
        found = pod_fact(wire)
    except ValueError as error:
        raise Unavailable(f"pod {wire.metadata.key} cannot be read: {error}") from None
    return NodePod(*found, wire.metadata) if found else None


async def evict_pod(kube: Kube, pod: Meta, grace_s: int | None = None) -> None:
    """Request one eviction. The pod may take time to go."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": _delete_options(pod, grace_s),
    }
    await kube.create(f"{PODS.path(pod.key)}/eviction", eviction)


async def delete_pod(kube: Kube, pod: Meta, grace_s: int) -> None:
    """Unlike an eviction, this asks no PodDisruptionBudget."""
    await kube.delete(PODS.path(pod.key), _delete_options(pod, grace_s))


def _delete_options(pod: Meta, grace_s: int | None) -> dict[str, object]:
    # A StatefulSet's next pod has the same name, and may be on another node by now.
    preconditions = {"uid": pod.uid}
    if detached_by(pod):  # Once it is given back, it may be the only replica again.
        preconditions["resourceVersion"] = pod.resource_version
    options: dict[str, object] = {"preconditions": preconditions}
    return options if grace_s is None else options | {"gracePeriodSeconds": grace_s}


class DrainOrder:
    """Which pods to evict first, and with how much grace, by --drain-priority-config."""

    def __init__(self, settings: Settings) -> None:
        config = settings.drain_priority_config or f"0:{settings.max_graceful_termination_sec}"
        pairs = (tier.split(":") for tier in config.split(","))
        self._grace_s = {int(priority): int(seconds) for priority, seconds in pairs}

    def first(self, pods: Sequence[NodePod]) -> list[NodePod]:
        """The pods of the lowest priority tier. The next tier waits until they are gone."""
        lowest = min(map(self._tier, pods), default=0)
        return [each for each in pods if self._tier(each) == lowest]

    def grace_s(self, pod: NodePod) -> int:
        """The longest grace that the pod gets. As in Cluster Autoscaler, 0 means no cap."""
        return self._grace_s[self._tier(pod)] or pod.shape.grace_seconds

    def seconds_before(self, pod: NodePod, spare_s: float) -> float:
        """The longest that the tiers below this pod's may take, each with time to spare."""
        tier = self._tier(pod)
        return sum(grace_s + spare_s for each, grace_s in self._grace_s.items() if each < tier)

    def _tier(self, pod: NodePod) -> int:
        reached = (each for each in self._grace_s if each <= pod.shape.priority)
        return max(reached, default=min(self._grace_s))


def is_daemon_to_evict(shape: Shape, settings: Settings, node_was_empty: bool) -> bool:
    """Whether it is a DaemonSet pod that its annotation, or else the flags, say to evict."""
    if not is_daemon(shape):
        return False
    if shape.evict_daemon is not None:
        return shape.evict_daemon
    if node_was_empty:
        return settings.daemonset_eviction_for_empty_nodes
    return settings.daemonset_eviction_for_occupied_nodes
