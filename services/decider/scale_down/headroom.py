"""Keeps scale-down out of each group's headroom.

The scheduler prefers empty nodes, so an evicted pod is assumed to land where it uses most headroom.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from events.reasons import Need, Needed
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.decider.headroom import HeadroomTarget, headroom_targets
from services.scheduling.grid import Grid
from services.scheduling.node_info import total_requests
from services.scheduling.table import Numbers


class HeadroomTracker:
    """What is left of every group's headroom as removals are planned."""

    def __init__(self, cluster: ClusterState, grid: Grid) -> None:
        self._headroom = [
            Headroom(group.name, _ready_rows(group, grid), target, grid)
            for group in cluster.groups
            for target in (headroom_targets(cluster.state, group) if group.ready else ())
        ]

    def objection(self, node: str) -> Needed | None:
        needing = (each for each in self._headroom if each.needs(node))
        return next((Needed(Need.HEADROOM, each.owner) for each in needing), None)

    def is_short(self, group: str) -> bool:
        return any(each.owner == group and each.is_short() for each in self._headroom)

    def take(self, node: str) -> None:
        for headroom in self._headroom:
            headroom.take(node)


def _ready_rows(group: GroupState, grid: Grid) -> Numbers:
    row_of = grid.snapshot.table.row_of
    return grid.schedulable_among(
        np.array([row_of[node.name] for _, node in group.ready], np.int64)
    )


class _Room(NamedTuple):
    """A group's headroom, once some nodes have been removed."""

    nodes: int
    surplus: int
    """The headroom beyond the target, before the evicted pods have landed."""
    rescheduled: Counter[str]
    """What the evicted pods request."""
    taken_singly: int = 0
    """The most headroom that the evicted pods use up, if each lands in the worst place."""


class Headroom:
    """The room on some nodes, measured against one target of a group or a CapacityBuffer."""

    def __init__(self, owner: str, rows: Numbers, target: HeadroomTarget, grid: Grid) -> None:
        self.owner, self._target, self._snapshot = owner, target, grid.snapshot
        self._rows, table = rows, grid.snapshot.table
        shares = target.of_rows(grid, rows)
        names = (table.nodes[row].name for row in rows.tolist())
        self._shares: dict[str, int] = dict(zip(names, shares.tolist(), strict=True))
        self._at_first = _Room(len(rows), int(shares.sum()) - target.wanted, Counter())
        self._room = self._at_first
        self._thresholds = {
            name: _thresholds(grid.free(name)[rows], shares, amount)
            for name, amount in target.requests.items()
            if not target.percent
        }

    def is_short(self) -> bool:
        return self._surplus(self._room) < 0

    def needs(self, node: str) -> bool:
        if not self.is_short():
            return self._surplus(self._without(node, self._room)) < 0
        # A group that cannot reach its headroom must not keep every other group's nodes too.
        # Its newest node stays: if that was added in vain, it would only be added again.
        return node in self._shares and (
            node == self._target.newest
            # Also judge the node alone: after other removals, it may seem to cost no more room.
            or any(self._costs_room(node, room) for room in (self._at_first, self._room))
        )

    def take(self, node: str) -> None:
        self._room = self._without(node, self._room)

    def _costs_room(self, node: str, room: _Room) -> bool:
        return self._surplus(self._without(node, room)) < self._surplus(room)

    def _without(self, node: str, room: _Room) -> _Room:
        admits = self._snapshot.table.admits
        pods = self._snapshot.node_infos[node].reschedulable_pods().items()
        landing = [(each, n) for each, n in pods if admits(each.placement)[self._rows].any()]
        return _Room(
            room.nodes - (node in self._shares),
            room.surplus - self._shares.get(node, 0),
            room.rescheduled + Counter(total_requests(landing)),
            room.taken_singly + sum(self._target.taken_by(c.requests) * n for c, n in landing),
        )

    def _surplus(self, room: _Room) -> int:
        taken = room.taken_singly if room.nodes else 0
        if taken and self._thresholds:
            # Any small pod may cost a whole slot, but few slots are that close to being lost.
            by_resource = (
                thresholds.searchsorted(float(room.rescheduled[name]), "right")
                for name, thresholds in self._thresholds.items()
            )
            taken = min(taken, int(sum(by_resource)))
        return room.surplus - taken


def _thresholds(free: Numbers, slots: Numbers, each: int) -> NDArray[np.float64]:
    """How much of a resource must land on these nodes to cost one slot, two slots, and so on.

    A slot is room for one headroom pod, which requests `each`. A node loses its first slot once
    its slack is used, and another for every `each`. Where the first costs most, all of the node's
    slots count at their mean cost, so that the cheapest can be taken in any order.
    """
    free, slots = free[slots > 0], slots[slots > 0]
    first = free - slots * each + 1
    mean = (first + (slots - 1) * each) // slots
    costs = np.append(np.minimum(first, mean), np.repeat(np.maximum(each, mean), slots - 1))
    return np.sort(costs).cumsum(dtype=np.float64)
