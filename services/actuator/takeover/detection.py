"""Whether a Cluster Autoscaler is at work, as its Lease and its status ConfigMap tell."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from services.actuator.reports import AUTOSCALER_LEASE, AUTOSCALER_STATUS
from services.actuator.reports.status_format import StatusMap
from services.kube.client import Kube
from services.kube.objects import CONFIG_MAPS, LEASES, LeaseSpec, WireLease

SILENCE = timedelta(minutes=10)
"""After this long without a loop, Cluster Autoscaler's own health check restarts it."""
SILENCE_WITHOUT_LEASE = timedelta(minutes=1)
"""A Cluster Autoscaler that has lost its Lease to Tidemark is dead, unless it ignores Leases."""


@dataclass(frozen=True)
class OtherAutoscaler:
    """What one read shows of a Cluster Autoscaler. All fields are empty if there is none."""

    holder: str = ""
    """Who holds Cluster Autoscaler's Lease, unless that is Tidemark."""
    is_reporting: bool = False
    groups: frozenset[str] | None = None
    """The groups in its status ConfigMap, if it keeps one that can be read."""
    succeeded_at: datetime | None = None
    """When a Tidemark took over the Lease."""

    def may_size(self, group: str) -> bool:
        is_live = bool(self.holder) or self.is_reporting
        return is_live and (self.groups is None or group in self.groups)


async def find_other_autoscaler(
    kube: Kube,
    namespace: str,
    now: datetime,
    status_map: str = AUTOSCALER_STATUS,
    lease_name: str = AUTOSCALER_LEASE,
) -> OtherAutoscaler:
    lease = await kube.find(LEASES.path(f"{namespace}/{lease_name}"), WireLease)
    status = await kube.find(CONFIG_MAPS.path(f"{namespace}/{status_map}"), StatusMap)
    spec = lease.spec if lease else LeaseSpec()
    is_held = spec.renew_time is not None and now - spec.renew_time < SILENCE
    holder = spec.holder_identity if is_held else ""
    is_ours = bool(holder) and not spec.has_foreign_holder
    updated_at = status.foreign_update() if status else None
    silence = SILENCE_WITHOUT_LEASE if is_ours else SILENCE
    is_reporting = updated_at is not None and now - updated_at < silence
    return OtherAutoscaler(
        "" if is_ours else holder,
        is_reporting,
        status.groups() if status and is_reporting else None,
        spec.acquire_time if is_ours else None,
    )
