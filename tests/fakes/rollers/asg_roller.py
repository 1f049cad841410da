"""aws-asg-roller: one more than the "original" count while it rolls, and then that count again."""

import math
from dataclasses import dataclass

from services.kube.objects import NODES
from services.sandbox.aws.model import Instance
from services.sandbox.wire import Node
from tests.fakes.rollers.base import PollingRoller

TAG = "aws-asg-roller/OriginalDesired"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


@dataclass
class AsgRoller(PollingRoller):
    name = "aws-asg-roller"
    interval_s = 30

    tagged: bool = True
    """Without its tag it takes each pass's count for the original, and so runs away."""
    write_delay_s: float = 0
    """Its writes wait for the drains of all its other groups."""
    can_increase_max: bool = False
    """It then raises the maximum for its surge, and never lowers it again."""

    async def _pass(self) -> None:
        desired, original, outdated = self.group.desired, self._original(), self.outdated()
        if original is None:
            return
        if not outdated and desired == original:
            await self._annotate_all(list(self.group.instances.values()), None)
        elif not outdated or desired == original:
            await self.rest(self.write_delay_s)
            self._set_count(original + bool(outdated))
        else:
            await self._replace(outdated, original)

    def _set_count(self, count: int) -> None:
        if count > self.group.max_size and self.can_increase_max:
            raised = {"AutoScalingGroupName": self.group.name, "MaxSize": count}
            self.call("UpdateAutoScalingGroup", raised)
        self.set_count(count)

    def _original(self) -> int | None:
        group = self.group
        if not self.tagged:
            return group.desired
        if TAG not in group.tags:
            tag = {"ResourceId": group.name, "Key": TAG, "Value": str(group.desired)}
            self.call("CreateOrUpdateTags", {"Tags": [tag | {"PropagateAtLaunch": False}]})
        return int(group.tags[TAG]) if group.tags[TAG].isdecimal() else None

    async def _replace(self, outdated: list[Instance], original: int) -> None:
        """It asks only AWS whether the new instances are well, so it may not wait for a node."""
        new = [each for each in self.group.instances.values() if each not in outdated]
        if len(self.group.counted) <= original or not all(each.counted for each in new):
            return
        await self._annotate_all(new, "true")
        # It is stuck for as long as the first has no node, or a budget refuses an eviction.
        if await self.node(outdated[0]) and await self.drain(outdated[0], math.inf, waits=False):
            await self.rest(self.write_delay_s)
            self.terminate(outdated[0], decrement=False)

    async def _annotate_all(self, instances: list[Instance], value: str | None) -> None:
        """It takes the annotation off whoever put it there."""
        nodes = await self.kube.list(NODES.path(), Node)
        values = {n.metadata.name: n.metadata.annotations.get(SCALE_DOWN_DISABLED) for n in nodes}
        for instance in instances:
            if values.get(instance.node, value) != value:
                await self.annotate(instance, SCALE_DOWN_DISABLED, value)
