"""Which pods to evict now, and with how much grace: --drain-priority-config, as in the kubelet."""

from collections.abc import Sequence

from events.settings import Settings
from services.actuator.tenants import Tenant


class DrainOrder:
    def __init__(self, settings: Settings) -> None:
        config = settings.drain_priority_config or f"0:{settings.max_graceful_termination_sec}"
        pairs = (tier.split(":") for tier in config.split(","))
        self._grace_s = {int(priority): int(seconds) for priority, seconds in pairs}

    def first(self, tenants: Sequence[Tenant]) -> list[Tenant]:
        """Those of the lowest tier. The next waits until they are gone."""
        lowest = min(map(self._tier, tenants), default=0)
        return [each for each in tenants if self._tier(each) == lowest]

    def grace_s(self, tenant: Tenant) -> int:
        """The longest. As in Cluster Autoscaler, zero is no cap: it must not kill the pod."""
        return self._grace_s[self._tier(tenant)] or tenant.shape.grace_seconds

    def seconds_before(self, tenant: Tenant, spare_s: float) -> float:
        """The longest that the tiers below this pod's may take, each with time to spare."""
        tier = self._tier(tenant)
        return sum(grace_s + spare_s for each, grace_s in self._grace_s.items() if each < tier)

    def _tier(self, tenant: Tenant) -> int:
        reached = (each for each in self._grace_s if each <= tenant.shape.priority)
        return max(reached, default=min(self._grace_s))
