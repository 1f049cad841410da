"""Which of Cluster Autoscaler's reports the actuator makes."""

from dataclasses import dataclass

AUTOSCALER_LEASE = "cluster-autoscaler"
AUTOSCALER_STATUS = "cluster-autoscaler-status"


@dataclass(frozen=True)
class Reports:
    status_map: str = ""
    """The name of the status ConfigMap, which also gets the groups' Events. Empty for none."""
    bulletins: bool = False
    """Whether each purchase, eviction and back-off is told in an Event."""
