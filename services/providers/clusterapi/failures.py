"""Whether a Machine has failed. Newer providers try for ever, and only a condition tells.

The Azure provider's condition quotes the cloud's error. The AWS provider's gives only a reason,
and the GCP provider sets none, which leaves its Machines to the provision timeout.
"""

import re
from datetime import datetime, timedelta

from services.providers.clusterapi.wire import FullCondition, MachineStatus, WireMachine

LAUNCH_FAILED = "InstanceProvisionFailed"
LAUNCH_PATIENCE = timedelta(minutes=1)
"""That reason also stands for a throttled call, which the provider's next try gets past.

A v1beta2 condition keeps its time when only its reason changes, so there the minute may be spent
before the first try. The actuator spares a machine that has stopped failing.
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


def failure_of(machine: WireMachine, now: datetime) -> str:
    status = machine.status
    if status.terminal_failure:
        return status.terminal_failure
    for each in _failing(status):
        # Only the code: the rest of the message changes with each attempt.
        if code := _STOCK_OUT.search(f"{each.reason} {each.message}"):
            return f"no capacity: {code[0]}"
    if (due := failure_due(machine)) and due <= now:
        return f"its instance cannot be launched ({LAUNCH_FAILED})"
    return ""


def failure_due(machine: WireMachine) -> datetime | None:
    """When a launch that keeps failing counts as failed. No event tells of that moment."""
    if machine.spec.provider_id:
        return None  # It has an instance, which may be booting.
    failing = _failing(machine.status)
    since = [each.last_transition_time for each in failing if each.reason == LAUNCH_FAILED]
    latest = max(filter(None, since), default=None)
    return latest + LAUNCH_PATIENCE if latest else None


def _failing(status: MachineStatus) -> list[FullCondition]:
    return [] if status.node_ref else status.matching("InfrastructureReady", "False")
