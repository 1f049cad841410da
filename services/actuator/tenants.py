"""A node's pods as the API has them right now, and evicting them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from events.cluster import Pod
from events.shapes import Shape
from services.kube.client import Conflict, Kube, NotFound, TooManyRequests
from services.kube.objects import PODS, Meta
from services.kube.pods import WirePod, pod_fact

STUCK_AFTER = timedelta(seconds=30)
"""A pod that outlives its grace period by this much has no kubelet to end it."""


@dataclass(frozen=True)
class Tenant:
    pod: Pod
    shape: Shape
    meta: Meta

    @property
    def is_leaving(self) -> bool:
        return self.meta.deletion_timestamp is not None


async def read_tenants(kube: Kube, node: str, now: datetime) -> list[Tenant]:
    listed = await kube.list(PODS.path(), WirePod, {"fieldSelector": f"spec.nodeName={node}"})
    return [
        Tenant(*found, wire.metadata)
        for wire in listed
        if (found := pod_fact(wire)) and not _is_stuck(wire.metadata, now)
    ]


def _is_stuck(pod: Meta, now: datetime) -> bool:
    # The API server sets this time to the end of the grace period.
    return pod.deletion_timestamp is not None and now > pod.deletion_timestamp + STUCK_AFTER


async def evict(kube: Kube, tenant: Tenant, longest_grace_s: int) -> None:
    """Ask once. Whether it worked shows in the next read."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": tenant.meta.name, "namespace": tenant.meta.namespace},
        "deleteOptions": {
            "gracePeriodSeconds": min(tenant.shape.grace_seconds, longest_grace_s),
            # A StatefulSet's next pod has the same name, and may be on another node by now.
            "preconditions": {"uid": tenant.meta.uid},
        },
    }
    with suppress(TooManyRequests, NotFound, Conflict):
        await kube.create(f"{PODS.path(tenant.meta.key)}/eviction", eviction)
