"""Keeps a process's state at the head of the log: from the bus when it can, from SQL when not."""

import asyncio
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NoReturn

import structlog

from events.entries import Entry, Skipped
from events.observations import Changes
from events.state import State
from services.common.retries import Backoff, WarnOnce
from services.common.tasks import Alarm
from services.runtime.rewinds import is_rewind_logged, orders_in, recent_increases, repairs
from services.runtime.watchdog import Watchdog
from store.bus import Bus
from store.errors import Conflict, Damaged, DatabaseDown
from store.heads import LogPosition
from store.log import LAST_POSITION, Draft, Log, Signature, Tail
from store.turns import Steps, in_turns

CHANGES_A_STEP = 2000
DAMAGE_PAUSE_S = 300
"""A damaged database may take most writes, and fail only those that matter. So it is left alone."""

logger = structlog.get_logger()


def log_position_of(state: State) -> LogPosition:
    return LogPosition(state.position, state.token)


class Follower:
    """A process's copy of the state, with the log, bus and clock that keep it current."""

    def __init__(self, log: Log, bus: Bus, rng: random.Random, *, may_write: bool = True) -> None:
        self.log = log
        self.state = State()
        """Changed in place, and replaced if the log was restored or pruned past this position."""
        self.has_skipped = False
        """Whether the state lacks events of a newer version, which were safe to skip."""
        self.bus = bus
        self.watchdog = Watchdog()
        self.leading: set[str] = set()
        """The roles that this process leads now."""
        self.growing_only = False
        """Whether this process is in the grow-only mode, because SQL is down."""
        self.wrote_at = -math.inf
        """When, on the event loop's clock, SQL last took a lease or a probe from this process."""
        self.appended_at = -math.inf
        """When SQL was last seen to take an entry, from any process."""
        self.damage: Damaged | None = None
        """What was found wrong with the database, until it has been read whole again."""
        self._damaged_at = -math.inf
        self._rng = rng
        self._may_write = may_write
        self.is_loaded = False
        self._listeners: list[Callable[[Entry | None], None]] = []
        self._behind = Alarm()
        self._reading = asyncio.Lock()
        self._clock = (datetime.fromtimestamp(0, UTC), 0.0)

    def now(self) -> datetime:
        """The database's time, so that no two services disagree through their hosts' clocks."""
        then, ticks = self._clock
        return then + timedelta(seconds=asyncio.get_running_loop().time() - ticks)

    def note_write(self) -> None:
        self.wrote_at = asyncio.get_running_loop().time()

    @contextmanager
    def listening(self, listener: Callable[[Entry | None], None]) -> Iterator[None]:
        """Call back after each entry is applied, and with None when the state is replaced."""
        context = copy_context()

        def in_own_context(entry: Entry | None) -> None:
            # A task that a listener starts must run under its own leases, not the appender's.
            context.run(listener, entry)

        self._listeners.append(in_own_context)
        try:
            yield
        finally:
            self._listeners.remove(in_own_context)

    async def run(self, poll_s: float) -> NoReturn:
        await self.bus.subscribe(self.log.cluster, self._receive)
        backoff = Backoff(self._rng, longest_s=2)
        failures = WarnOnce("cannot follow the log. Check --database.")
        with self.watchdog.expecting("following the log") as moved:
            while True:
                moved()
                try:
                    await self.catch_up()
                    backoff.reset()
                    failures.forget()
                    await self._behind.wait(poll_s)
                except DatabaseDown as error:
                    failures.warn(error)
                    await backoff.wait()

    async def append(self, draft: Draft) -> list[Entry]:
        """On return, or on a `Conflict`, the state has caught up."""
        sent_at, sent_ticks = self.now(), asyncio.get_running_loop().time()
        try:
            with self._unless_damaged():
                entries = await self.log.append(draft)
        except Conflict:
            await self.catch_up()
            raise
        if entries:
            self._notice_step_back(entries[0], sent_at, sent_ticks)
        for entry in entries:
            self._receive(entry)
        # Tokens are compared too: after a restore, the state may be ahead on a lost history.
        is_applied = entries and log_position_of(self.state) == (
            entries[-1].position,
            entries[-1].token,
        )
        for entry in entries:
            await self.bus.publish(self.log.cluster, entry)
        if not is_applied:
            await self.catch_up()
        return entries

    async def catch_up(self) -> None:
        async with self._reading:
            with self._unless_damaged():
                await self._read_to_the_head()
            self.damage = None

    @contextmanager
    def _unless_damaged(self) -> Iterator[None]:
        clock = asyncio.get_running_loop().time
        if self.damage and clock() < self._damaged_at + DAMAGE_PAUSE_S:
            raise self.damage.with_traceback(None)
        try:
            yield
        except Damaged as damage:
            self.damage, self._damaged_at = damage, clock()
            raise

    async def _read_to_the_head(self) -> None:
        if not self.is_loaded:
            self._replace(await self._load())
            self.is_loaded = True
        while True:
            # The bus may advance the state during the read, so note the position first.
            began, began_at = log_position_of(self.state), self.state.at
            tail = await self._tail(began.position)
            if not _continues(began, tail):
                # A gap alone does not prove pruning: a restored backup can have one too.
                pruned = _is_cut(began, tail) and await self.log.holds(began, began_at)
                await self._start_over(pruned=pruned)
                continue
            await in_turns(_folding(tail.entries, self._receive))
            if self.state.position >= tail.head.position:
                return

    def _receive(self, entry: Entry) -> None:
        if entry.position <= self.state.position or not self.is_loaded:
            return
        if (entry.position - 1, entry.previous) != log_position_of(self.state):
            self._behind.ring()
            return
        self._apply(self.state, entry)
        self.appended_at = asyncio.get_running_loop().time()
        if entry.at > self.now():
            self.set_clock(entry.at)
        for listener in self._listeners:
            listener(entry)

    def _notice_step_back(self, own: Entry, sent_at: datetime, sent_ticks: float) -> None:
        """Follow the database's clock backwards, or a timer just logged would seem to be over."""
        if own.at < sent_at:
            self._clock = (own.at, sent_ticks)

    def _apply(self, state: State, entry: Entry) -> None:
        state.apply(entry)
        self.has_skipped |= isinstance(entry.event, Skipped)

    async def _tail(self, after: int) -> Tail:
        tail = await self.log.tail(after)
        self.set_clock(tail.now)
        return tail

    def set_clock(self, now: datetime) -> None:
        """Each read of SQL sets the clock. Before the first, the caller gives the host's time."""
        self._clock = (now, asyncio.get_running_loop().time())

    async def _load(self) -> State:
        """Pruning or a restore can break the chain once. A second break in one place is real."""
        at_most, breaks = LAST_POSITION, set[LogPosition]()
        while True:
            state = await self.log.latest_checkpoint(at_most)
            began = state.position
            if await self._fold_to_the_head(state):
                return state
            if (place := log_position_of(state)) not in breaks:
                breaks.add(place)
            elif began and began == place.position:
                at_most = began - 1  # The checkpoint may be another log's.
            else:
                raise Damaged(
                    f"its log is broken after position {place.position}, and no checkpoint that "
                    "can be read covers that"
                )

    async def _fold_to_the_head(self, state: State) -> bool:
        while _continues(log_position_of(state), tail := await self._tail(state.position)):
            await in_turns(_folding(tail.entries, partial(self._apply, state)))
            if state.position == tail.head.position:
                return True
        return False

    async def _start_over(self, *, pruned: bool) -> None:
        lost, state = self.state, await self._load()
        # The first process to notice a rewind logs it. Each restores the orders that it knows.
        is_news = not is_rewind_logged(state, lost)
        known, asked = orders_in(lost), recent_increases(lost)
        events = list(repairs(state, known, lost.position, asked, voids_intents=is_news))
        if self._may_write and not pruned and events:
            logger.warning("the database was rewound; every intent is void", lost=lost.position)
            notice = self.log.draft(events, Signature("follower"), log_position_of(state))
            try:
                entries = await self.log.append(notice)
            except Conflict:
                return
            for entry in entries:
                await self.bus.publish(self.log.cluster, entry)
            state = await self._load()
        self._replace(state)

    def _replace(self, state: State) -> None:
        self.state = state
        for listener in self._listeners:
            listener(None)


def _folding(entries: Sequence[Entry], fold: Callable[[Entry], None]) -> Steps[None]:
    changes = 0
    for entry in entries:
        if changes >= CHANGES_A_STEP:
            changes = 0
            yield
        fold(entry)
        if isinstance(entry.event, Changes):
            changes += len(entry.event.seen) + len(entry.event.gone)


def _continues(last: LogPosition, tail: Tail) -> bool:
    """Whether each entry of the tail names the one before it, starting from `last`."""
    if not tail.entries:
        return tail.head == last
    for entry in tail.entries:
        if (entry.position - 1, entry.previous) != last:
            return False
        last = LogPosition(entry.position, entry.token)
    return True


def _is_cut(last: LogPosition, tail: Tail) -> bool:
    """Whether positions are missing, as opposed to holding other events."""
    if not tail.entries:
        return tail.head.position > last.position
    return tail.entries[-1].position != last.position + len(tail.entries)
