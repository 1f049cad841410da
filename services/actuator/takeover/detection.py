"""Whether a Cluster Autoscaler is at work, as its Lease and its status ConfigMap tell."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from services.actuator.reports import AUTOSCALER_LEASE, AUTOSCALER_STATUS
from services.actuator.reports.status_format import StatusMap
from services.kube.client import Kube
from services.kube.leases import LeaseSpec, WireLease
from services.kube.objects import CONFIG_MAPS, LEASES

SILENCE = timedelta(minutes=10)
"""After this long without a loop, its own health check has it restarted."""
SILENCE_WITHOUT_LEASE = timedelta(minutes=1)
"""One that has lost its Lease to Tidemark is dead, unless it ignores the Lease."""


@dataclass(frozen=True)
class OtherAutoscaler:
    """All are empty if there is none."""

    holder: str = ""
    """Who holds its Lease, unless that is Tidemark."""
    is_reporting: bool = False
    groups: frozenset[str] | None = None
    """Those in its status, if it keeps one that can be read."""
    succeeded_at: datetime | None = None
    """When a Tidemark took its Lease."""

    @property
    def is_live(self) -> bool:
        return bool(self.holder) or self.is_reporting

    def may_size(self, group: str) -> bool:
        return self.is_live and (self.groups is None or group in self.groups)


async def find_other_autoscaler(
    kube: Kube,
    namespace: str,
    now: datetime,
    status_map: str = AUTOSCALER_STATUS,
    lease_name: str = AUTOSCALER_LEASE,
) -> OtherAutoscaler:
    lease = await kube.find(LEASES.path(f"{namespace}/{lease_name}"), WireLease)
    status = await kube.find(CONFIG_MAPS.path(f"{namespace}/{status_map}"), StatusMap)
    tenure = lease.spec if lease else LeaseSpec()
    is_held = tenure.renew_time is not None and now - tenure.renew_time < SILENCE
    holder = tenure.holder_identity if is_held else ""
    is_ours = "@" in holder  # Cluster Autoscaler goes by its host's name.
    is_reporting = status is not None and _is_live(status, now, lost_lease=is_ours)
    return OtherAutoscaler(
        "" if is_ours else holder,
        is_reporting,
        status.groups() if status and is_reporting else None,
        tenure.acquire_time if is_ours else None,
    )


def _is_live(status: StatusMap, now: datetime, *, lost_lease: bool) -> bool:
    with suppress(ValueError):
        silence = SILENCE_WITHOUT_LEASE if lost_lease else SILENCE
        return not status.is_ours and now - status.updated_at() < silence
    return False
