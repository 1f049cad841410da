"""Whether a roll ever left demand with fewer nodes than were already serving it."""

from dataclasses import dataclass


@dataclass
class Gauge:
    """For pods that each need a node."""

    demand: int
    served: int = 0
    """The most of today's demand that has run at once."""
    worst_dip: int = 0

    def observe(self, serving: int, usable: int) -> None:
        """A usable node runs a pod, or would take one."""
        self.served = min(self.demand, max(self.served, serving))
        self.worst_dip = max(self.worst_dip, self.served - usable)
