"""The Node that an instance becomes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from services.kube.client import Kube, NotFound
from services.kube.objects import NODES, PODS, Object
from services.sandbox.aws.model import REGION, TYPES, Instance
from services.sandbox.kubelet import register_node
from services.sandbox.workqueue import WorkQueue

RESERVED = {"memory": "512Mi"}
ANNOTATIONS = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
"""A kubelet registers with this one. Both real rollers crash on a node that has none."""


class Nodes:
    """Registers a Node when its instance joins, and deletes it when the instance ends."""

    def __init__(
        self, kube: Kube, now: Callable[[], datetime], loop: asyncio.AbstractEventLoop
    ) -> None:
        self._loop = loop
        self._kube = kube
        self._now = now
        self._instances: dict[str, Instance] = {}
        self._queue = WorkQueue(self._reconcile)

    async def run(self) -> None:
        await self._queue.run()

    def follow(self, instance: Instance) -> None:
        """Make its node exist or not, as `instance.joined` says."""
        self._instances[instance.id] = instance
        self._loop.call_soon(self._queue.add, instance.id)

    async def _reconcile(self, key: str) -> None:
        instance = self._instances[key]
        await (self._register(instance) if instance.joined else self._remove(instance.node))

    async def _register(self, instance: Instance) -> None:
        kind = TYPES[instance.type]
        capacity = {"cpu": str(kind.cores), "memory": f"{kind.memory_mib}Mi"}
        labels = {
            "kubernetes.io/arch": "arm64" if kind.architecture == "arm64" else "amd64",
            "node.kubernetes.io/instance-type": instance.type,
            "topology.kubernetes.io/region": REGION,
            "topology.kubernetes.io/zone": instance.zone,
            "topology.ebs.csi.aws.com/zone": instance.zone,
        }
        await register_node(
            self._kube,
            instance.node,
            provider_id=f"aws:///{instance.zone}/{instance.id}",
            capacity=capacity | ({"nvidia.com/gpu": str(kind.gpus)} if kind.gpus else {}),
            reserved=RESERVED,
            labels=labels | instance.group.labels,
            annotations=ANNOTATIONS,
            taints=instance.group.taints,
            now=self._now(),
        )

    async def _remove(self, node: str) -> None:
        """As the cloud controller and then the pod collector do, without their minute's wait."""
        with suppress(NotFound):
            await self._kube.delete(NODES.path(node))
        on_node = {"fieldSelector": f"spec.nodeName={node}"}
        for pod in await self._kube.list(PODS.path(), Object, on_node):
            with suppress(NotFound):
                await self._kube.delete(PODS.path(pod.metadata.key), {"gracePeriodSeconds": 0})
