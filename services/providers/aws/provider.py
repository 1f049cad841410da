"""Writes to Auto Scaling groups, which have no compare-and-swap and no idempotency token.

So each write is sent at most once, straight after a look at the group, and an answer that is lost
is settled by looking again once stale reads have passed.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, TypeVar

import structlog

from events.groups import Group, Machine, Veto, VetoKind
from events.ledger import Write
from services.backoff import Backoff
from services.errors import Unavailable
from services.providers.aws import inquiries, shield, steering
from services.providers.aws.api import AUTOSCALING, Aws, AwsError
from services.providers.aws.catalogue import Catalogue
from services.providers.aws.groups import Sighting, unbalances
from services.providers.aws.launches import Malformed, describe_templates, target_of
from services.providers.aws.poller import Poller
from services.providers.aws.selection import Selection, describe_groups
from services.providers.aws.wire import Asg
from services.providers.protocol import Aim, Deletion, Inventory, Reading, Refused, Surroundings

T = TypeVar("T")

LAG_S = 5.0
ATTEMPTS = 4
LAGS_TO_SETTLE = 3
"""A write that went unanswered may still be on its way, and then has to become visible."""

SEND_WITHIN_S = 10
"""A process that was frozen for longer may have been replaced, and its write given up."""

logger = structlog.get_logger()


@dataclass(frozen=True)
class TimedReading(Reading):
    began_at: float = 0


class AwsProvider:
    def __init__(self, aws: Aws, surroundings: Surroundings, lag_s: float = LAG_S) -> None:
        self.lag_s = lag_s
        self._aws = aws
        self._rng = surroundings.rng
        self._selection = Selection.parse(surroundings.nodes, surroundings.discovery)
        self._catalogue = Catalogue(aws)
        self._poller = Poller(
            aws, self._selection, self._catalogue, lag_s=lag_s, now=surroundings.now, rng=self._rng
        )

    async def watch(self, inventory: Inventory) -> NoReturn:
        await self._poller.run(inventory)

    def current_at(self) -> float | None:
        return self._poller.current_at

    async def read(self, group: str) -> Reading | None:
        """Leaves out what costs a call of its own, so that growth waits on none; `veto` asks."""
        began_at = _clock()
        if (seen := await self._look(group)) is None:
            return None
        try:
            choices = await self._catalogue.choices(seen.asg, seen.target)
            await self._catalogue.learn(choices)
            size = self._catalogue.size(choices)
            described = seen.group(self._selection.bounds(seen.asg), size, None)
        except Malformed:
            return None
        return TimedReading(described, seen.machines(), _likely_writer(seen), began_at)

    async def veto(self, reading: Reading, machine: Machine) -> Veto | None:
        seen = await self._look(reading.group.name)
        if seen is None:
            return Veto(VetoKind.SETTLING, "its group can no longer be read")
        vetoes = seen.vetoes or (await inquiries.ask_managers(self._aws, seen.asg)).vetoes
        return vetoes[0] if vetoes else _unremovable(seen.asg, machine.name)

    async def resize(self, reading: Reading, write: Write) -> bool:
        return await self._insist(reading, partial(self._resize, reading.group.name, write), False)

    async def resized(self, group: str, write: Write) -> bool:
        await asyncio.sleep(LAGS_TO_SETTLE * self.lag_s)
        asg = await self._describe(group)
        return asg is not None and asg.desired == write.after

    async def delete(self, reading: Reading, machine: Machine, write: Write) -> Deletion:
        assert isinstance(reading, TimedReading)
        send_by = reading.began_at + SEND_WITHIN_S
        attempt = partial(self._delete, machine, write, send_by)
        return await self._insist(reading, attempt, Deletion.SPARED)

    async def deleted(self, group: str, machine: str, uid: str, write: Write) -> Deletion:
        await asyncio.sleep(LAGS_TO_SETTLE * self.lag_s)
        asg = await self._describe(group)
        instance = asg.instance(machine) if asg else None
        if instance and not instance.going and not instance.state.startswith("Warmed"):
            return Deletion.SPARED
        # Had someone else ended it in our place, the count would be where it was.
        fell = asg is not None and write.after < write.before and asg.desired < write.before
        return Deletion.LOWERED if fell else Deletion.REPLACED

    async def steer(self, group: Group, aim: Aim) -> bool:
        if not steering.has_work(group, aim):
            return False
        if seen := await self._look(group.name):
            await steering.steer(self._aws, seen, group, aim)
            self._poller.expect_change(group.name)
        return True

    async def tidy(self, is_open: Callable[[str], Awaitable[bool]], group: str | None) -> None:
        """A write leaves no mark on AWS but scale-in protection, which `steer` lifts."""

    async def _resize(self, group: str, write: Write) -> bool:
        send_by = _clock() + SEND_WITHIN_S
        seen = await self._look(group)
        if seen is None or seen.asg.desired != write.before or _clock() > send_by:
            return False
        if not await self._prepare(seen, write) or _clock() > send_by:
            return False
        asked = {"AutoScalingGroupName": group, "DesiredCapacity": write.after}
        await self._aws.call(AUTOSCALING, "SetDesiredCapacity", asked | {"HonorCooldown": False})
        if write.after < write.before:
            await self._lower_tag(seen, write.after)
        return True

    async def _prepare(self, seen: Sighting, write: Write) -> bool:
        """Whether the new count can now be written without costing a machine."""
        asg = seen.asg
        if write.after < write.before:
            # A launch may succeed just now. AWS then ends one instance, and it must be that one.
            working = {each.id for each in asg.counted}
            return len(working) <= write.after and await shield.raise_over(self._aws, asg, working)
        if write.after > asg.max_size:
            raise Refused(f"{write.after} is above its maximum size, {asg.max_size}")
        await steering.move_tag(self._aws, seen, write.after)
        return True

    async def _delete(self, machine: Machine, write: Write, send_by: float) -> Deletion:
        seen = await self._look(machine.group)
        if seen is None or seen.asg.desired != write.before or _clock() > send_by:
            return Deletion.SPARED
        instance = seen.asg.instance(machine.name)
        if instance is None or seen.vetoes or _unremovable(seen.asg, machine.name):
            return Deletion.SPARED
        lower = write.after < write.before and not unbalances(seen.asg, instance)
        asked = {"InstanceId": machine.name, "ShouldDecrementDesiredCapacity": lower}
        try:
            await self._aws.call(AUTOSCALING, "TerminateInstanceInAutoScalingGroup", asked)
        except AwsError as error:
            if "No managed instance found" not in error.message:
                raise
            return Deletion.SPARED
        if not lower:
            return Deletion.REPLACED
        await self._lower_tag(seen, write.after)
        return Deletion.LOWERED

    async def _insist(self, reading: Reading, attempt: Callable[[], Awaitable[T]], unsent: T) -> T:
        """Try again, from the look on, only while AWS says that it did nothing."""
        backoff = Backoff(self._rng, self.lag_s / 10)
        self._poller.expect_change(reading.group.name)
        for left in reversed(range(ATTEMPTS)):
            try:
                return await attempt()
            except AwsError as error:
                if error.denied or error.code == "ValidationError":
                    raise Refused(str(error)) from None
                if not error.passing:
                    raise
                logger.warning("write put off", group=reading.group.name, error=str(error))
            if left:
                await backoff.wait()
        return unsent

    async def _lower_tag(self, seen: Sighting, count: int) -> None:
        # The count has landed, so nothing may now say otherwise. `steer` mends the tag.
        with suppress(Unavailable):
            await steering.move_tag(self._aws, seen, count)

    async def _describe(self, group: str) -> Asg | None:
        return (await describe_groups(self._aws, [group])).get(group)

    async def _look(self, group: str) -> Sighting | None:
        asg = await self._describe(group)
        if asg is None or not self._selection.includes(asg):
            return None
        try:
            return Sighting(asg, target_of(asg, await describe_templates(self._aws, [asg])))
        except Malformed:
            return None


def _unremovable(asg: Asg, machine: str) -> Veto | None:
    instance = asg.instance(machine)
    if instance is None or instance.going:
        return Veto(VetoKind.SETTLING, "it is already leaving its group")
    if instance.parked:
        return Veto(VetoKind.PROTECTED, f"it is in the state {instance.state}")
    if not instance.in_service and not instance.state.startswith("Pending"):
        return Veto(VetoKind.SETTLING, f"it is in the state {instance.state}")
    return None


def _likely_writer(seen: Sighting) -> str:
    """AWS never names a caller, but a count that the roller's tag explains is the roller's."""
    keeper = seen.keeper
    if keeper and keeper.count is not None and seen.asg.desired == keeper.count + seen.keeper_rolls:
        return keeper.name
    return ""


def _clock() -> float:
    return asyncio.get_running_loop().time()
