"""How many machines may go, and from where: minimum sizes, and zones that must stay even."""

from collections import Counter

from events.reasons import Bound, Need, Needed
from services.cluster.groups import Fleet
from services.cluster.limits import Leeway
from services.cluster.state import Census
from services.decider.scale_down.candidates import Candidate

UNEVEN = Needed(Need.ZONE_BALANCE)
MINIMUMS = {
    Bound.GROUP: Need.GROUP_MINIMUM,
    Bound.SCHEDULE: Need.SCHEDULED,
    Bound.ORDER: Need.ORDERED,
}


class Quotas:
    def __init__(self, census: Census) -> None:
        self._taken: Counter[Fleet] = Counter()
        self._zones: dict[Fleet, Counter[str]] = {}
        self._leeway = Leeway.downward(census.state.settings, census.totals())
        for fleet in census.fleets:
            self._leeway.take(fleet.footprint, fleet.intent.desired - fleet.lasting_floor)

    def objection(self, candidate: Candidate) -> Needed | None:
        fleet = candidate.fleet
        size = fleet.lasting_floor - self._taken[fleet]
        if candidate.is_busy and size <= fleet.group.max_size:
            return Needed(Need.BUSY)
        if size - _not_yet_nodes(fleet) <= fleet.minimum.min_size:
            return Needed(MINIMUMS[fleet.minimum.set_by])
        if limit := self._leeway.exceeded_by(fleet.footprint):
            return Needed(Need.CLUSTER_MINIMUM, limit)
        return UNEVEN if self._would_unbalance(candidate) else None

    def take(self, candidate: Candidate) -> None:
        self._taken[candidate.fleet] += 1
        self._leeway.take(candidate.fleet.footprint)
        if candidate.fleet in self._zones:
            self._zones[candidate.fleet][candidate.machine.zone] -= 1

    def _would_unbalance(self, candidate: Candidate) -> bool:
        """A provider that evens zones out itself ends machines undrained to do it."""
        fleet, zone = candidate.fleet, candidate.machine.zone
        if len(fleet.group.zones) < 2 or zone not in fleet.group.zones:
            return False
        if fleet not in self._zones:
            self._zones[fleet] = fleet.zones.copy()
        counts = self._zones[fleet]
        return counts[zone] < max(counts[each] for each in fleet.group.zones)


def _not_yet_nodes(fleet: Fleet) -> int:
    """The part of the floor that may never become nodes, and so cannot make up the minimum."""
    absent = max(0, fleet.unfilled) + len(fleet.coming) + len(fleet.lost) + len(fleet.duds)
    return max(0, absent + len(fleet.starting) - fleet.intent.claimed)
