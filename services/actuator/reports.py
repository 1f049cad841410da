"""Which of Cluster Autoscaler's reports the actuator makes."""

from dataclasses import dataclass

AUTOSCALER_LEASE = "cluster-autoscaler"
AUTOSCALER_STATUS = "cluster-autoscaler-status"


@dataclass(frozen=True)
class Reports:
    status_map: str = ""
    """The name of the status ConfigMap, which also gets the groups' Events. Empty for none."""
    tells_pods: bool = False
    """Whether pods get an Event when a node is bought for them, or they are evicted."""
