"""How many machines may go, and from where: minimum sizes, and zones that must stay even."""

from collections import Counter
from collections.abc import Mapping

from events.reasons import Bound, Need, Needed
from services.cluster.groups import GroupState
from services.cluster.limits import RemainingLimits
from services.cluster.state import ClusterState
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.purchases import PurchaseQuotas

UNEVEN = Needed(Need.ZONE_BALANCE)
MINIMUMS = {
    Bound.GROUP: Need.GROUP_MINIMUM,
    Bound.SCHEDULE: Need.SCHEDULED,
    Bound.ORDER: Need.ORDERED,
}


class Quotas:
    """Counts planned removals against minimums, commitments, the spot share and zone balance."""

    def __init__(self, cluster: ClusterState, buys: Mapping[str, int] | None = None) -> None:
        """`buys` are the machines that moves would add first, by group."""
        self._purchases = PurchaseQuotas(cluster, buys or {})
        self._taken: Counter[GroupState] = Counter()
        self._zones: dict[GroupState, Counter[str]] = {}
        self._limits = RemainingLimits.downward(cluster.state.settings, cluster.totals())
        for group in cluster.groups:
            self._limits.take(group.footprint, group.intent.desired - group.lasting_floor)

    def objection(self, candidate: Candidate) -> Needed | None:
        group = candidate.group
        size = group.lasting_floor - self._taken[group]
        if candidate.is_busy and size <= group.spec.max_size:
            return Needed(Need.BUSY)
        if size - _not_yet_nodes(group) <= group.minimum.min_size:
            return Needed(MINIMUMS[group.minimum.set_by])
        if limit := self._limits.exceeded_by(group.footprint):
            return Needed(Need.CLUSTER_MINIMUM, limit)
        if reason := self._purchases.objection(candidate):
            return reason
        return UNEVEN if self._would_unbalance(candidate) else None

    def take(self, candidate: Candidate) -> None:
        self._taken[candidate.group] += 1
        self._purchases.take(candidate)
        self._limits.take(candidate.group.footprint)
        if len(candidate.group.spec.zones) > 1:
            self._zones_of(candidate.group)[candidate.machine.zone] -= 1

    def _would_unbalance(self, candidate: Candidate) -> bool:
        """A provider that rebalances zones by itself ends machines undrained to do so."""
        group, zone = candidate.group, candidate.machine.zone
        if len(group.spec.zones) < 2 or zone not in group.spec.zones:
            return False
        counts = self._zones_of(group)
        return counts[zone] < max(counts[each] for each in group.spec.zones)

    def _zones_of(self, group: GroupState) -> Counter[str]:
        if group not in self._zones:
            self._zones[group] = group.zones.copy()
        return self._zones[group]


def _not_yet_nodes(group: GroupState) -> int:
    """The part of the floor that may never become nodes, and so cannot make up the minimum."""
    absent = max(0, group.unfilled) + len(group.coming) + len(group.lost) + len(group.failed)
    return max(0, absent + len(group.starting) - group.intent.claimed)
