"""Stands in for the scheduler and for the controllers that make pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from events.cluster import Pod, PodPhase
from events.observations import PodsChanged
from services.history.whatif.stays import Stay
from services.history.whatif.world import World
from services.scheduling import Snapshot
from services.scheduling.kinds import Kind
from services.scheduling.simulation import Simulation


class Scheduler:
    def __init__(self, world: World) -> None:
        self._world = world
        self._snapshot = Snapshot()
        self._stays: dict[str, Stay] = {}

    def start(self, stays: Sequence[Stay], *, in_place: bool = False) -> None:
        self._stays.update((stay.pod.name, stay) for stay in stays)
        if not in_place:
            self.unseat(stay.pod.name for stay in stays)

    def stop(self, stays: Iterable[Stay]) -> None:
        if names := tuple(s.pod.name for s in stays if self._stays.get(s.pod.name) is s):
            for name in names:
                del self._stays[name]
            self._world.append(PodsChanged(gone=names))

    def unseat(self, names: Iterable[str]) -> None:
        """Those that are demand are made again at once. The others end."""
        names, now = tuple(names), self._world.now
        again = tuple(
            replace(self._stays[name].pod, created=now, node="", phase=PodPhase.UNSCHEDULABLE)
            for name in names
            if name in self._stays
        )
        if names:
            self._world.append(PodsChanged(again, names))

    def schedule(self) -> None:
        state = self._world.state
        if not (pending := [pod for pod in state.pods_on[""].values() if pod.name in self._stays]):
            return
        snapshot, kinds = self._snapshot.refresh(state), defaultdict[Kind, list[Pod]](list)
        for pod in pending:
            kinds[snapshot.kind_of(state, pod)].append(pod)
        simulation = Simulation(state, snapshot, kinds)
        by_priority = sorted(kinds, key=lambda kind: -kind.shape.priority)
        if bound := [p for kind in by_priority for p in self._seat(simulation, kind, kinds[kind])]:
            self._world.append(PodsChanged(tuple(bound)))

    def _seat(self, simulation: Simulation, kind: Kind, pods: list[Pod]) -> Iterator[Pod]:
        table = self._snapshot.table
        for pod in pods:
            homes = self._stays[pod.name].homes
            if kind.storage.unavailable or (kind.shape.unmodelled and not homes):
                continue
            if not (fits := simulation.fits(kind)).any():
                return
            real = (table.row_of[node] for node in homes if node in table.row_of)
            row = next((row for row in real if fits[row]), None)
            if row is None:
                row = int(((simulation.grid.free("cpu") + 1) * fits).argmax())
            simulation.put(kind, row, 1)
            yield replace(pod, node=table.nodes[row].name, phase=PodPhase.BOUND)
