"""Keeps one group's count at its intent. Its writes are serial, and logged before they are sent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NoReturn

import structlog

from events.groups import Group, MachinePhase, Veto, VetoKind
from events.intents import FloorRaised
from events.ledger import Intent, Write
from events.outcomes import (
    ForeignWriteSeen,
    MachineDeleted,
    RemovalAborted,
    ResizeSent,
    ResizeSettled,
    Vetoed,
)
from events.reasons import GrownInOutage, MachinesArrived
from services.backoff import Backoff
from services.errors import Unavailable
from services.providers.protocol import Aim, Deletion, Provider, Reading, Refused
from services.runtime.alarm import Alarm
from services.runtime.leading import Term
from services.runtime.tasks import race
from services.scheduling import Clock, must_move
from services.scheduling.rollers import drained_by_others, is_contested
from store.errors import Conflict

WATCHER_LAG_S = 3
"""How long a count that differs from the settled one may be only the watcher catching up."""
STALE_READ_PAUSE_S = 0.5

logger = structlog.get_logger()


class Count:
    def __init__(self, term: Term, provider: Provider, group: str) -> None:
        self.changed = Alarm()
        self._lock = asyncio.Lock()
        self._term = term
        self._provider = provider
        self._group = group
        self._explained: tuple[int, float] | None = None
        """A count that the watcher may go on showing, and until when."""
        self._moved_at = asyncio.get_running_loop().time()
        """When the ledger's count last changed, or may have."""
        self._steered: tuple[Group, Aim] | None = None
        """The last that left the provider nothing to do."""

    @property
    def turn(self) -> AbstractAsyncContextManager[None]:
        """Held for every write to the group."""
        return self._timed_turn()

    @asynccontextmanager
    async def _timed_turn(self) -> AsyncIterator[None]:
        # Waiting in line is not being stuck: each ahead may be waiting out a silent provider.
        async with self._lock:
            with self._term.follower.vitals.expecting(f"sizing {self._group}"):
                yield

    async def keep(self) -> NoReturn:
        backoff = Backoff(self._term.rng)
        while True:
            try:
                steering = await self._take_turn()
            except (Unavailable, Refused, Conflict) as error:
                logger.warning("cannot size a group", group=self._group, error=str(error))
            else:
                if not self._is_off():
                    backoff.reset()
                    unsure = steering or self._is_shown_wrong()
                    await self._rest(WATCHER_LAG_S if unsure else None)
                    continue
            await backoff.wait()

    async def _take_turn(self) -> bool:
        async with self.turn:
            if self._is_off():
                await self.reconcile()
            return await self._steer()

    async def _rest(self, timeout_s: float | None) -> None:
        if self._is_hands_off():
            await race(
                self.changed.wait(timeout_s), self._term.until(lambda: not self._is_hands_off())
            )
        else:
            await self.changed.wait(timeout_s)

    def _is_hands_off(self) -> bool:
        state = self._term.state
        return state.orders.is_hands_off(state.groups.get(self._group))

    async def reconcile(self) -> Reading | None:
        """Settle, account for others' writes, and resize. The caller holds `turn`.

        Returns a reading that agrees with the ledger, unless the group is gone.
        """
        while intent := self._term.state.intents.get(self._group):
            if intent.unsettled:
                await self._settle(intent, intent.unsettled)
            elif (reading := await self._read(intent)) is None:
                break
            elif reading.group.count != intent.count:
                await self._account_for(intent, reading)
            elif not await self._resize(reading):
                self._explain()
                return reading
        return None

    async def record_deletion(self, write: Write, deletion: Deletion) -> None:
        self._note_move()
        if deletion is Deletion.SPARED:
            detail = "the machine or its group changed before it could be deleted"
            reason = Vetoed(Veto(VetoKind.SETTLING, detail))
            await self._term.append(RemovalAborted(self._group, write.id, reason))
        else:
            lowered = deletion is Deletion.LOWERED
            await self._term.append(MachineDeleted(self._group, write.id, lowered))
        self._explain()

    def _is_off(self) -> bool:
        state = self._term.state
        intent, group = state.intents.get(self._group), state.groups.get(self._group)
        if intent is None or intent.unsettled or group is None:
            return bool(intent and intent.unsettled)
        shown, until = self._explained or (None, 0)
        is_lag = group.count == shown and asyncio.get_running_loop().time() < until
        is_wrong = self._is_shown_wrong() and not is_lag
        return self._target(intent, group) != intent.count or is_wrong

    def _target(self, intent: Intent, group: Group) -> int:
        """The maximum stops growth, but only a removal takes a group back under it."""
        if self._term.state.orders.is_hands_off(group):
            return intent.count
        return min(intent.desired, max(group.max_size, intent.count))

    def _is_shown_wrong(self) -> bool:
        state = self._term.state
        intent, group = state.intents.get(self._group), state.groups.get(self._group)
        return bool(intent and group and group.count != intent.count)

    def _explain(self) -> None:
        if group := self._term.state.groups.get(self._group):
            until = asyncio.get_running_loop().time() + WATCHER_LAG_S + self._provider.lag_s
            self._explained = (group.count, until)

    async def _read(self, intent: Intent) -> Reading | None:
        """A count that is not the ledger's is believed only once it outlasts stale reads."""
        while True:
            may_lag = asyncio.get_running_loop().time() < self._moved_at + self._provider.lag_s
            reading = await self._provider.read(self._group)
            if not (may_lag and reading and reading.group.count != intent.count):
                return reading
            await asyncio.sleep(STALE_READ_PAUSE_S)

    def _note_move(self) -> None:
        self._moved_at = asyncio.get_running_loop().time()

    async def _settle(self, intent: Intent, write: Write) -> None:
        if removal := intent.removals.get(write.id):
            machine, uid = removal.request.machine, removal.request.machine_uid
            await self.record_deletion(
                write, await self._provider.deleted(self._group, machine, uid, write)
            )
        else:
            applied = await self._provider.resized(self._group, write)
            self._note_move()
            await self._term.append(ResizeSettled(self._group, write.id, applied))

    async def _account_for(self, intent: Intent, reading: Reading) -> None:
        grown_to = min(reading.group.count, self._term.state.orders.grown.get(self._group, 0))
        if grown_to > intent.count:
            await self._record_outage_growth(intent, grown_to)
        else:
            await self._record_foreign(intent, reading)

    async def _record_outage_growth(self, intent: Intent, count: int) -> None:
        """Tidemark's own write, logged late. The decider may have asked for as much by now."""
        group, write, floor = self._group, self._term.new_id(), count - intent.claimed
        raised = [FloorRaised(group, intent.floor, floor, (GrownInOutage(),))]
        self._note_move()
        await self._term.append(
            *(raised if floor > intent.floor else ()),
            ResizeSent(group, write, intent.count, count),
            ResizeSettled(group, write, True),
        )

    async def _record_foreign(self, intent: Intent, reading: Reading) -> None:
        term, before, after = self._term, intent.count, reading.group.count
        logger.info("someone else set the count", group=self._group, before=before, after=after)
        self._note_move()
        until = term.now() + term.state.settings.foreign_claim_grace
        drained = after < before and drained_by_others(term.state, self._group, reading.machines)
        await term.append(
            ForeignWriteSeen(
                self._group, term.new_id(), before, after, reading.writer, until, drained
            )
        )
        if is_contested(term.state.intents.get(self._group, intent), Clock(term.now())):
            logger.error("contested: backing off", group=self._group, writer=reading.writer)

    async def _resize(self, reading: Reading) -> bool:
        """Whether anything changed, so that the group must be read again."""
        intent, count = self._term.state.intents.get(self._group), reading.group.count
        if intent is None or (target := self._target(intent, reading.group)) == count:
            return False
        if target > count:
            return await self._send(reading, target) is not None
        # A count may fall only past capacity that never became a machine.
        alive = sum(machine.phase is not MachinePhase.GOING for machine in reading.machines)
        lowest = max(target, alive, reading.group.min_size)
        if lowest >= count or intent.holds or not await self._send(reading, lowest):
            await self._keep_arrivals(count)
        return True

    async def _keep_arrivals(self, machines: int) -> None:
        intent = self._term.state.intents.get(self._group)
        if intent and (surplus := machines - intent.desired) > 0:
            floor = intent.floor
            await self._term.append(
                FloorRaised(self._group, floor, floor + surplus, (MachinesArrived(),))
            )

    async def _send(self, reading: Reading, count: int) -> bool | None:
        """Whether the write landed, or None if the provider refused it."""
        term, group = self._term, self._group
        write = Write(term.new_id(), reading.group.count, count, term.now())
        await term.append(ResizeSent(group, write.id, write.before, write.after))
        try:
            # That append caught up with the log, which may have had a pause in it.
            applied = not self._is_hands_off() and await self._provider.resize(reading, write)
        except Refused as refusal:
            logger.warning("resize refused", group=group, count=count, why=str(refusal))
            await term.append(ResizeSettled(group, write.id, False, str(refusal)[:300]))
            return None
        self._note_move()
        await term.append(ResizeSettled(group, write.id, applied))
        if applied:
            logger.info("resized", group=group, before=write.before, after=write.after)
        return applied

    async def _steer(self) -> bool:
        """Whether the provider had something to do, and so should be asked again."""
        state = self._term.state
        group, intent = state.groups.get(self._group), state.intents.get(self._group)
        if not (group and intent and is_steered(group)) or intent.unsettled or self._is_hands_off():
            return False
        if group.shielded and group.count == intent.count:
            # A cut that protection holds off would take a busy machine as soon as that is lifted.
            await self._keep_arrivals(len(group.shielded))
        aim = Aim(intent.count, self._busy())
        if (group, aim) != self._steered and await self._provider.steer(group, aim):
            return True
        self._steered = (group, aim)
        return False

    def _busy(self) -> frozenset[str]:
        state = self._term.state
        return frozenset(
            machine.name
            for machine in state.machines_in[self._group].values()
            if machine.phase is MachinePhase.RUNNING
            and (node := state.node_of(machine))
            and any(must_move(state.shape_of(pod)) for pod in state.pods_on[node.name].values())
        )


def is_steered(group: Group) -> bool:
    return group.keeper is not None or group.shielded is not None
