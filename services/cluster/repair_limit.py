"""Whether unready nodes are few enough for their machines to be the cause."""

import math
from datetime import datetime

from events.cluster import Node
from events.reasons import Broken
from events.state import State
from services.cluster.groups import Fleet
from services.cluster.state import Census
from services.policies.repairs import REPAIRS


def is_repair_halted(census: Census, fleet: Fleet) -> bool:
    """The limit holds for the group, and for all groups together."""
    policy = REPAIRS.or_default(fleet.group, census.state.policies)
    if not (policy.repair and fleet.unready):
        return False
    return not census.is_healthy or any(
        sum(map(_failing, fleets))
        > policy.repair_max_unready.of(_size_before(census.state, fleets), math.ceil)
        for fleets in ([fleet], census.fleets)
    )


def fell_at(state: State, node: Node) -> datetime:
    """When it became unready or, if it is ready and yet unusable, when it became that."""
    life = state.node_lives[node.name]
    return max(filter(None, (life.readiness_since, life.relapsed_at if node.ready else None)))


def _failing(fleet: Fleet) -> int:
    """Those under repair count, or an outage that spreads slowly would never show."""
    repairs = sum(isinstance(each.request.reason, Broken) for each in fleet.leaving)
    return len(fleet.unready) + repairs


def _size_before(state: State, fleets: list[Fleet]) -> int:
    """The nodes that were bought for a lost zone's pods must not make that loss look small."""
    latest = max(fell_at(state, node) for fleet in fleets for _, node in fleet.unready)
    others = (node for fleet in fleets for _, node in (*fleet.ready, *fleet.starting))
    return sum(state.born_at(node) <= latest for node in others) + sum(map(_failing, fleets))
