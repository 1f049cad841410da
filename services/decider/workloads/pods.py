"""A workload's pods, and those that a wake has yet to bring before the scheduler.

Pods are found by the workload's selector, since real pods seldom have the template's very shape.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from events.cluster import Pod, PodPhase
from events.entries import Event
from events.observations import NamedShape
from events.reasons import PodsExpected
from events.state import State
from events.workload_lives import WorkloadLife
from events.workloads import WakeFinished, WakeRequested, Workload, WorkloadPhase
from services.common.clock import Clock
from services.decider.demand import ExpectedPods, pending_pods
from services.scheduling.matching import matches

MOST_EXPECTED = 5000
"""A wild metric under a careless maximum must not be simulated pod by pod."""
MOST_WITH_OWN_CLAIMS = 1000


def waking_pods(state: State, clock: Clock, wakes: Sequence[Event]) -> list[ExpectedPods]:
    """The pods of these wakes, and of earlier ones, that have yet to appear."""
    open_wakes = {
        name: life.wake
        for name, life in state.workload_lives.of.items()
        if life.expects_pods and life.wake and _is_within_provision_time(state, life, clock)
    }
    open_wakes |= {each.workload: each for each in wakes if isinstance(each, WakeRequested)}
    arrivals = _Arrivals(state)
    return [each for wake in open_wakes.values() for each in arrivals.expected(wake)]


def finished_wakes(state: State, clock: Clock) -> Iterator[WakeFinished]:
    arrivals = _Arrivals(state)
    for name, life in state.workload_lives.of.items():
        if life.expects_pods and life.wake:
            missing = arrivals.missing(life.wake)
            is_written = state.workloads[name].phase is not WorkloadPhase.ASLEEP
            if (is_written and not missing) or not _is_within_provision_time(state, life, clock):
                yield WakeFinished(name, missing)


def _is_within_provision_time(state: State, life: WorkloadLife, clock: Clock) -> bool:
    """A StatefulSet makes its second pod only once the first has a node and runs."""
    return clock.within(state.settings.max_node_provision_time, life.requested_at)


class _Arrivals:
    """Which of a waking workload's pods have appeared, and what the others will be like."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._workload_pods = WorkloadPods(state)

    def missing(self, wake: WakeRequested) -> int:
        workload = self._state.workloads[wake.workload]
        return max(0, _wanted(workload, wake) - len(self._arrived(workload)))

    def expected(self, wake: WakeRequested) -> Iterator[ExpectedPods]:
        workload, missing = self._state.workloads[wake.workload], self.missing(wake)
        if not (missing and (pod := self._next_pod(workload, wake))):
            return
        if not workload.replica_claims:
            reason = PodsExpected(workload.name, min(missing, MOST_EXPECTED))
            yield ExpectedPods(reason, pod.shape, pod.name, workload.volume_claims)
            return
        for claims in list(self._claims_to_come(workload, wake))[:missing]:
            yield ExpectedPods(PodsExpected(workload.name, 1), pod.shape, pod.name, claims)

    def _next_pod(self, workload: Workload, wake: WakeRequested) -> NamedShape | None:
        """A pod that was created since the wake shows best what the rest will be like."""
        pods = () if workload.phase is WorkloadPhase.ASLEEP else self._workload_pods.of(workload)
        newest = max(pods, key=lambda pod: pod.created, default=None)
        return self._state.shapes[newest.shape] if newest else wake.pod

    def _claims_to_come(self, workload: Workload, wake: WakeRequested) -> Iterator[tuple[str, ...]]:
        taken = {claim for pod in self._arrived(workload) for claim in pod.volume_claims}
        for index in range(min(_wanted(workload, wake), MOST_WITH_OWN_CLAIMS)):
            own = [f"{each[:-1]}{workload.first_index + index}" for each in workload.replica_claims]
            if taken.isdisjoint(own):
                yield (*own, *workload.volume_claims)

    def _arrived(self, workload: Workload) -> list[Pod]:
        pods = self._workload_pods.of(workload)
        return [p for p in pods if p.phase is not PodPhase.WAITING or p.name in self._in_demand]

    @cached_property
    def _in_demand(self) -> set[str]:
        return {pod.name for pod in pending_pods(self._state)}


def _wanted(workload: Workload, wake: WakeRequested) -> int:
    """The replicas that the wake asked for, unless the HPA has lowered the count since."""
    is_written = workload.phase is not WorkloadPhase.ASLEEP
    return min(wake.replicas, workload.replicas) if is_written else wake.replicas


class WorkloadPods:
    """Finds workloads' pods for one decision. It indexes all pods only when first needed."""

    def __init__(self, state: State) -> None:
        self._state = state

    def of(self, workload: Workload) -> list[Pod]:
        """The workload's pods, without the terminating ones."""
        shapes = self._state.shapes
        nearby = self._shapes_in.get(workload.target.namespace, ())
        own = (name for name in nearby if matches(workload.selector, shapes[name].shape.labels))
        pods = (pod for name in own for pod in self._pods_of.get(name, ()))
        return [pod for pod in pods if pod.phase is not PodPhase.TERMINATING]

    @cached_property
    def _shapes_in(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, named in self._state.shapes.items():
            found.setdefault(named.shape.namespace, []).append(name)
        return found

    @cached_property
    def _pods_of(self) -> dict[str, list[Pod]]:
        found: dict[str, list[Pod]] = {}
        for pod in self._state.pods.values():
            found.setdefault(pod.shape, []).append(pod)
        return found
