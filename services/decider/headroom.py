"""Headroom: room that a group keeps free. It is only counted, so it needs no placeholder pods.

Scale-up and scale-down measure headroom in the same way, or each would undo the other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from events.state import State
from services.cluster.groups import GroupState
from services.decider.largest_requests import largest_requests
from services.policies.spare import SPARE, SparePods, SparePodsLike, SpareShare
from services.scheduling.grid import Grid
from services.scheduling.node_info import gpu_of
from services.scheduling.table import Numbers


@dataclass(frozen=True)
class HeadroomTarget:
    """The room to keep free: `wanted` pods with these requests, or a `percent` of one resource."""

    requests: Mapping[str, int]
    wanted: int = 0
    percent: int = 0
    newest: str = ""
    """The group's latest node, which shows better than its template what the next would add."""

    def of_rows(self, grid: Grid, rows: Numbers) -> Numbers:
        """Each node's headroom or, for a percentage, its free room beyond that percentage."""
        free = {name: grid.free(name)[rows] for name in self.requests}
        if not self.percent:
            return reduce(np.minimum, (free[name] // each for name, each in self.requests.items()))
        [(name, left)] = free.items()
        return left - grid.room(name, rows) * self.percent // 100

    def of_new_node(self, room: Mapping[str, int]) -> int:
        least = min(room.get(name, 0) // amount for name, amount in self.requests.items())
        return least * (100 - self.percent) // 100

    def taken_by(self, requests: Mapping[str, int]) -> int:
        """The most headroom that one pod can use up, wherever the scheduler puts it."""
        return max(-(-requests.get(name, 0) // amount) for name, amount in self.requests.items())


def headroom_targets(state: State, group: GroupState) -> list[HeadroomTarget]:
    return [replace(each, newest=group.newest) for each in _configured(state, group)]


def _configured(state: State, group: GroupState) -> list[HeadroomTarget]:
    match headroom := SPARE.or_default(group.spec, state.policies).headroom:
        case SpareShare(percent=percent) if percent:
            gpu = gpu_of(group.template.allocatable)
            resources = [gpu] if gpu else ["cpu", "memory"]
            return [HeadroomTarget({name: 1}, percent=percent) for name in resources]
        case SparePods(pods=pods, requests=requests) if pods:
            return [HeadroomTarget({**requests, "pods": 1}, pods)]
        case SparePodsLike(pods=pods) if pods and (requests := largest_requests(state, headroom)):
            return [HeadroomTarget({**requests, "pods": 1}, pods)]
    return []


def nodes_short(
    targets: list[HeadroomTarget], grid: Grid, rows: Numbers, room: Mapping[str, int]
) -> int:
    """How many more nodes the targets need. Zero if a new node would not help."""
    short = 0
    for target in targets:
        if (gain := target.of_new_node(room)) > 0 and not _new_node_would_not_help(target, grid):
            lacking = target.wanted - int(target.of_rows(grid, rows).sum())
            short = max(short, -(-lacking // gain))
    return short


def _new_node_would_not_help(target: HeadroomTarget, grid: Grid) -> bool:
    """Nodes that come cordoned, or too small, would otherwise be added up to the maximum."""
    if (node_info := grid.snapshot.node_infos.get(target.newest)) is None:
        return False
    room = {name: node_info.room(name) for name in target.requests}
    return node_info.node.cordoned or not target.of_new_node(room)
