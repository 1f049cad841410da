"""Whether a Machine has failed. Newer providers try for ever, and only a condition tells.

The Azure provider's condition quotes the cloud's error. The AWS provider's gives only a reason,
and the GCP provider sets none, which leaves its Machines to the provision timeout.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from services.providers.clusterapi.wire import FullCondition, MachineStatus, WireMachine

LAUNCH_FAILED = "InstanceProvisionFailed"
LAUNCH_PATIENCE = timedelta(minutes=1)
"""`LAUNCH_FAILED` is also the reason for a throttled call, which the next try gets past."""

ErrorsSeen = Mapping[str, datetime]
"""By a Machine's UID: since when the watcher has seen the Machine with `LAUNCH_FAILED`.

A v1beta2 condition keeps its time when only its reason changes, so its own time may be from long
before the first try. A fresh read has only that time, and can confirm a failure but not find one.
"""

_NO_CAPACITY = (
    # AWS
    "Insufficient(Instance)?Capacity",
    "InsufficientFreeAddressesInSubnet",
    "UnfulfillableCapacity",
    "ReservationCapacityExceeded",
    "SpotMaxPriceTooLow",
    "MaxSpotInstanceCountExceeded",
    "VcpuLimitExceeded",
    # Azure, which gives a quota no code of its own
    "(Zonal)?AllocationFailed",
    "Overconstrained(Zonal)?AllocationRequest",
    "SkuNotAvailable",
    "(Family|Total Regional) Cores quota",
    "LowPriorityCores",
    # Google Cloud
    "(ZONE_)?RESOURCE_POOL_EXHAUSTED",
    "QUOTA_EXCEEDED",
)
_STOCK_OUT = re.compile("|".join(_NO_CAPACITY))
_THROTTLED = re.compile("RequestLimitExceeded|Throttl")


def failure_of(machine: WireMachine, now: datetime, seen: ErrorsSeen | None = None) -> str:
    status = machine.status
    if status.terminal_failure:
        return status.terminal_failure
    for each in _failing(status):
        # Only the code: the rest of the message changes with each attempt.
        if code := _STOCK_OUT.search(f"{each.reason} {each.message}"):
            return f"no capacity: {code[0]}"
    if (due := failure_due(machine, seen)) and due <= now:
        return f"its instance cannot be launched ({LAUNCH_FAILED})"
    return ""


def failure_due(machine: WireMachine, seen: ErrorsSeen | None = None) -> datetime | None:
    """When a launch that keeps failing counts as failed. No watch event marks that moment."""
    if not (errors := _launch_errors(machine)):
        return None
    since = [(seen or {}).get(machine.metadata.uid), *(e.last_transition_time for e in errors)]
    latest = max(filter(None, since), default=None)
    return latest + LAUNCH_PATIENCE if latest else None


def errors_seen(machines: Iterable[WireMachine], before: ErrorsSeen, now: datetime) -> ErrorsSeen:
    uids = (each.metadata.uid for each in machines if _launch_errors(each))
    return {uid: before.get(uid, now) for uid in uids}


def _launch_errors(machine: WireMachine) -> list[FullCondition]:
    if machine.spec.provider_id:
        return []  # It has an instance, which may be booting.
    errors = [each for each in _failing(machine.status) if each.reason == LAUNCH_FAILED]
    return [] if any(_THROTTLED.search(each.message) for each in errors) else errors


def _failing(status: MachineStatus) -> list[FullCondition]:
    return [] if status.node_ref else status.matching("InfrastructureReady", "False")
