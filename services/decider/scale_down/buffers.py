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
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts

STEPS_A_CHECK = 30
"""To check one node against one buffer's headroom."""


class BufferTracker:
    """A node stays if the buffers need its room, or if its own pods could land in their room."""

    def __init__(self, cluster: ClusterState, pending: PodCounts, going: Sequence[str]) -> None:
        self._pending, self._buffers = pending, buffers_of(cluster)
        self._gone: tuple[str, ...] = ()
        self._in_use: set[str] = set()
        """The nodes that simulated pods are on, be they pending, evicted or a buffer's."""
        self._in_vain: dict[str, str] = {}
        self._headroom: dict[str, Headroom] = {}
        self._checks = 0
        if not self._buffers.pod_counts:
            return
        classes = *pending, *self._buffers.pod_counts
        simulation = self._simulation = baseline(cluster, also_going=going, new_classes=classes)
        savepoint = simulation.savepoint()
        self._left = self._place(())
        self._in_use = self._receivers()
        for group in cluster.groups if self._left else ():
            if grew_in_vain(simulation, group, self._left):  # It would only be added again.
                self._in_vain[group.newest] = self._buffers.names[next(iter(self._left))]
        for pod_class, name in self._buffers.names.items():
            self._measure(pod_class, name)
        simulation.roll_back(savepoint)

    @property
    def steps(self) -> int:
        placing = self._simulation.steps if self._buffers.pod_counts else 0
        return placing + STEPS_A_CHECK * self._checks

    def copy(self) -> "BufferTracker":
        """To try out removals that may not be made."""
        other = copy(self)
        other._headroom = {name: copy(each) for name, each in self._headroom.items()}
        return other

    def objection(self, node: str) -> Needed | None:
        self._checks += len(self._headroom)
        needing = (name for name, each in self._headroom.items() if each.needs(node))
        name = self._in_vain.get(node) or next(needing, None)
        if name is None and node in self._in_use:
            left, _ = self._try((*self._gone, node))
            worse = (each for each, pods in left.items() if pods > self._left.get(each, 0))
            name = next((self._buffers.names[each] for each in worse), None)
        return Needed(Need.BUFFER, name) if name else None

    def take(self, node: str) -> None:
        if self._buffers.pod_counts:
            self._gone = *self._gone, node
        if node in self._in_use:
            _, self._in_use = self._try(self._gone)
        self._checks += len(self._headroom)
        for headroom in self._headroom.values():
            headroom.take(node)

    def _try(self, gone: Sequence[str]) -> tuple[PodCounts, set[str]]:
        savepoint = self._simulation.savepoint()
        found = self._place(gone), self._receivers()
        self._simulation.roll_back(savepoint)
        return found

    def _place(self, gone: Sequence[str]) -> PodCounts:
        """As a scale-up would without those nodes: real pods first. Returns the buffers' rest."""
        simulation = self._simulation
        for evicted in [simulation.with_received(node, simulation.drain(node)) for node in gone]:
            simulation.schedule_all(evicted)
        simulation.schedule_all(self._pending)
        return simulation.schedule_all(self._buffers.pod_counts)

    def _receivers(self) -> set[str]:
        nodes = self._simulation.snapshot.table.nodes
        return {nodes[row].name for row, pods in self._simulation.received.items() if pods}

    def _measure(self, pod_class: PodClass, name: str) -> None:
        """A buffer's room is measured with only the other buffers' pods in place."""
        simulation, grid = self._simulation, self._simulation.grid
        if own := [(row, pods) for each, row, pods in simulation.placed if each is pod_class]:
            savepoint = simulation.savepoint()
            for row, pods in own:
                simulation.put(pod_class, row, -pods)
            rows = np.flatnonzero(grid.admitted(pod_class.placement) & (grid.preference > 0))
            target = HeadroomTarget(pod_class.requests, sum(pods for _, pods in own))
            self._headroom[name] = Headroom(name, rows, target, grid)
            simulation.roll_back(savepoint)
