"""Cluster-wide bounds on nodes, cores, memory and GPUs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from events.devices import DeviceSet
from events.settings import Settings
from services.cluster.device_pools import gpus_in
from services.cluster.readiness import GPU_LABELS
from services.scheduling.node_info import UNLIMITED, gpu_of

GIB = 2**30


class Bounds(NamedTuple):
    """The minimum and the maximum of one cluster-wide total."""

    least: int
    most: int


def footprint(
    resources: Mapping[str, int], labels: Mapping[str, str], devices: Sequence[DeviceSet] = ()
) -> dict[str, int]:
    """What a node adds to each total. A GPU's type is its resource, its driver or a label."""
    cores = -(-resources.get("cpu", 0) // 1000)
    amounts = {"nodes": 1, "cores": cores, "memory": resources.get("memory", 0)}
    gpus = gpus_in(devices) if devices else {}
    if gpu := gpu_of(resources):
        gpus[gpu] = resources[gpu]
    if gpus:
        gpus |= dict.fromkeys((labels[k] for k in GPU_LABELS if k in labels), max(gpus.values()))
    return amounts | {f"GPUs of type {name}": count for name, count in gpus.items()}


def cluster_bounds(settings: Settings) -> dict[str, Bounds]:
    bounds = {
        "nodes": Bounds(0, settings.max_nodes_total or UNLIMITED),
        "cores": _parse(settings.cores_total, 1),
        "memory": _parse(settings.memory_total, GIB),
    }
    for text in settings.gpu_total:
        name, _, numbers = text.partition(":")
        bounds[f"GPUs of type {name}"] = _parse(numbers, 1)
    return bounds


class RemainingLimits:
    """How far each cluster-wide total may still rise, or still fall."""

    def __init__(self, left: dict[str, int]) -> None:
        self.left = left

    @classmethod
    def upward(cls, settings: Settings, totals: Mapping[str, int]) -> "RemainingLimits":
        bounds = cluster_bounds(settings).items()
        return cls({name: bound.most - totals.get(name, 0) for name, bound in bounds})

    @classmethod
    def downward(cls, settings: Settings, totals: Mapping[str, int]) -> "RemainingLimits":
        bounds = cluster_bounds(settings).items()
        return cls({name: totals.get(name, 0) - each.least for name, each in bounds if each.least})

    def exceeded_by(self, node: Mapping[str, int]) -> str | None:
        for name, left in self.left.items():
            if node.get(name, 0) > max(left, 0):
                return name
        return None

    def take(self, node: Mapping[str, int], count: int = 1) -> None:
        for name in self.left:
            self.left[name] -= node.get(name, 0) * count

    def take_up_to(self, node: Mapping[str, int], most: int) -> int:
        fitting = [max(0, left) // node[name] for name, left in self.left.items() if node.get(name)]
        self.take(node, count := max(0, min([most, *fitting])))
        return count


def _parse(text: str, unit: int) -> Bounds:
    least, most = text.split(":")
    return Bounds(int(least) * unit, int(most) * unit)
