"""Polls all groups at a slow pace, and quickly those that have a change in flight."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NoReturn, TypeVar

import structlog
from msgspec.structs import replace

from events.groups import Decrement, LaunchFailure
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.providers.aws import activities, lookups
from services.providers.aws.api import Aws, AwsError, clock
from services.providers.aws.groups import IdleRollers, ObservedGroup
from services.providers.aws.hardware import HardwareCache
from services.providers.aws.launches import Malformed, Templates, describe_templates, target_of
from services.providers.aws.lookups import ManagedUpdates
from services.providers.aws.notices import Notices
from services.providers.aws.pricer import Pricer
from services.providers.aws.purchasing import Purchasing, spot_share
from services.providers.aws.selection import Selection, describe_groups
from services.providers.aws.wire import Asg, Hardware

T = TypeVar("T")

SLOWEST_S = 10
IN_FLIGHT_S = 300
"""A group that has not changed for this long is stuck, not in flight."""
AT_ONCE = 8
GROUPS_PER_WORKER = 5

logger = structlog.get_logger()


@dataclass
class _PolledGroup:
    """What the poller remembers of one group between polls."""

    name: str
    seen: ObservedGroup | None = None
    choices: list[Hardware] = field(default_factory=list)
    changed_at: float = -math.inf
    wrote_at: float = -math.inf
    asked_at: float = -math.inf
    """When instance refreshes and EKS were last asked about."""
    updates: ManagedUpdates = field(default_factory=ManagedUpdates)
    waiting_since: datetime | None = None
    """Since when the group has been short of instances, and has gained none."""
    failure: LaunchFailure | None = None
    ended_at: dict[str, float] = field(default_factory=dict)
    """When each instance was seen to end, until the activities have told how."""
    decrements: dict[str, Decrement] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)
    unreported: bool = True

    def note_instances(self, asg: Asg) -> None:
        """Compare a new description with the last one."""
        had = {each.id for each in self.seen.asg.counted} if self.seen else set()
        going = [each.id for each in asg.instances if each.going]
        if any(each.id not in had for each in asg.counted):
            self.waiting_since = None
        ended_at = self.ended_at | dict.fromkeys(had, clock())
        self.ended_at = {name: ended_at[name] for name in going if name in ended_at}
        self.decrements = {name: each for name, each in self.decrements.items() if name in going}


class Poller:
    """Reports each Auto Scaling group whenever a poll finds it changed."""

    def __init__(
        self,
        aws: Aws,
        selection: Selection,
        hardware: HardwareCache,
        idle_rollers: IdleRollers,
        *,
        lag_s: float,
        now: Callable[[], datetime],
        rng: random.Random,
    ) -> None:
        self.current_at: float | None = None
        self._aws = aws
        self._selection = selection
        self._hardware = hardware
        self._idle_rollers = idle_rollers
        self._notices = Notices(aws)
        self._lag_s = lag_s
        self._slow_s = min(SLOWEST_S, 2 * lag_s)
        self._quick_s = self._slow_s / 4
        self._now = now
        self._rng = rng
        self._groups: dict[str, _PolledGroup] = {}
        self._next_turn_at = -math.inf
        self._written = asyncio.Event()

    def expect_change(self, group: str) -> None:
        """Poll a group quickly after this process wrote it. Others' writes get no such hint."""
        if tracked := self._groups.get(group):
            tracked.wrote_at = clock()
            self._written.set()

    async def run(self, inventory: Pricer) -> NoReturn:
        self._groups, self.current_at = {}, None
        backoff = Backoff(self._rng, self._quick_s, self._slow_s)
        while True:
            try:
                if self.current_at is None or clock() >= self.current_at + self._slow_s:
                    await self._poll_all(inventory)
                elif names := [name for name, each in self._groups.items() if self._due(each)]:
                    await self._process(inventory, await describe_groups(self._aws, names), False)
            except Unavailable as error:
                logger.warning("poll failed", error=str(error))
                await backoff.wait()
            else:
                backoff.reset()
                await self._wait()

    async def _wait(self) -> None:
        assert self.current_at is not None
        full_poll_at = self.current_at + self._slow_s
        self._written.clear()
        if not any(map(self._in_flight, self._groups.values())):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(full_poll_at):
                    await self._written.wait()
        # Always sleep a little, or a poll that outlasts its interval would run without pause.
        await asyncio.sleep(max(self._quick_s / 50, min(self._quick_s, full_poll_at - clock())))

    async def _poll_all(self, inventory: Pricer) -> None:
        began = clock()
        asgs = await self._selection.list(self._aws)
        # A group that is made or deleted between two pages can push another off both.
        missed = [name for name in self._groups if name not in asgs]
        for name, asg in (await describe_groups(self._aws, missed)).items():
            if self._selection.includes(asg):
                asgs[name] = asg
        launches = {name: each.choices for name, each in self._groups.items()}
        has_spot = any(
            a.instances and spot_share(a, launches.get(a.name, ())) for a in asgs.values()
        )
        await self._notices.refresh(asgs.values(), has_spot=has_spot)
        await self._process(inventory, asgs, True)
        absent = [name for name in self._selection.named if name not in asgs]
        for name in absent:
            why = "no such group exists in this account and region. Correct --nodes, or AWS_REGION."
            inventory.reject(name, _set_aside(name, why))
        self._groups = {name: self._groups[name] for name in asgs}
        self.current_at = began
        inventory.keep_only([*asgs, *absent])

    async def _process(self, inventory: Pricer, asgs: dict[str, Asg], is_full_poll: bool) -> None:
        for name in asgs:
            self._groups.setdefault(name, _PolledGroup(name))
        fresh = [asg for name, asg in asgs.items() if self._trusts_reads(self._groups[name])]
        fresh = [asg for asg in fresh if self._selection.includes(asg)]
        templates = await describe_templates(self._aws, fresh)
        await _in_parallel(
            lambda asg: self._isolated(
                inventory, asg.name, self._observe(inventory, asg, templates)
            ),
            fresh,
        )
        observed = [each for asg in fresh if (each := self._groups[asg.name]).seen]
        await self._hardware.learn(choice for each in observed for choice in each.choices)
        turn = self._next_eks_group(observed) if is_full_poll else None
        await _in_parallel(
            lambda each: self._isolated(
                inventory, each.name, self._report(inventory, each, is_full_poll, each is turn)
            ),
            observed,
        )

    async def _isolated(self, inventory: Pricer, group: str, visit: Awaitable[None]) -> None:
        """A call that AWS will go on refusing sets its own group aside, and no other."""
        try:
            await visit
        except AwsError as error:
            if error.is_account_wide:
                raise
            self._groups[group].seen = None
            inventory.reject(group, _set_aside(group, f"{error}. Check the IAM policy."))

    def _next_eks_group(self, groups: Sequence[_PolledGroup]) -> _PolledGroup | None:
        """EKS's labels and taints change with no sign in the group, so each is reread in turn."""
        if clock() < self._next_turn_at:
            return None
        self._next_turn_at = clock() + 2.5 * self._slow_s
        managed = (each for each in groups if each.updates.nodegroup)
        return min(managed, key=lambda each: each.asked_at, default=None)

    async def _observe(self, inventory: Pricer, asg: Asg, templates: Templates) -> None:
        tracked = self._groups[asg.name]
        try:
            seen = self._idle_rollers.judge(ObservedGroup(asg, target_of(asg, templates)))
            if seen != tracked.seen:
                tracked.choices = await self._hardware.choices(asg, seen.target)
                tracked.changed_at = clock() if tracked.seen or _is_changing(seen) else -math.inf
                tracked.note_instances(asg)
                tracked.seen, tracked.unreported = seen, True
        except Malformed as error:
            tracked.seen = None
            inventory.reject(asg.name, _set_aside(asg.name, str(error)))

    async def _report(
        self, inventory: Pricer, tracked: _PolledGroup, is_full_poll: bool, ask: bool
    ) -> None:
        seen = tracked.seen
        assert seen is not None
        before = (tracked.updates, tracked.failure)
        if ask or self._should_ask_updates(tracked, seen.asg, is_full_poll):
            asked_at = clock()
            tracked.updates = await lookups.describe_updates(self._aws, seen.asg)
            tracked.asked_at = asked_at
            tracked.unreported |= tracked.updates != before[0]
        await self._read_activities(tracked, seen.asg)
        if (notices := self._notices.of(seen.asg)) != tracked.notices:
            tracked.notices, tracked.unreported = notices, True
        if not tracked.unreported and tracked.failure == before[1]:
            return
        tracked.unreported = False
        size, (vetoes, nodegroup) = self._hardware.size(tracked.choices), tracked.updates
        try:
            group = seen.group(self._selection.bounds(seen.asg), size, nodegroup)
        except Malformed as error:
            inventory.reject(seen.asg.name, _set_aside(seen.asg.name, str(error)))
        else:
            group = replace(
                group,
                vetoes=group.vetoes + vetoes,
                failure=tracked.failure,
                decrements=tuple(tracked.decrements.values()),
            )
            machines = [replace(m, notice=notices.get(m.name, "")) for m in seen.machines()]
            inventory.put(group, machines, Purchasing.of(seen.asg, tracked.choices, group))

    def _should_ask_updates(self, tracked: _PolledGroup, asg: Asg, is_full_poll: bool) -> bool:
        """Whether to ask about refreshes and EKS, whose status can lag behind a group's change."""
        if tracked.asked_at == -math.inf and lookups.nodegroup_key(asg):
            return True
        if tracked.asked_at < tracked.changed_at:
            return True
        lagging = tracked.asked_at < tracked.changed_at + self._lag_s
        return is_full_poll and (lagging or bool(tracked.updates.vetoes))

    async def _read_activities(self, tracked: _PolledGroup, asg: Asg) -> None:
        is_short = len(asg.counted) < asg.desired and not asg.suspends("Launch")
        tracked.waiting_since = (tracked.waiting_since or self._now()) if is_short else None
        if not (is_short or tracked.ended_at):
            return
        shown_until = clock() - self._lag_s
        latest = await activities.latest_activities(self._aws, asg.name)
        if tracked.waiting_since:
            failure = activities.launch_failure(asg, latest, tracked.waiting_since, self._now())
            tracked.failure = failure or tracked.failure
        if found := activities.decrements(latest, tracked.ended_at):
            tracked.decrements, tracked.unreported = tracked.decrements | found, True
        tracked.ended_at = {
            name: at
            for name, at in tracked.ended_at.items()
            if name not in found and at > shown_until
        }

    def _trusts_reads(self, tracked: _PolledGroup) -> bool:
        # Within the read lag of a change, a stale read could seem to undo the change.
        return tracked.unreported or clock() >= tracked.changed_at + self._lag_s

    def _in_flight(self, tracked: _PolledGroup) -> bool:
        if clock() < tracked.wrote_at + self._slow_s:
            return True
        recent = clock() < tracked.changed_at + IN_FLIGHT_S
        return recent and tracked.seen is not None and _unsettled(tracked.seen.asg)

    def _due(self, tracked: _PolledGroup) -> bool:
        return self._in_flight(tracked) and self._trusts_reads(tracked)


def _unsettled(asg: Asg) -> bool:
    moving = any(not each.in_service and not each.parked for each in asg.instances)
    return moving or len(asg.counted) != asg.desired


def _is_changing(seen: ObservedGroup) -> bool:
    return _unsettled(seen.asg) or any(map(seen.target.outdates, seen.asg.instances))


def _set_aside(group: str, why: str) -> str:
    return f"Auto Scaling group {group} is not being sized: {why}"


async def _in_parallel(visit: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    """Visit a few items at a time. A failure stops no other visit, so a retry has less to do."""
    failures: list[Unavailable] = []
    pending = iter(items)

    async def work() -> None:
        for item in pending:
            try:
                await visit(item)
            except Unavailable as error:
                failures.append(error)

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(AT_ONCE, len(items) // GROUPS_PER_WORKER)):
            workers.create_task(work())
        await work()
    if failures:
        raise failures[0]
