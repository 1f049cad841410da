"""Recorded demand: when each pod wanted to run, whatever Tidemark then did to it."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from events.cluster import Pod, PodPhase
from events.observations import PodsChanged
from events.state import State
from services.scheduling import must_move

REPLACED_WITHIN = timedelta(minutes=10)


@dataclass(slots=True)
class Stay:
    pod: Pod
    start: datetime
    end: datetime | None = None
    homes: tuple[str, ...] = ()
    """The nodes that it really ran on."""


class Stays:
    """An evicted pod and its replacement are one stay: the eviction was Tidemark's, not demand."""

    def __init__(self, state: State, at: datetime) -> None:
        self.all: list[Stay] = []
        self._state = state
        self._open: dict[str, Stay] = {}
        self._evicted: defaultdict[str, deque[tuple[str, Stay, datetime]]] = defaultdict(deque)
        self.note(PodsChanged(tuple(state.pods.values())), at)

    def note(self, changes: PodsChanged, at: datetime) -> None:
        for name in changes.gone:
            self._end(name, at)
        for pod in changes.seen:
            if pod.phase is PodPhase.TERMINATING:
                self._end(pod.name, at)
            elif pod.phase not in (PodPhase.GATED, PodPhase.WAITING) and must_move(
                self._state.shape_of(pod)
            ):
                self._see(pod, at)

    def evict(self, pods: Iterable[str], at: datetime) -> None:
        for name in pods:
            if stay := self._open.get(name):
                self._evicted[stay.pod.shape].append((name, stay, at))

    def spare(self, pods: Iterable[str]) -> None:
        """Their drain was given up, so those that still run will have no replacement."""
        running = {name for name in pods if name in self._open}
        for shape, queue in self._evicted.items():
            self._evicted[shape] = deque(each for each in queue if each[0] not in running)

    def _see(self, pod: Pod, at: datetime) -> None:
        stay = self._open.get(pod.name)
        if stay and stay.pod.shape != pod.shape:
            self._end(pod.name, at)
            stay = None
        if stay is None:
            stay = self._open[pod.name] = self._resumed(pod, at) or self._begun(pod, at)
        if pod.phase is PodPhase.BOUND and pod.node not in stay.homes:
            stay.homes += (pod.node,)

    def _resumed(self, pod: Pod, at: datetime) -> Stay | None:
        queue = self._evicted.get(pod.shape)
        while queue:
            name, stay, evicted_at = queue.popleft()
            if at - evicted_at <= REPLACED_WITHIN:
                if self._open.get(name) is stay:
                    del self._open[name]
                stay.end = None
                return stay
        return None

    def _begun(self, pod: Pod, at: datetime) -> Stay:
        self.all.append(Stay(pod, at))
        return self.all[-1]

    def _end(self, name: str, at: datetime) -> None:
        if stay := self._open.pop(name, None):
            stay.end = at
