"""Which pods are a workload's."""

from functools import cached_property

from events.cluster import Pod, PodPhase
from events.state import State
from events.workloads import Workload
from services.scheduling.matching import matches


class Members:
    """For one decision. It goes through the pods only if a workload has a shape in the log."""

    def __init__(self, state: State) -> None:
        self._state = state

    def of(self, workload: Workload) -> list[Pod]:
        """Less those that are ending."""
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
