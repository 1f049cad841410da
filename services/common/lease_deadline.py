"""Until when the leases that a task runs under are sure to stand.

A process that was frozen past its lease wakes with answers to read, and asyncio hands those over
before the timer that would stop it. So the clock is asked again just before each write.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from services.common.errors import Unavailable


@dataclass
class LeaseDeadline:
    until: float
    """On the event loop's clock."""

    async def cover(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run this as a task of its own. It covers every task that the work starts."""
        _HELD.set((*_HELD.get(), self))
        await work()


_HELD: ContextVar[tuple[LeaseDeadline, ...]] = ContextVar("tenures", default=())


def check_tenure() -> None:
    if any(asyncio.get_running_loop().time() >= each.until for each in _HELD.get()):
        raise Unavailable("the lease has run out, so the write was not sent")
