"""aws-asg-roller: one more than the "original" count while it rolls, and then that count again."""

from dataclasses import dataclass

from services.sandbox.aws.model import Instance
from services.sandbox.aws.rollers.base import PollingRoller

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

    def __post_init__(self) -> None:
        self._annotated: dict[str, Instance] = {}

    async def _pass(self) -> None:
        desired, original, outdated = self.group.desired, self._original(), self.outdated()
        if original is None:
            return
        if not outdated and desired == original:
            while self._annotated:
                await self.annotate(self._annotated.popitem()[1], SCALE_DOWN_DISABLED, None)
        elif not outdated or desired == original:
            await self.rest(self.write_delay_s)
            self.set_count(original + bool(outdated))
        else:
            await self._replace(outdated, original)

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
        for instance in (each for each in new if each.joined and each.id not in self._annotated):
            await self.annotate(instance, SCALE_DOWN_DISABLED, "true")
            self._annotated[instance.id] = instance
        if await self.drain(outdated[0], 600):
            await self.rest(self.write_delay_s)
            self.terminate(outdated[0], decrement=False)
