"""Whether unready nodes are few enough for their machines to be the cause."""

import math

from events.reasons import Broken
from services.decider.census import Census
from services.decider.fleets import Fleet
from services.policies.thrift import REPAIRS


def is_repair_halted(census: Census, fleet: Fleet) -> bool:
    """The limit holds for the group, and for all groups together."""
    policy = REPAIRS.or_default(fleet.group, census.state.policies)
    if not (policy.repair and fleet.unready):
        return False
    return not census.is_healthy or any(
        sum(map(_failing, fleets))
        > policy.repair_max_unready.of(sum(map(_size, fleets)), math.ceil)
        for fleets in ([fleet], census.fleets)
    )


def _failing(fleet: Fleet) -> int:
    """Those under repair count, or an outage that spreads slowly would never show."""
    repairs = sum(isinstance(each.request.reason, Broken) for each in fleet.leaving)
    return len(fleet.unready) + repairs


def _size(fleet: Fleet) -> int:
    return len(fleet.ready) + len(fleet.starting) + _failing(fleet)
