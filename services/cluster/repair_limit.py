"""Whether unready nodes are few enough for their machines to be the cause."""

import math
from datetime import datetime

from events.cluster import Node
from events.reasons import Broken
from events.state import State
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.policies.repairs import REPAIRS


def is_repair_halted(cluster: ClusterState, group: GroupState) -> bool:
    """The limit holds for the group, and for all groups together."""
    policy = REPAIRS.or_default(group.spec, cluster.state.policies)
    if not (policy.repair and group.unready):
        return False
    return not cluster.is_healthy or any(
        sum(map(_failing, groups))
        > policy.repair_max_unready.of(_size_before(cluster.state, groups), math.ceil)
        for groups in ([group], cluster.groups)
    )


def fell_at(state: State, node: Node) -> datetime:
    """When it became unready or, if it is ready and yet unusable, when it became that."""
    life = state.node_lives[node.name]
    return max(filter(None, (life.readiness_since, life.relapsed_at if node.ready else None)))


def _failing(group: GroupState) -> int:
    """Those under repair count, or an outage that spreads slowly would never show."""
    repairs = sum(isinstance(each.request.reason, Broken) for each in group.leaving)
    return len(group.unready) + repairs


def _size_before(state: State, groups: list[GroupState]) -> int:
    """The nodes that were bought for a lost zone's pods must not make that loss look small."""
    latest = max(fell_at(state, node) for group in groups for _, node in group.unready)
    others = (node for group in groups for _, node in (*group.ready, *group.starting))
    return sum(state.born_at(node) <= latest for node in others) + sum(map(_failing, groups))
