"""One node with its pods, summed up."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from events.cluster import Node
from events.pod_roles import is_daemon, is_mirror
from services.scheduling.pod_classes import PodClass
from services.scheduling.readiness import gpu_of
from services.scheduling.volumes import ATTACHMENTS

PLENTY = 2**62
"""More than any node has, and still safe to add to another such number in 64 bits."""


def amount_of(room: Mapping[str, int], resource: str) -> int:
    """A node has none of a resource that it does not list, but no limit on such attachments."""
    return room.get(resource, PLENTY if resource.startswith(ATTACHMENTS) else 0)


def total_requests(pod_counts: Iterable[tuple[PodClass, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod_class, count in pod_counts:
        for resource, amount in pod_class.requests.items():
            total[resource] = total.get(resource, 0) + amount * count
    return total


@dataclass(slots=True)
class NodeInfo:
    node: Node
    is_up: bool
    allocatable: Mapping[str, int]
    """With its attach limits."""
    pod_counts: dict[PodClass, int]
    """Expendable pods are left out."""
    used: dict[str, int]
    fixtures: tuple[PodClass, ...]
    """The kinds that would not move: DaemonSet, mirror and terminating pods."""
    expendables: dict[PodClass, int]

    @property
    def is_empty(self) -> bool:
        return len(self.pod_counts) == len(self.fixtures)

    def free(self, resource: str) -> int:
        return max(0, amount_of(self.allocatable, resource) - self.used.get(resource, 0))

    def room(self, resource: str) -> int:
        """What it has for pods other than its DaemonSets'."""
        lasting = (pod_class for pod_class in self.fixtures if not pod_class.terminating)
        fixed = sum(
            pod_class.requests.get(resource, 0) * self.pod_counts[pod_class]
            for pod_class in lasting
        )
        return max(0, amount_of(self.allocatable, resource) - fixed)

    def used_by(self, chosen: Callable[[PodClass], bool]) -> dict[str, int]:
        return total_requests(
            (pod_class, self.pod_counts[pod_class])
            for pod_class in self.fixtures
            if chosen(pod_class)
        )

    def utilization(self, ignore_daemons: bool = False, ignore_mirrors: bool = False) -> float:
        """The larger requested share of CPU and memory or, where there are GPUs, theirs alone."""
        gpu = gpu_of(self.allocatable)
        largest = 0.0
        for resource in (gpu,) if gpu else ("cpu", "memory"):
            used, whole = self.used.get(resource, 0), self.allocatable.get(resource, 0)
            for pod_class in self.fixtures:
                if pod_class.terminating:
                    used -= pod_class.requests.get(resource, 0) * self.pod_counts[pod_class]
                elif (ignore_daemons and is_daemon(pod_class.shape)) or (
                    ignore_mirrors and is_mirror(pod_class.shape)
                ):
                    amount = pod_class.requests.get(resource, 0) * self.pod_counts[pod_class]
                    used, whole = used - amount, whole - amount
            largest = max(largest, used / max(whole, 1))
        return largest
