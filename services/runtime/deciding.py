"""Drives a pure `decide`: on each change of the log, and at the deadline that it names.

Decisions are made in a thread, on a replica of the state, so no lease, watch or health check waits.
"""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import NoReturn

import structlog

from events.entries import Basis, Decision, Entry
from events.intents import FloorRaised
from events.state import State
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.runtime.follower import log_position_of
from services.runtime.leading import LeaderSession
from services.runtime.replica import Replica
from store.errors import Conflict
from store.heads import LogPosition

SHORTEST_SLEEP_S = 0.005
LONGEST_SLEEP_S = 60
"""If the database's clock jumps, every deadline moves and no event says so."""

logger = structlog.get_logger()


async def keep_deciding(
    session: LeaderSession,
    decide: Callable[[State, datetime], Decision],
    logic: int,
    is_quick: Callable[[State], bool] = lambda _: False,
) -> NoReturn:
    """A quick decision is made on the event loop, which saves the replica's memory."""
    changed, backoff = Alarm(), Backoff(session.rng, first_s=0.01, longest_s=2)
    replica: Replica | None = None

    def notice(entry: Entry | None) -> None:
        if replica:
            replica.follow(entry)
        changed.ring()

    def decide_at(now: datetime, state: State) -> tuple[Decision, LogPosition]:
        return decide(state, now), log_position_of(state)

    with session.follower.listening(notice):
        while True:
            now, state = session.now(), session.state
            replica = None if is_quick(state) else replica or Replica(state)
            try:
                with session.follower.watchdog.expecting(f"the {session.lease.role}'s decision"):
                    read = partial(decide_at, now)
                    decision, seen = await replica.read(read) if replica else read(state)
                    await _record(session, decision, seen, Basis(seen.position, now, logic))
            except Conflict as conflict:
                logger.debug("deciding again", role=session.lease.role, cause=str(conflict))
                await backoff.wait()
                continue
            backoff.reset()
            await changed.wait(_seconds_until(decision.wake_at, session.now()))


async def _record(
    session: LeaderSession, decision: Decision, seen: LogPosition, basis: Basis
) -> None:
    """Raised floors are appended first and apart, so no conflict over a removal delays them."""
    growth = [event for event in decision.events if isinstance(event, FloorRaised)]
    rest = [event for event in decision.events if not isinstance(event, FloorRaised)]
    for events in (growth, rest):
        if events:
            await session.append(*events, seen=seen, basis=basis)


def _seconds_until(wake_at: datetime | None, now: datetime) -> float | None:
    if wake_at is None:
        return None
    return min(max((wake_at - now).total_seconds(), SHORTEST_SLEEP_S), LONGEST_SLEEP_S)
