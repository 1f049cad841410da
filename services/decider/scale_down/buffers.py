"""Keeps scale-down out of the room that CapacityBuffers hold."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from events.reasons import Need, Needed
from services.cluster.baseline import baseline
from services.cluster.state import ClusterState
from services.decider.buffers import buffers_of, grew_in_vain
from services.decider.headroom import HeadroomTarget
from services.decider.scale_down.headroom import Headroom
from services.scheduling.simulation import PodCounts


class BufferTracker:
    """A node stays if a buffer's pods are on it, or if its own pods could land in their room."""

    def __init__(self, cluster: ClusterState, pending: PodCounts, going: Sequence[str]) -> None:
        self._holders: dict[str, str] = {}
        self._headroom: dict[str, Headroom] = {}
        pod_counts, names = buffers_of(cluster)
        if not pod_counts:
            return
        simulation = baseline(cluster, pending, also_going=going, new_classes=pod_counts)
        grid, nodes, before = simulation.grid, cluster.snapshot.table.nodes, len(simulation.placed)
        left = simulation.schedule_all(pod_counts)
        placed = simulation.placed[before:]
        for pod_class, row, _ in placed:
            self._holders.setdefault(nodes[row].name, names[pod_class])
        for group in cluster.groups if left else ():
            if grew_in_vain(simulation, group, left):  # It would only be added again.
                self._holders[group.newest] = names[next(iter(left))]
        for pod_class, name in names.items():
            # Each buffer's room is measured with only the other buffers' pods in place.
            if own := [(row, pods) for each, row, pods in placed if each is pod_class]:
                savepoint = simulation.savepoint()
                for row, pods in own:
                    simulation.put(pod_class, row, -pods)
                rows = np.flatnonzero(grid.admitted(pod_class.placement) & (grid.preference > 0))
                target = HeadroomTarget(pod_class.requests, sum(pods for _, pods in own))
                self._headroom[name] = Headroom(name, rows, target, grid)
                simulation.roll_back(savepoint)

    def copy(self) -> "BufferTracker":
        """To try out removals that may not be made."""
        other = copy(self)
        other._headroom = {name: copy(each) for name, each in self._headroom.items()}
        return other

    def objection(self, node: str) -> Needed | None:
        needing = (name for name, each in self._headroom.items() if each.needs(node))
        name = self._holders.get(node) or next(needing, None)
        return Needed(Need.BUFFER, name) if name else None

    def take(self, node: str) -> None:
        for headroom in self._headroom.values():
            headroom.take(node)
