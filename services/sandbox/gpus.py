"""A simulated DRA driver, whose GPUs the real scheduler allocates, and claims for them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from uuid import NAMESPACE_DNS, uuid5

from services.kube.client import Conflict, Kube, NotFound
from services.kube.devices import DEVICE_API, RESOURCE_SLICES
from services.sandbox.informer import Informer
from services.sandbox.manifests import CAPACITY, namespaced
from services.sandbox.wire import Json, Node
from services.sandbox.workqueue import WorkQueue

DRIVER = "gpu.sandbox.tidemark.dev"
"""Also the name of its DeviceClass."""
GPUS_A_SLICE = 2


@dataclass(frozen=True)
class Gpus:
    """What each machine of a group has."""

    count: int
    model: str = "small"
    memory: str = "16Gi"

    def slices(self, node: str, generation: int = 1) -> list[Json]:
        starts = range(0, self.count, GPUS_A_SLICE)
        gpus = [self._device(node, index) for index in range(self.count)]
        pool = {"name": node, "generation": generation, "resourceSliceCount": len(starts)}
        spec = {"driver": DRIVER, "nodeName": node, "pool": pool}
        return [
            _cluster_wide(
                "ResourceSlice",
                f"{node}-gpus-{start}",
                spec | {"devices": gpus[start : start + GPUS_A_SLICE]},
            )
            for start in starts
        ]

    def counted(self) -> dict[str, str]:
        """Cluster Autoscaler's annotations, which say only how many there are."""
        return {f"{CAPACITY}/dra-driver": DRIVER, f"{CAPACITY}/gpu-count": str(self.count)}

    def described(self) -> dict[str, str]:
        """Tidemark's own annotation."""
        each = (
            f"attributes: {{type: gpu, model: {self.model}}}, capacity: {{memory: {self.memory}}}"
        )
        return {"tidemark.dev/devices": f"[{{driver: {DRIVER}, count: {self.count}, {each}}}]"}

    def _device(self, node: str, index: int) -> Json:
        attributes = {
            "type": {"string": "gpu"},
            "model": {"string": self.model},
            "index": {"int": index},
            "uuid": {"string": f"GPU-{uuid5(NAMESPACE_DNS, f'{index}.{node}')}"},
        }
        capacity = {"memory": {"value": self.memory}}
        return {"name": f"gpu-{index}", "attributes": attributes, "capacity": capacity}


class GpuDriver:
    """Publishes a node's slices one by one, `slice_s` apart, and deletes them with the node."""

    def __init__(self, kube: Kube, nodes: Informer[Node], group_label: str) -> None:
        self.slice_s = 0.5
        self.groups: dict[str, Gpus] = {}
        """By the value of the nodes' `group_label`."""
        self._kube, self._nodes, self._label = kube, nodes, group_label
        self._published: dict[str, list[str]] = {}
        self._queue = WorkQueue(self._reconcile)
        nodes.on_change.append(self._notice)

    async def run(self) -> None:
        await self._queue.run()

    def _notice(self, node: Node) -> None:
        if node.metadata.labels.get(self._label) in self.groups:
            self._queue.add(node.metadata.name)

    async def _reconcile(self, name: str) -> None:
        published = self._published.setdefault(name, [])
        if node := self._nodes.items.get(name):
            slices = self.groups[node.metadata.labels[self._label]].slices(name)
            for each in slices[len(published) :]:
                await asyncio.sleep(self.slice_s)
                with suppress(Conflict):
                    await self._kube.create(RESOURCE_SLICES.path(), each)
                published.append(each["metadata"]["name"])
            return
        for each_name in published:
            with suppress(NotFound):
                await self._kube.delete(RESOURCE_SLICES.path(each_name))
        del self._published[name]


def device_class() -> Json:
    return _cluster_wide("DeviceClass", DRIVER, _selectors(f"device.driver == '{DRIVER}'"))


def of_model(model: str) -> str:
    return f"device.attributes['{DRIVER}'].model == '{model}'"


def with_memory(least: str) -> str:
    return f"device.capacity['{DRIVER}'].memory.compareTo(quantity('{least}')) >= 0"


def claim(name: str, *selectors: str, count: int = 1) -> Json:
    exactly = {"deviceClassName": DRIVER, "count": count, **_selectors(*selectors)}
    spec = {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}
    return namespaced(DEVICE_API, "ResourceClaim", name, "default", spec)


def claim_template(name: str, *selectors: str, count: int = 1) -> Json:
    spec = {"spec": claim(name, *selectors, count=count)["spec"]}
    return namespaced(DEVICE_API, "ResourceClaimTemplate", name, "default", spec)


def claiming(source: Json) -> Json:
    """The part of a pod's spec that uses this ResourceClaim or ResourceClaimTemplate."""
    field = f"r{source['kind'][1:]}Name"
    return {"resourceClaims": [{"name": "gpu", field: source["metadata"]["name"]}]}


def _selectors(*expressions: str) -> Json:
    return {"selectors": [{"cel": {"expression": each}} for each in expressions]}


def _cluster_wide(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": DEVICE_API, "kind": kind, "metadata": {"name": name}, "spec": spec}
