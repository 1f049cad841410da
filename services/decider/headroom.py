"""Room that a group keeps free, counted and never occupied, so that it takes no placeholder pods.

Growth and scale-down go by one measure, or each would undo the other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from events.state import State
from services.cluster.groups import GroupState
from services.policies.spare import SPARE, SparePods, SpareShare, SpareTwins
from services.scheduling.grid import Grid
from services.scheduling.readiness import gpu_of
from services.scheduling.table import Numbers


@dataclass(frozen=True)
class Measure:
    """Room, in whole pods of some size or, if `percent` is set, in hundredths of one resource."""

    requests: Mapping[str, int]
    wanted: int = 0
    percent: int = 0
    newest: str = ""
    """The group's latest node, which shows better than its template what the next would add."""

    def of_rows(self, grid: Grid, rows: Numbers) -> Numbers:
        """What each node adds to the surplus."""
        free = {name: grid.free(name)[rows] for name in self.requests}
        if not self.percent:
            return reduce(np.minimum, (free[name] // each for name, each in self.requests.items()))
        [(name, left)] = free.items()
        return left - grid.room(name, rows) * self.percent // 100

    def of_new_node(self, room: Mapping[str, int]) -> int:
        least = min(room.get(name, 0) // amount for name, amount in self.requests.items())
        return least * (100 - self.percent) // 100

    def taken_by(self, requests: Mapping[str, int]) -> int:
        """The most that one pod can take, wherever the scheduler puts it."""
        return max(-(-requests.get(name, 0) // amount) for name, amount in self.requests.items())


def measures_of(state: State, group: GroupState) -> list[Measure]:
    return [replace(each, newest=group.newest) for each in _asked_of(state, group)]


def _asked_of(state: State, group: GroupState) -> list[Measure]:
    match headroom := SPARE.or_default(group.spec, state.policies).headroom:
        case SpareShare(percent=percent) if percent:
            gpu = gpu_of(group.template.allocatable)
            return [
                Measure({name: 1}, 0, percent) for name in ([gpu] if gpu else ("cpu", "memory"))
            ]
        case SparePods(pods=pods, requests=requests) if pods:
            return [Measure({**requests, "pods": 1}, pods)]
        case SpareTwins(pods=pods) if pods and (requests := _largest(state, headroom)):
            return [Measure({**requests, "pods": 1}, pods)]
    return []


def _largest(state: State, twins: SpareTwins) -> dict[str, int]:
    largest: dict[str, int] = {}
    for named in state.shapes.values():
        shape = named.shape
        if shape.namespace == twins.namespace and shape.labels.get(twins.label) == twins.value:
            largest |= {k: n for k, n in shape.requests.items() if n > largest.get(k, 0)}
    return largest


def nodes_short(measures: list[Measure], grid: Grid, rows: Numbers, room: Mapping[str, int]) -> int:
    """How many more nodes it takes. None, if a new one would not help."""
    short = 0
    for measure in measures:
        if (gain := measure.of_new_node(room)) > 0 and not _is_futile(measure, grid):
            lacking = measure.wanted - int(measure.of_rows(grid, rows).sum())
            short = max(short, -(-lacking // gain))
    return short


def _is_futile(measure: Measure, grid: Grid) -> bool:
    """Nodes that come cordoned, or too small, would otherwise be bought up to the maximum."""
    if (node_info := grid.snapshot.node_infos.get(measure.newest)) is None:
        return False
    room = {name: node_info.room(name) for name in measure.requests}
    return node_info.node.cordoned or not measure.of_new_node(room)
