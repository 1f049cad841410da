"""Stands in for the scheduler and for the controllers that make pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from events.cluster import Pod, PodPhase
from events.moves import LEAVING
from events.observations import PodsChanged
from services.forecast.whatif.demand import PodRun
from services.forecast.world import World
from services.scheduling.pod_classes import PodClass
from services.scheduling.scoring import scheduler_choice
from services.scheduling.simulation import Simulation
from services.scheduling.snapshot import Snapshot


class Scheduler:
    """Binds each pod to its recorded node if that has room, and otherwise to the best by score."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._snapshot = Snapshot()
        self._runs: dict[str, PodRun] = {}

    def start(self, runs: Sequence[PodRun], *, in_place: bool = False) -> None:
        self._runs.update((run.pod.name, run) for run in runs)
        if not in_place:
            self.unbind(run.pod.name for run in runs)

    def stop(self, runs: Iterable[PodRun]) -> None:
        if names := tuple(s.pod.name for s in runs if self._runs.get(s.pod.name) is s):
            for name in names:
                del self._runs[name]
            self._world.append(PodsChanged(gone=names))

    def unbind(self, names: Iterable[str]) -> None:
        """Ends these pods. Those that are recorded demand are made again at once, as pending."""
        names, now = tuple(names), self._world.now
        again = tuple(
            replace(self._runs[name].pod, created=now, node="", phase=PodPhase.UNSCHEDULABLE)
            for name in names
            if name in self._runs
        )
        if names:
            self._world.append(PodsChanged(again, names))

    def schedule(self) -> None:
        state = self._world.state
        if not (pending := [pod for pod in state.pods_on[""].values() if pod.name in self._runs]):
            return
        snapshot, by_class = self._snapshot.refresh(state), defaultdict[PodClass, list[Pod]](list)
        for pod in pending:
            by_class[snapshot.class_of(state, pod)].append(pod)
        simulation = Simulation(state, snapshot, by_class)
        for intent in state.intents.values():
            for node in intent.job_waits:
                simulation.close(node)
        by_priority = sorted(by_class, key=lambda pod_class: -pod_class.shape.priority)
        if bound := [
            p
            for pod_class in by_priority
            for p in self._bind(simulation, pod_class, by_class[pod_class])
        ]:
            self._world.append(PodsChanged(tuple(bound)))

    def _bind(self, simulation: Simulation, pod_class: PodClass, pods: list[Pod]) -> Iterator[Pod]:
        table = self._snapshot.table
        keys = ([taint.key for taint in node.taints] for node in table.nodes)
        leaving = np.array([LEAVING in each for each in keys], np.bool_)
        for pod in pods:
            real_nodes = self._runs[pod.name].real_nodes
            if pod_class.storage.unavailable or (pod_class.shape.unmodelled and not real_nodes):
                continue
            fits = simulation.fits(pod_class)
            real = (table.row_of[node] for node in real_nodes if node in table.row_of)
            row = next((row for row in real if fits[row] and not leaving[row]), None)
            if row is None and (row := scheduler_choice(simulation, pod_class, leaving)) is None:
                return
            simulation.put(pod_class, row, 1)
            yield replace(pod, node=table.nodes[row].name, phase=PodPhase.BOUND)
