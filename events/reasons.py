"""Why the decider grows a group, removes a machine, or leaves things be."""

from events.base import Reason


class PodsPending(Reason, frozen=True, tag="pods_pending"):
    pods: dict[str, int]
    """How many of each shape the new machines are for."""


class BelowMinimum(Reason, frozen=True, tag="below_minimum"):
    min_size: int


class MachinesArrived(Reason, frozen=True, tag="machines_arrived"):
    """Capacity that was to be withdrawn could not be, and a machine goes only by name."""


class TimedOut(Reason, frozen=True, tag="timed_out"):
    """What was asked of the provider has not become a usable node in time."""


class Unneeded(Reason, frozen=True, tag="unneeded"):
    utilization_permille: int


class Outdated(Reason, frozen=True, tag="outdated"):
    roll: str


class PodBlocks(Reason, frozen=True, tag="pod_blocks"):
    pod: str
    rule: str


GrowthReason = PodsPending | BelowMinimum | MachinesArrived
WithdrawalReason = TimedOut
RemovalReason = Unneeded | TimedOut | Outdated
Obstacle = PodBlocks
"""Why a node's pods cannot all move."""
