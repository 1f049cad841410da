"""Logs concerns as they come and go, and empties the outbox into the webhook.

A notification leaves the outbox only after the receiver has taken it, so a crash repeats it.
"""

import asyncio
from itertools import islice
from typing import NoReturn

import structlog

from events.concerns import ConcernKind
from events.notifications import (
    ConcernRaised,
    Notification,
    NotificationsSent,
    NotificationsSwitched,
)
from services.app.notifications.concern_tracker import MOST_OF_A_KIND, ConcernTracker
from services.app.notifications.formats import FORMATS
from services.app.notifications.receiver import Receiver, Reply
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.retries import Backoff, WarnOnce
from services.common.tasks import race
from services.explanations.concerns import concerns
from services.runtime.leading import LeaderSession

PAUSE_S = 1
"""Between two requests. Slack takes one a second."""
LONGEST_BACK_OFF_S = 120
_ABOUT_THE_BODY = (400, 413, 422)

logger = structlog.get_logger()


async def notify(receiver: Receiver, session: LeaderSession) -> None:
    if not session.state.notifications.is_on:
        present = concerns(session.state, Clock(session.now()))
        halts = (ConcernRaised(each) for each in present if each.kind is ConcernKind.ROLL_HALTED)
        await session.append(NotificationsSwitched(True), *islice(halts, MOST_OF_A_KIND))
    await race(_review_concerns(session), OutboxSender(session, receiver).run())


async def _review_concerns(session: LeaderSession) -> NoReturn:
    state, tracker = session.state, ConcernTracker(session.now())
    while True:
        now = session.now()
        if changes := tracker.review(concerns(state, Clock(now)), state.notifications, now):
            await session.append(*changes)
        await asyncio.sleep(session.pace.confirm_s)


class OutboxSender:
    """Sends the outbox in order, except that a notification which is refused holds up no other."""

    def __init__(self, session: LeaderSession, receiver: Receiver) -> None:
        self._session, self._receiver = session, receiver
        self._backoff = Backoff(session.rng, first_s=2 * PAUSE_S, longest_s=LONGEST_BACK_OFF_S)
        self._failures = WarnOnce("cannot send to the webhook, and will try again")
        self._refused: set[str] = set()
        """Refused since the receiver last took anything. It may be refusing everything."""
        self._last_chance: set[str] = set()
        """Refused before the receiver took another notification. A second refusal drops these."""
        self._turn = -1

    async def run(self) -> NoReturn:
        while True:
            await self._session.until(lambda: self._session.state.notifications.outbox)
            try:
                await self._send_next()
            except Unavailable as error:
                self._failures.warn(error)
                await self._backoff.wait()
            else:
                self._backoff.reset()
                await asyncio.sleep(PAUSE_S)

    async def _send_next(self) -> None:
        form = FORMATS[self._receiver.format]
        batch = self._next_batch(form.most)
        body = form.body(self._session.follower.log.cluster, batch)
        reply = await self._receiver.post(form.content_type, body)
        ids = tuple(each.id for each in batch)
        if 200 <= reply.status < 300:
            self._failures.forget()
            self._last_chance, self._refused = self._last_chance | self._refused, set()
            await self._session.append(NotificationsSent(ids))
        elif reply.status in _ABOUT_THE_BODY and ids[0] in self._last_chance:
            logger.error("the webhook refuses one notification", id=ids[0], status=reply.status)
            await self._session.append(NotificationsSent(ids, refused=True))
        else:
            self._refused.update(ids if reply.status in _ABOUT_THE_BODY else ())
            await asyncio.sleep(reply.retry_after_s)
            raise Unavailable(_explain(reply))

    def _next_batch(self, most: int) -> list[Notification]:
        outbox = self._session.state.notifications.outbox
        waiting = {each.id for each in outbox}
        self._refused &= waiting
        self._last_chance &= waiting
        if self._refused == waiting:
            # Each is tried alone and in turn, in case a batch was refused for just one of them.
            self._turn = (self._turn + 1) % len(outbox)
            return [outbox[self._turn]]
        untried = [each for each in outbox if each.id not in self._refused]
        return untried[: 1 if self._last_chance else most]


def _explain(reply: Reply) -> str:
    advice = "Check the webhook's address"
    if reply.status in (*_ABOUT_THE_BODY, 415):
        advice = "Check --webhook-format"
    elif reply.status in (408, 429) or reply.status >= 500:
        advice = "The fault is the receiver's"
    return f"it answered {reply.status}. {advice}"
