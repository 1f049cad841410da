"""Keeps scale-down out of each group's headroom.

The scheduler prefers empty nodes, so any pod that moves is taken to land where it does most harm.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from events.reasons import Need, Needed
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.decider.headroom import Measure, measures_of
from services.scheduling.grid import Grid
from services.scheduling.node_info import total_requests
from services.scheduling.table import Numbers


class HeadroomTracker:
    def __init__(self, cluster: ClusterState, grid: Grid) -> None:
        self._reserves = [
            _GroupHeadroom(group, measure, grid)
            for group in cluster.groups
            for measure in (measures_of(cluster.state, group) if group.ready else ())
        ]

    def objection(self, node: str) -> Needed | None:
        needing = (each for each in self._reserves if each.needs(node))
        return next((Needed(Need.HEADROOM, each.group) for each in needing), None)

    def is_short(self, group: str) -> bool:
        return any(each.group == group and each.is_short() for each in self._reserves)

    def take(self, node: str) -> None:
        for reserve in self._reserves:
            reserve.take(node)


class _Tally(NamedTuple):
    """A group's room, once some nodes have gone."""

    nodes: int
    surplus: int
    """Before the pods that move have landed."""
    rescheduled: Counter[str]
    """What those pods request."""
    taken_singly: int = 0
    """The most that they take, if each does its worst."""


class _GroupHeadroom:
    def __init__(self, group: GroupState, measure: Measure, grid: Grid) -> None:
        self.group, self._measure, self._snapshot = group.name, measure, grid.snapshot
        table = grid.snapshot.table
        ready = np.array([table.row_of[node.name] for _, node in group.ready], np.int64)
        self._rows = rows = grid.open_among(ready)
        shares = measure.of_rows(grid, rows)
        names = (table.nodes[row].name for row in rows.tolist())
        self._shares: dict[str, int] = dict(zip(names, shares.tolist(), strict=True))
        self._at_first = _Tally(len(rows), int(shares.sum()) - measure.wanted, Counter())
        self._tally = self._at_first
        self._thresholds = {
            name: _thresholds(grid.free(name)[rows], shares, amount)
            for name, amount in measure.requests.items()
            if not measure.percent
        }

    def is_short(self) -> bool:
        return self._surplus(self._tally) < 0

    def needs(self, node: str) -> bool:
        if not self.is_short():
            return self._surplus(self._without(node, self._tally)) < 0
        # A group that cannot reach its headroom must not pin every other group's nodes too.
        # Its newest node stays: if that was bought in vain, it would only be bought again.
        return node in self._shares and (
            node == self._measure.newest
            # Also by itself: after other removals, no room may seem left for it to spoil.
            or any(self._costs_room(node, tally) for tally in (self._at_first, self._tally))
        )

    def take(self, node: str) -> None:
        self._tally = self._without(node, self._tally)

    def _costs_room(self, node: str, tally: _Tally) -> bool:
        return self._surplus(self._without(node, tally)) < self._surplus(tally)

    def _without(self, node: str, tally: _Tally) -> _Tally:
        admits = self._snapshot.table.admits
        movers = [
            (pod_class, pods)
            for pod_class, pods in self._snapshot.node_infos[node].pod_counts.items()
            if pod_class.moves and admits(pod_class.placement)[self._rows].any()
        ]
        return _Tally(
            tally.nodes - (node in self._shares),
            tally.surplus - self._shares.get(node, 0),
            tally.rescheduled + Counter(total_requests(movers)),
            tally.taken_singly + sum(self._measure.taken_by(k.requests) * n for k, n in movers),
        )

    def _surplus(self, tally: _Tally) -> int:
        taken = tally.taken_singly if tally.nodes else 0
        if taken and self._thresholds:
            # Any small pod may spoil a place, but few places are so nearly spoiled.
            by_resource = (
                thresholds.searchsorted(float(tally.rescheduled[name]), "right")
                for name, thresholds in self._thresholds.items()
            )
            taken = min(taken, int(sum(by_resource)))
        return tally.surplus - taken


def _thresholds(free: Numbers, places: Numbers, each: int) -> NDArray[np.float64]:
    """The least of one resource that has to land on these nodes to spoil one place, two, and so on.

    A node's first place goes with its slack, and the others at `each`. Where the first is the
    dearest, all count at their mean, so that the cheapest can be taken in any order.
    """
    free, places = free[places > 0], places[places > 0]
    first = free - places * each + 1
    mean = (first + (places - 1) * each) // places
    costs = np.append(np.minimum(first, mean), np.repeat(np.maximum(each, mean), places - 1))
    return np.sort(costs).cumsum(dtype=np.float64)
