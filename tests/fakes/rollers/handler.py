"""aws-eks-asg-rolling-update-handler: it remembers no count, and surges only for want of room."""

import math
from contextlib import suppress
from dataclasses import dataclass

from services.kube.client import Conflict, NotFound
from services.kube.objects import NODES
from services.kube.quantities import parse_resources
from services.sandbox.aws.model import TYPES, Instance
from services.sandbox.wire import Node, timestamp
from tests.fakes.rollers.base import PollingRoller

PREFIX = "aws-eks-asg-rolling-update-handler.twin.sh"
DRAIN_LIMIT_S = 300
CACHE_S = 10


@dataclass
class RollingUpdateHandler(PollingRoller):
    name = "aws-eks-asg-rolling-update-handler"
    interval_s = 20

    eager_cordoning: bool = False

    def __post_init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._listed_at = -math.inf

    async def _pass(self) -> None:
        outdated = self.outdated()
        if not outdated or len(self.group.instances) < self.group.desired:
            return
        updated = [each for each in self.group.instances.values() if each not in outdated]
        serving = (each for each in updated if each.state == "InService")
        ready = [each for each in serving if (node := await self._cached(each)) and node.ready]
        if len(updated) - len(ready) > min(5, 0.11 * len(ready)):
            return
        for instance in self.cloud.rng.sample(outdated, len(outdated)):
            if await self._advance(instance, ready):
                return

    async def _advance(self, instance: Instance, ready: list[Instance]) -> bool:
        """Whether that was this pass's one change to the group."""
        if (node := await self._cached(instance)) is None:
            return False
        stamps = {key.removeprefix(f"{PREFIX}/") for key in node.metadata.annotations}
        if self.eager_cordoning and not node.spec.unschedulable:
            await self.patch(instance, {"spec": {"unschedulable": True}})
        if "started-at" not in stamps:
            await self._stamp(instance, "started-at")
            return False
        if "terminated-at" in stamps:
            return False
        if await self._has_room(instance, ready):
            return await self._remove(instance, is_drained="drained-at" in stamps)
        if "drained-at" in stamps or self.group.desired >= self.group.max_size:
            return False
        self.set_count(self.group.desired + 1)
        return True

    async def _remove(self, instance: Instance, *, is_drained: bool) -> bool:
        """Only a stamp would keep it from doing this again to an instance that is terminating."""
        if not is_drained:
            if not (await self.node(instance) and await self.drain(instance, DRAIN_LIMIT_S)):
                return False
            await self._stamp(instance, "drained-at")
        self.terminate(instance, decrement=self.group.desired > self.group.min_size)
        await self._stamp(instance, "terminated-at")
        return True

    async def _has_room(self, instance: Instance, ready: list[Instance]) -> bool:
        """Room is summed over the nodes, though no pod can be split among them."""
        cpu, memory = await self._requests(instance, daemons=False)
        for each in ready:
            used_cpu, used_memory = await self._requests(each, daemons=True)
            cpu -= TYPES[each.type].cores * 1000 - used_cpu
            memory -= TYPES[each.type].memory_mib * 2**20 - used_memory
        return cpu <= 0 and memory <= 0

    async def _requests(self, instance: Instance, *, daemons: bool) -> tuple[int, int]:
        pods = [pod for pod in await self.pods(instance) if daemons or pod.is_workload]
        asked = [parse_resources(c.resources.requests) for p in pods for c in p.spec.containers]
        return sum(r.get("cpu", 0) for r in asked), sum(r.get("memory", 0) for r in asked)

    async def _cached(self, instance: Instance) -> Node | None:
        if (now := self.cloud.scaling.clock()) >= self._listed_at + CACHE_S * self.pace:
            nodes = await self.kube.list(NODES.path(), Node)
            self._nodes, self._listed_at = {each.metadata.name: each for each in nodes}, now
        return self._nodes.get(instance.node)

    async def _stamp(self, instance: Instance, what: str) -> None:
        """From its cached node, which its own cordon or stamp has usually made stale.

        It ignores the conflict, and believes in the stamp until it lists the nodes again.
        """
        if node := await self._cached(instance):
            meta, stamp = node.metadata, {f"{PREFIX}/{what}": timestamp(self.cloud.now())}
            meta.annotations.update(stamp)
            with suppress(Conflict, NotFound):
                change = {"metadata": {"annotations": stamp}}
                await self.kube.patch(NODES.path(meta.name), change, version=meta.resource_version)
