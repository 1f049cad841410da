"""One node with its pods summed up, whether it is up, and which GPUs it has."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from events.cluster import Node
from events.pod_roles import is_daemon, is_mirror
from events.settings import Settings
from events.shapes import Taint
from services.scheduling.pod_classes import PodClass
from services.scheduling.room import Room
from services.scheduling.volumes import ATTACHMENTS

if TYPE_CHECKING:
    from services.scheduling.devices.pools import NodeDevices

UNLIMITED = 2**62
"""More than any node has, yet two such numbers can be added in 64 bits."""
NOBODY = frozenset[str]()


def amount_of(room: Mapping[str, int], resource: str) -> int:
    """A node has none of a resource that it does not list, except that volumes are unlimited."""
    return room.get(resource, UNLIMITED if resource.startswith(ATTACHMENTS) else 0)


def total_requests(pod_counts: Iterable[tuple[PodClass, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod_class, count in pod_counts:
        for resource, amount in pod_class.requests.items():
            total[resource] = total.get(resource, 0) + amount * count
    return total


@dataclass(slots=True)
class NodeInfo:
    """A node and what its pods request, like the scheduler's struct of this name."""

    node: Node
    is_up: bool
    allocatable: Mapping[str, int]
    """Includes the node's CSI attach limits."""
    pod_counts: dict[PodClass, int]
    """Expendable pods are left out."""
    used: dict[str, int]
    pinned: tuple[PodClass, ...]
    """The classes whose pods are not rescheduled: DaemonSet, mirror and terminating pods."""
    expendables: dict[PodClass, int]
    refused: frozenset[str] = NOBODY
    """The pods that are nominated for the node, and that it cannot take. They count for nothing."""
    devices: NodeDevices | None = None
    """Those that ResourceSlices publish for it, if any."""
    unmetered: Collection[str] = ()
    """The extended resources that those serve, which it therefore does not list as allocatable."""

    @property
    def has_gpus(self) -> bool:
        """From a device plugin, or in ResourceSlices of its own."""
        return bool(
            gpu_of(self.allocatable) or (self.devices and self.devices.layout.local.has_gpus)
        )

    @property
    def is_empty(self) -> bool:
        return len(self.pod_counts) == len(self.pinned)

    def reschedulable_pods(self) -> dict[PodClass, int]:
        return {each: count for each, count in self.pod_counts.items() if each.reschedulable}

    def free(self, resource: str) -> int:
        if resource in self.unmetered:
            return UNLIMITED
        return max(0, amount_of(self.allocatable, resource) - self.used.get(resource, 0))

    def room(self, resource: str) -> int:
        """What the node can allocate, less what its DaemonSet and mirror pods request."""
        if resource in self.unmetered:
            return UNLIMITED
        lasting = (each for each in self.pinned if not each.terminating)
        taken = sum(each.requests.get(resource, 0) * self.pod_counts[each] for each in lasting)
        return max(0, amount_of(self.allocatable, resource) - taken)

    def empty_room(self) -> Room:
        """What a pod would find if it had the node to itself."""
        return Room(self.room, lambda _: self.devices and self.devices.emptied())

    def utilization(self, ignore_daemons: bool = False, ignore_mirrors: bool = False) -> float:
        """The largest share in use of CPU, memory and devices. With GPUs, only devices count."""
        gpu = gpu_of(self.allocatable)
        resources = (gpu,) if gpu else () if self.has_gpus else ("cpu", "memory")
        largest = self.devices.utilization() if self.devices else 0.0
        for resource in resources:
            used, whole = self.used.get(resource, 0), self.allocatable.get(resource, 0)
            for pod_class in self.pinned:
                amount = pod_class.requests.get(resource, 0) * self.pod_counts[pod_class]
                if pod_class.terminating:
                    used -= amount
                elif (ignore_daemons and is_daemon(pod_class.shape)) or (
                    ignore_mirrors and is_mirror(pod_class.shape)
                ):
                    used, whole = used - amount, whole - amount
            largest = max(largest, used / max(whole, 1))
        return largest


GPUS = (
    "nvidia.com/gpu",
    "amd.com/gpu",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "microsoft.com/directx",
)

_UNREADY = {
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
}
_STARTUP_PREFIXES = (
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)


def is_up(node: Node, settings: Settings) -> bool:
    """Ready, with its start-up taints gone."""
    return node.ready and not any(means_unready(taint, settings) for taint in node.taints)


def is_gpu_driver(driver: str) -> bool:
    """NVIDIA's, AMD's and Intel's are all named gpu.VENDOR.com."""
    return "gpu" in driver.split(".")


def gpu_of(resources: Mapping[str, int]) -> str | None:
    for name in GPUS:
        if resources.get(name):
            return name
    return None


def means_unready(taint: Taint, settings: Settings) -> bool:
    return (
        taint.key in _UNREADY
        or taint.key.endswith("/agent-not-ready")  # Cilium's, and those of AWS's storage drivers.
        or taint.key in settings.startup_taint
        or taint.key.startswith(_STARTUP_PREFIXES + settings.startup_taint_prefix)
    )
