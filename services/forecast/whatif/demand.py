"""Recorded demand: when each pod wanted to run, whatever Tidemark then did to it."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from events.cluster import Pod, PodPhase
from events.observations import PodsChanged
from events.pod_roles import must_move
from events.state import State

REPLACED_WITHIN = timedelta(minutes=10)


@dataclass(slots=True)
class PodRun:
    """The time for which one pod, or the pods that replaced it after evictions, wanted to run."""

    pod: Pod
    start: datetime
    end: datetime | None = None
    real_nodes: tuple[str, ...] = ()
    """The nodes that the pod ran on in the recording."""


class RecordedDemand:
    """The runs of all pods. An evicted pod and its replacement are one run."""

    def __init__(self, state: State, at: datetime) -> None:
        self.all: list[PodRun] = []
        self._state = state
        self._open: dict[str, PodRun] = {}
        self._evicted: defaultdict[str, deque[tuple[str, PodRun, datetime]]] = defaultdict(deque)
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
            if run := self._open.get(name):
                self._evicted[run.pod.shape].append((name, run, at))

    def spare(self, pods: Iterable[str]) -> None:
        """The drain of these pods was aborted, so those that still run will have no replacement."""
        running = {name for name in pods if name in self._open}
        for shape, queue in self._evicted.items():
            self._evicted[shape] = deque(each for each in queue if each[0] not in running)

    def _see(self, pod: Pod, at: datetime) -> None:
        run = self._open.get(pod.name)
        if run and run.pod.shape != pod.shape:
            self._end(pod.name, at)
            run = None
        if run is None:
            run = self._open[pod.name] = self._resumed(pod, at) or self._begun(pod, at)
        if pod.phase is PodPhase.BOUND and pod.node not in run.real_nodes:
            run.real_nodes += (pod.node,)

    def _resumed(self, pod: Pod, at: datetime) -> PodRun | None:
        queue = self._evicted.get(pod.shape)
        while queue:
            name, run, evicted_at = queue.popleft()
            if at - evicted_at <= REPLACED_WITHIN:
                if self._open.get(name) is run:
                    del self._open[name]
                run.end = None
                return run
        return None

    def _begun(self, pod: Pod, at: datetime) -> PodRun:
        self.all.append(PodRun(pod, at))
        return self.all[-1]

    def _end(self, name: str, at: datetime) -> None:
        if run := self._open.pop(name, None):
            run.end = at
