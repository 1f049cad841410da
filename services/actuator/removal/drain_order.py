"""Which pods to evict now, and with how much grace: --drain-priority-config, as in the kubelet."""

from collections.abc import Sequence

from events.settings import Settings
from services.actuator.removal.pods import NodePod


class DrainOrder:
    def __init__(self, settings: Settings) -> None:
        config = settings.drain_priority_config or f"0:{settings.max_graceful_termination_sec}"
        pairs = (tier.split(":") for tier in config.split(","))
        self._grace_s = {int(priority): int(seconds) for priority, seconds in pairs}

    def first(self, pods: Sequence[NodePod]) -> list[NodePod]:
        """Those of the lowest tier. The next waits until they are gone."""
        lowest = min(map(self._tier, pods), default=0)
        return [each for each in pods if self._tier(each) == lowest]

    def grace_s(self, pod: NodePod) -> int:
        """The longest. As in Cluster Autoscaler, zero is no cap: it must not kill the pod."""
        return self._grace_s[self._tier(pod)] or pod.shape.grace_seconds

    def seconds_before(self, pod: NodePod, spare_s: float) -> float:
        """The longest that the tiers below this pod's may take, each with time to spare."""
        tier = self._tier(pod)
        return sum(grace_s + spare_s for each, grace_s in self._grace_s.items() if each < tier)

    def _tier(self, pod: NodePod) -> int:
        reached = (each for each in self._grace_s if each <= pod.shape.priority)
        return max(reached, default=min(self._grace_s))
