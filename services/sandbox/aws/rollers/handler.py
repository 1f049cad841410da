"""aws-eks-asg-rolling-update-handler: it remembers no count, and surges only for want of room."""

from dataclasses import dataclass

from services.kube.quantities import parse_resources
from services.sandbox.aws.model import TYPES, Instance
from services.sandbox.aws.rollers.base import PollingRoller
from services.sandbox.wire import timestamp

PREFIX = "aws-eks-asg-rolling-update-handler.twin.sh"
DRAIN_LIMIT_S = 300


@dataclass
class RollingUpdateHandler(PollingRoller):
    name = "aws-eks-asg-rolling-update-handler"
    interval_s = 20

    eager_cordoning: bool = False

    async def _pass(self) -> None:
        outdated = self.outdated()
        if not outdated or len(self.group.instances) < self.group.desired:
            return
        updated = [each for each in self.group.instances.values() if each not in outdated]
        ready = [each for each in updated if (node := await self.node(each)) and node.ready]
        if len(updated) - len(ready) > min(5, 0.11 * len(ready)):
            return
        for instance in self.cloud.rng.sample(outdated, len(outdated)):
            if await self._advance(instance, ready):
                return

    async def _advance(self, instance: Instance, ready: list[Instance]) -> bool:
        """Whether that was this pass's one change to the group."""
        node = await self.node(instance)
        if node is None or f"{PREFIX}/terminated-at" in node.metadata.annotations:
            return False
        if f"{PREFIX}/started-at" not in node.metadata.annotations:
            await self._stamp(instance, "started-at")
            if self.eager_cordoning:
                await self.patch(instance, {"spec": {"unschedulable": True}})
            return False
        if not await self._has_room(instance, ready):
            self.set_count(self.group.desired + 1)
        elif await self.drain(instance, DRAIN_LIMIT_S):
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

    async def _stamp(self, instance: Instance, what: str) -> None:
        await self.annotate(instance, f"{PREFIX}/{what}", timestamp(self.cloud.now()))
