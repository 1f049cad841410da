"""Keeps one group's count at its intent. Its writes are serial, and logged before they are sent.

A raised floor rings `changed`, and goes by `keep`, `reconcile` and `_resize` to `_send`.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

import structlog

from events.groups import Group, MachinePhase, Veto, VetoKind
from events.ledger import Intent, Write
from events.outcomes import (
    MachineDeleted,
    Overtaken,
    RemovalAborted,
    ResizeSent,
    ResizeSettled,
    Vetoed,
)
from services.actuator.sizing import accounting
from services.actuator.sizing.steering import Steering
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm, race
from services.disruption.objections import Moment, group_objection
from services.disruption.order_requests import is_closing
from services.disruption.rules import EVERY
from services.providers.protocol import (
    DeletesInBatches,
    Deletion,
    Provider,
    Reading,
    Refused,
    lag_of,
)
from services.runtime.leading import LeaderSession
from store.errors import Conflict

WATCHER_LAG_S = 3
"""How long a count that differs from the settled one may be only the watcher catching up."""
STALE_READ_PAUSE_S = 0.5
MOST_MISSES = 3
"""After this many raises in a row that did not land, a waiting removal gets the group's turn."""

logger = structlog.get_logger()


class GroupResizer:
    """Sends every write of one group's count, and accounts for everyone else's."""

    def __init__(self, session: LeaderSession, provider: Provider, group: str) -> None:
        self.changed = Alarm()
        self._lock = asyncio.Lock()
        self._session = session
        self._provider = provider
        self._group = group
        self._excused: tuple[int, float] | None = None
        """A count that the watcher may go on showing, and until when."""
        self._moved_at = asyncio.get_running_loop().time()
        """When the ledger's count last changed, or may have."""
        self._misses = 0
        self._has_caught_up = False
        """Whether an increase from another log has shown, or has had its time to."""
        self._steering = Steering(session, provider, group)

    @property
    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """The lock that every write to the group is made under."""
        # The watchdog starts only with the lock, since each writer ahead may wait out a timeout.
        async with self._lock:
            with self._session.follower.watchdog.expecting(f"sizing {self._group}"):
                yield

    async def keep(self) -> NoReturn:
        backoff = Backoff(self._session.rng)
        while True:
            try:
                is_unfinished = await self._take_turn()
            except (Unavailable, Refused, Conflict) as error:
                logger.warning("cannot size a group", group=self._group, error=str(error))
            else:
                if not self._is_off():
                    backoff.reset()
                    unsure = is_unfinished or self._is_shown_wrong()
                    await self._rest(WATCHER_LAG_S if unsure else None)
                    continue
            await backoff.wait()

    async def _take_turn(self) -> bool:
        """Returns whether something is left that a later attempt may settle."""
        async with self.turn:
            is_due = self._is_off() or self._has_unlogged_decrements() or self._asked_elsewhere()
            if is_due and (reading := await self.reconcile()):
                await accounting.record_overwritten(self._session, reading)
            is_steering = await self._steering.steer()
            return is_steering or self._has_unlogged_decrements()

    def _has_unlogged_decrements(self) -> bool:
        return bool(accounting.unlogged_decrements(self._session.state, self._group))

    async def reconcile(self) -> Reading | None:
        """Settle, account for others' writes, and resize. The caller holds `turn`.

        Returns a reading that agrees with the ledger, unless the group is gone.
        """
        while intent := self._session.state.intents.get(self._group):
            if intent.unsettled:
                await self._settle(intent, intent.unsettled)
            elif (reading := await self._read(intent)) is None:
                break
            elif asked := self._asked_elsewhere():
                await self._catch_up(reading.group.count, asked)
            elif reading.group.count != intent.count:
                self._note_move()
                await accounting.account_for(self._session, intent, reading)
            elif not await self._resize(reading):
                self._excuse_watcher()
                return reading
        return None

    def _asked_elsewhere(self) -> int:
        """The count that Tidemark asked for on another log: an outage's, or one that is lost."""
        return 0 if self._has_caught_up else self._session.state.orders.grown.get(self._group, 0)

    async def _catch_up(self, count: int, asked: int) -> None:
        """That write may still be running. Another would apply twice, or undo part of it."""
        if count < asked:
            write = Write(self._session.new_id(), count, asked, self._session.now())
            await self._provider.resized(self._group, write)
        self._has_caught_up = True
        self._note_move()

    async def _resize(self, reading: Reading) -> bool:
        """Whether anything changed, so that the group must be read again."""
        intent, count = self._session.state.intents.get(self._group), reading.group.count
        if intent is None or (target := self._target(intent, reading.group)) == count:
            return False
        if target > count:
            return await self._grow(reading, target)
        # A count may fall only past capacity that never became a machine.
        alive = sum(machine.phase is not MachinePhase.GOING for machine in reading.machines)
        lowest = max(target, alive, reading.group.min_size)
        if lowest >= count or self._is_held() or not await self._send(reading, lowest):
            await accounting.keep_arrivals(self._session, self._group, count)
        return True

    async def _grow(self, reading: Reading, count: int) -> bool:
        landed = await self._send(reading, count)
        self._misses = self._misses + 1 if landed is False else 0
        if self._misses == MOST_MISSES:
            self._misses = 0
            raise Unavailable(f"the count {count} was sent {MOST_MISSES} times, and did not land")
        return landed is not None

    async def _send(self, reading: Reading, count: int) -> bool | None:
        """Whether the write landed, or None if the provider refused it."""
        session, group = self._session, self._group
        write = Write(session.new_id(), reading.group.count, count, session.now())
        await session.append(ResizeSent(group, write.id, write.before, write.after))
        try:
            # The append caught up with the log, which may now have a pause or a hold.
            applied = self._may_send(write) and await self._provider.resize(reading, write)
        except Refused as refusal:
            logger.warning("resize refused", group=group, count=count, why=str(refusal))
            await session.append(ResizeSettled(group, write.id, False, str(refusal)[:300]))
            return None
        self._note_move()
        await session.append(ResizeSettled(group, write.id, applied))
        if applied:
            logger.info("resized", group=group, before=write.before, after=write.after)
        return applied

    def _may_send(self, write: Write) -> bool:
        if write.after < write.before:
            return not (self._is_hands_off() or self._is_held())
        return not self._is_hands_off() and self._unless_closed(write.after) == write.after

    def _unless_closed(self, count: int) -> int:
        """A closed group gets no new machine, even for a floor that was raised before the order."""
        state = self._session.state
        group = state.groups.get(self._group)
        if not (group and is_closing(self._cluster(), group)):
            return count
        machines = state.machines_in[self._group].values()
        return min(count, sum(machine.phase is not MachinePhase.GOING for machine in machines))

    def _cluster(self) -> ClusterState:
        return ClusterState(self._session.state, Clock(self._session.now()))

    def _is_held(self) -> bool:
        state = self._session.state
        if self._group not in state.intents or (group := state.groups.get(self._group)) is None:
            return True
        return bool(group_objection(self._cluster(), group, EVERY, Moment.UNDER_WAY))

    async def _read(self, intent: Intent) -> Reading | None:
        """Read the group. A count that is not the ledger's is reread until the lag has passed."""
        while True:
            may_lag = asyncio.get_running_loop().time() < self._moved_at + self._lag_s()
            reading = await self._provider.read(self._group)
            if not (may_lag and reading and reading.group.count != intent.count):
                return reading
            await asyncio.sleep(STALE_READ_PAUSE_S)

    async def _settle(self, intent: Intent, write: Write) -> None:
        if requests := [each.request for each in intent.deleting]:
            found = await self._deleted(
                {each.machine: each.machine_uid for each in requests}, write
            )
            await self.record_deletions(dict(zip((r.id for r in requests), found, strict=True)))
        else:
            applied = await self._provider.resized(self._group, write)
            self._note_move()
            await self._session.append(ResizeSettled(self._group, write.id, applied))

    async def _deleted(self, uids: dict[str, str], write: Write) -> Sequence[Deletion]:
        if len(uids) == 1:
            [(machine, uid)] = uids.items()
            return [await self._provider.deleted(self._group, machine, uid, write)]
        assert isinstance(self._provider, DeletesInBatches)
        return await self._provider.deleted_batch(self._group, uids, write)

    async def record_deletions(self, answers: Mapping[str, Deletion | Refused]) -> None:
        """Settle a write in one append, given what came of each of its removals."""
        self._note_move()
        await self._session.append(*(self._outcome(*each) for each in answers.items()))
        self._excuse_watcher()

    def _outcome(self, removal: str, answer: Deletion | Refused) -> MachineDeleted | RemovalAborted:
        if isinstance(answer, Refused):
            return RemovalAborted(self._group, removal, Overtaken(str(answer)[:300]))
        if answer is Deletion.SPARED:
            detail = "the machine or its group changed before it could be deleted"
            return RemovalAborted(self._group, removal, Vetoed(Veto(VetoKind.SETTLING, detail)))
        return MachineDeleted(self._group, removal, answer is Deletion.LOWERED)

    async def _rest(self, timeout_s: float | None) -> None:
        if self._is_hands_off():
            await race(
                self.changed.wait(timeout_s), self._session.until(lambda: not self._is_hands_off())
            )
        else:
            await self.changed.wait(timeout_s)

    def _is_hands_off(self) -> bool:
        state = self._session.state
        return state.orders.is_hands_off(state.groups.get(self._group))

    def _target(self, intent: Intent, group: Group) -> int:
        """The count to write. A lowered maximum stops growth, but never lowers the count."""
        if self._session.state.orders.is_hands_off(group):
            return intent.count
        target = min(intent.desired, max(group.max_size, intent.count))
        return max(intent.count, self._unless_closed(target)) if target > intent.count else target

    def _is_off(self) -> bool:
        """Whether there is a write to settle or to send, or a count to account for."""
        state = self._session.state
        intent, group = state.intents.get(self._group), state.groups.get(self._group)
        if intent is None or intent.unsettled or group is None:
            return bool(intent and intent.unsettled)
        shown, until = self._excused or (None, 0)
        is_lag = group.count == shown and asyncio.get_running_loop().time() < until
        is_wrong = self._is_shown_wrong() and not is_lag
        return self._target(intent, group) != intent.count or is_wrong

    def _is_shown_wrong(self) -> bool:
        state = self._session.state
        intent, group = state.intents.get(self._group), state.groups.get(self._group)
        return bool(intent and group and group.count != intent.count)

    def _excuse_watcher(self) -> None:
        """Let the watcher show its old count for a while, after a fresh read or a write."""
        if group := self._session.state.groups.get(self._group):
            until = asyncio.get_running_loop().time() + WATCHER_LAG_S + self._lag_s()
            self._excused = (group.count, until)

    def _lag_s(self) -> float:
        return lag_of(self._provider, self._group)

    def _note_move(self) -> None:
        self._moved_at = asyncio.get_running_loop().time()
