"""Leading a role through its lease in SQL.

A service runs for one leader session, and is cancelled as soon as its lease is in doubt. It keeps
nothing between sessions: the next one starts from the log, in this process or in another.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NoReturn

import structlog

from events.entries import Basis, Event
from events.state import State
from services.common.errors import Unavailable
from services.common.lease_deadline import LeaseDeadline
from services.common.retries import Backoff, WarnOnce
from services.common.tasks import Alarm, race
from services.runtime.follower import Follower, log_position_of
from services.runtime.pace import Pace
from store.errors import DatabaseDown, Deposed, Diverged
from store.heads import LogPosition
from store.leases import Lease

RELEASE_TIMEOUT_S = 2

logger = structlog.get_logger()


@dataclass(frozen=True)
class LeaderSession:
    """One unbroken hold of a role's lease. A service reads and appends through it."""

    follower: Follower
    state: State
    lease: Lease
    pace: Pace
    rng: random.Random
    recall_orders: Callable[[], Awaitable[None]] | None = None
    """Logs any order that was given, and lost in a restore, before this process could see it."""

    def now(self) -> datetime:
        return self.follower.now()

    def new_id(self) -> str:
        return self.follower.log.new_token()

    async def append(
        self, *events: Event, seen: LogPosition | None = None, basis: Basis | None = None
    ) -> None:
        """Return once the events are in the log and in `state`, or raise `Conflict`."""
        draft = self.follower.log.draft(
            events, self.lease, seen or log_position_of(self.state), basis
        )
        backoff = Backoff(self.rng, longest_s=1)
        failures = WarnOnce("cannot append", role=self.lease.role)
        clock = asyncio.get_running_loop().time
        deadline = clock() + self.pace.lease_s
        while True:
            try:
                await self.follower.append(draft)
                break
            except DatabaseDown as error:
                # A full disk still renews the lease, and a decision must not land long after.
                if clock() > deadline:
                    raise Deposed("the log takes no appends") from None
                failures.warn(error)
                await backoff.wait()
            except Diverged:
                raise Deposed(self.lease.role) from None
        if self.follower.state is not self.state:
            raise Deposed(self.lease.role)

    async def confirm(self) -> None:
        """Make sure in SQL that this session still stands, and that `state` is at the head."""
        await self.append()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on `state`."""
        met = Alarm()
        with self.follower.listening(lambda _: met.ring() if condition() else None):
            while not condition():
                await met.wait()


Service = Callable[[LeaderSession], Coroutine[Any, Any, object]]


async def while_leased(
    work: Callable[[], Awaitable[object]],
    renew: Callable[[], Awaitable[None]],
    since: float,
    pace: Pace,
) -> None:
    """Renew a lease that was asked for at `since`. Raise `Deposed` before it can have run out."""
    lease_deadline = LeaseDeadline(since + pace.may_act_s)
    await race(_keep_renewing(renew, lease_deadline, pace), lease_deadline.cover(work))


async def _keep_renewing(
    renew: Callable[[], Awaitable[None]], lease_deadline: LeaseDeadline, pace: Pace
) -> NoReturn:
    try:
        async with asyncio.timeout_at(lease_deadline.until) as deadline:
            while True:
                await asyncio.sleep(pace.renew_s)
                with suppress(DatabaseDown, Unavailable):
                    asked = asyncio.get_running_loop().time()
                    await renew()
                    if not deadline.expired():
                        lease_deadline.until = asked + pace.may_act_s
                        deadline.reschedule(lease_deadline.until)
    except TimeoutError:
        raise Deposed("the lease could not be renewed in time") from None


@dataclass(frozen=True)
class LeaderElector:
    """Competes for roles' leases, and runs a role's service while it holds that lease."""

    follower: Follower
    identity: str
    pace: Pace
    rng: random.Random

    async def lead(self, role: str, service: Service, *, alone: bool) -> NoReturn:
        """Serve whenever this process holds the role's lease.

        A process that is `alone` knows that an earlier holder is dead, and does not wait for it.
        """
        log, length = self.follower.log, timedelta(seconds=self.pace.lease_s)
        failures = WarnOnce("not leading", role=role)
        while True:
            try:
                asked = asyncio.get_running_loop().time()
                lease = await log.take_lease(role, self.identity, length, by_force=alone)
                alone = False
                failures.forget()
                if lease:
                    self.follower.note_write()
                    await self._hold(lease, asked, service)
            except (Deposed, DatabaseDown, Unavailable) as error:
                failures.warn(error)
            await asyncio.sleep(self.pace.standby_s)

    async def _hold(self, lease: Lease, since: float, service: Service) -> None:
        log, length = self.follower.log, timedelta(seconds=self.pace.lease_s)

        async def renew() -> None:
            await log.extend_lease(lease, length)
            self.follower.note_write()

        try:
            await while_leased(lambda: self._serve(lease, service), renew, since, self.pace)
        finally:
            with suppress(Deposed, DatabaseDown, TimeoutError):
                async with asyncio.timeout(RELEASE_TIMEOUT_S):
                    await log.extend_lease(lease, timedelta(0))

    async def _serve(self, lease: Lease, service: Service) -> None:
        await self.follower.catch_up()
        logger.info("leading", role=lease.role, epoch=lease.epoch, holder=lease.holder)
        session = LeaderSession(self.follower, self.follower.state, lease, self.pace, self.rng)
        replaced = asyncio.Event()
        self.follower.leading.add(lease.role)
        try:
            with self.follower.listening(lambda entry: None if entry else replaced.set()):
                await race(service(session), replaced.wait())
        finally:
            self.follower.leading.discard(lease.role)
