"""What the rollers share: a group, a cluster, the same API as everyone, and `kubectl drain`."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import msgspec

from services.common.errors import Unavailable
from services.kube.client import Kube, NotFound, TooManyRequests
from services.kube.objects import NODES, PODS, Meta, Wire
from services.kube.quantities import Quantity
from services.sandbox.aws.cloud import Cloud
from services.sandbox.aws.model import Group, Instance
from services.sandbox.wire import Json, Node, Pod, PodSpec
from tests.fakes.rollers.operations import ROLLERS_OPERATIONS

RETRY_S = 5


class Resources(Wire):
    requests: dict[str, Quantity] = {}


class Container(Wire):
    resources: Resources = msgspec.field(default_factory=Resources)


class SizedSpec(PodSpec):
    containers: list[Container] = []


class SizedPod(Pod):
    spec: SizedSpec = msgspec.field(default_factory=SizedSpec)


@dataclass
class Roller:
    name: ClassVar[str]

    cloud: Cloud
    kube: Kube
    group: Group
    pace: float = 1
    """Multiplies every interval and time limit that the real one has."""

    def __post_init__(self) -> None:
        self.cloud.other_operations = ROLLERS_OPERATIONS

    def outdated(self) -> list[Instance]:
        """Terminating instances count too."""
        return [each for each in self.group.instances.values() if self.group.outdates(each)]

    def set_count(self, count: int, *, honor_cooldown: bool = True) -> None:
        asked = {"DesiredCapacity": count, "HonorCooldown": honor_cooldown}
        self.call("SetDesiredCapacity", {"AutoScalingGroupName": self.group.name, **asked})

    def terminate(self, instance: Instance, *, decrement: bool) -> None:
        asked = {"InstanceId": instance.id, "ShouldDecrementDesiredCapacity": decrement}
        self.call("TerminateInstanceInAutoScalingGroup", asked)

    def call(self, operation: str, params: Json) -> None:
        self.cloud.serve(self.name, "autoscaling", operation, params)

    async def rest(self, real_s: float) -> None:
        await asyncio.sleep(real_s * self.pace)

    async def node(self, instance: Instance) -> Node | None:
        return await self.kube.find(NODES.path(instance.node), Node)

    async def patch(self, instance: Instance, change: Json) -> None:
        with suppress(NotFound):
            await self.kube.patch(NODES.path(instance.node), change, version=None)

    async def annotate(self, instance: Instance, key: str, value: str | None) -> None:
        await self.patch(instance, {"metadata": {"annotations": {key: value}}})

    async def pods(self, instance: Instance) -> list[SizedPod]:
        on_node = {"fieldSelector": f"spec.nodeName={instance.node}"}
        return await self.kube.list(PODS.path(), SizedPod, on_node)

    async def drain(self, instance: Instance, limit_s: float, *, waits: bool = True) -> bool:
        """Unless it `waits`, a node is drained as soon as its pods are told to stop."""
        await self.patch(instance, {"spec": {"unschedulable": True}})
        waited_s = 0
        while waited_s < limit_s:
            pods = [pod.metadata for pod in await self.pods(instance) if pod.is_workload]
            accepted = [await self._evict(meta) for meta in pods if not meta.deletion_timestamp]
            if not pods or (all(accepted) and not waits):
                return True
            await self.rest(RETRY_S)
            waited_s += RETRY_S
        return False

    async def _evict(self, pod: Meta) -> bool:
        named = {"name": pod.name, "namespace": pod.namespace}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": named}
        try:
            with suppress(NotFound):
                await self.kube.create(f"{PODS.path(pod.key)}/eviction", eviction)
        except TooManyRequests:
            return False
        return True


class PollingRoller(Roller, ABC):
    """Looks at its group again and again, and gives up a pass at the first error."""

    interval_s: ClassVar[float]

    async def run(self) -> NoReturn:
        while True:
            with suppress(Unavailable):
                await self._pass()
            await self.rest(self.interval_s)

    @abstractmethod
    async def _pass(self) -> None: ...
