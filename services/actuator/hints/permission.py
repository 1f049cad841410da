"""Logs whether the actuator may nominate pods, since the decider packs differently if not."""

import asyncio
from typing import NoReturn

import structlog

from events.entries import Entry
from events.hints import NominationRightChecked
from events.intents import FloorRaised
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.kube.access import may
from services.kube.client import Kube
from services.runtime.leading import LeaderSession

RIGHT = {"verb": "patch", "resource": "pods", "subresource": "status"}
RECHECK_S = 60
"""The least time between two questions."""

logger = structlog.get_logger()


async def keep_right_logged(session: LeaderSession, kube: Kube) -> NoReturn:
    """Asks at the start, and again after a scale-up. An idle cluster costs no request."""
    state, grown, backoff = session.state, Alarm(), Backoff(session.rng, longest_s=RECHECK_S)

    def notice(entry: Entry | None) -> None:
        if entry and isinstance(entry.event, FloorRaised):
            grown.ring()

    with session.follower.listening(notice):
        while True:
            await session.until(lambda: state.settings.scheduler_hints)
            try:
                allowed = await may(kube, RIGHT)
            except Unavailable:  # Not logged: the Lease's renewal reports the same failure.
                await backoff.wait()
                continue
            if allowed != state.hints.allowed:
                await session.append(NominationRightChecked(allowed))
            if not allowed:
                logger.info("no hints for the scheduler: Tidemark may not patch pods/status")
            await asyncio.sleep(RECHECK_S)
            await grown.wait()
