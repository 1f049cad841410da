"""Spot machines: the share of on-demand cores beside them, and what their interruptions cost."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from events.groups import SpotShare
from events.settings import Policies
from events.state import State
from events.verdicts import INTERRUPTION_MEMORY
from services.cluster.groups import GroupState
from services.cluster.prices import marginal_price
from services.common.clock import Clock
from services.policies.purchasing import SPOT
from services.policies.replacement import REPAIRS

INTERRUPTIBLE = "cluster.x-k8s.io/interruptible"
"""Cluster API puts this label on the nodes of spot machines."""
OFTEN = 2
"""One interruption in a day says nothing of a group."""
ALL_SPOT, NO_SPOT = SpotShare(), SpotShare(percent=0)


def spot_share_of(group: GroupState, policies: Policies) -> SpotShare:
    declared = SPOT.or_default(group.spec, policies).spot
    if declared is not None:
        return ALL_SPOT if declared else NO_SPOT
    return group.spec.spot or (ALL_SPOT if INTERRUPTIBLE in group.template.labels else NO_SPOT)


class OnDemandShare:
    """Counts the groups' cores against --min-on-demand-percentage. Without it, counts nothing."""

    def __init__(
        self, state: State, groups: Iterable[GroupState], size_of: Callable[[GroupState], int]
    ) -> None:
        self._least = state.settings.min_on_demand_percentage / 100
        self.on_demand = self.total = 0
        self._sizes: dict[str, int] = {}
        self._kinds: dict[str, tuple[SpotShare, int]] = {}
        for group in groups if self._least else ():
            self._kinds[group.name] = spot_share_of(group, state.policies), group.footprint["cores"]
            self._sizes[group.name] = 0
            self.add(group.name, size_of(group))

    def __bool__(self) -> bool:
        return bool(self._kinds)

    @property
    def shortfall(self) -> float:
        """How many of the spot cores would have to be on-demand ones."""
        return max(0, round(self._least * self.total - self.on_demand, 6))

    def add(self, group: str, machines: int) -> None:
        if group in self._kinds:
            self.on_demand += self.on_demand_cores(group, machines)
            self.total += machines * self._kinds[group][1]
            self._sizes[group] += machines

    def on_demand_cores(self, group: str, change: int) -> int:
        """By how much the on-demand cores would change, if the group's size did by this."""
        if group not in self._kinds:
            return 0
        (share, cores), size = self._kinds[group], self._sizes[group]
        return (share.on_demand_of(size + change) - share.on_demand_of(size)) * cores

    def needs_all_of(self, group: str) -> bool:
        """Whether one machine fewer would take on-demand cores that the share cannot spare."""
        if not self.on_demand_cores(group, -1):
            return False
        self.add(group, -1)
        is_short = self.shortfall > 0
        self.add(group, 1)
        return is_short


def counts_interruptions(group: GroupState, policies: Policies) -> bool:
    is_watched = REPAIRS.or_default(group.spec, policies).replace_interrupted
    return is_watched or spot_share_of(group, policies) != NO_SPOT


class Surcharge(NamedTuple):
    """How often a group was interrupted in the last day, and how much dearer that makes it."""

    interruptions: int = 0
    share: float = 0


def surcharge_of(group: GroupState, policies: Policies, clock: Clock) -> Surcharge:
    if not group.record.interruptions:
        return Surcharge()
    recent = [e for e in group.record.interruptions if clock.within(INTERRUPTION_MEMORY, e.at)]
    count = sum(each.machines for each in recent)
    if count < OFTEN:
        return Surcharge(count)
    # By its size at the time too, or a group would look worse for having been avoided since.
    size = max(1, group.lasting_floor, *(each.size for each in recent))
    penalty = SPOT.or_default(group.spec, policies).interruption_penalty
    return Surcharge(count, penalty / 100 * count / size)


def choice_price(group: GroupState, policies: Policies, clock: Clock) -> float:
    """What one more machine counts as when groups are compared. No report shows this as a cost."""
    return marginal_price(group) * (1 + surcharge_of(group, policies, clock).share)
