"""Stops a task from writing once a lease that it runs under may have expired.

When a frozen process wakes, asyncio delivers pending replies before the timer that would cancel
the task. So the deadline is checked again just before each write.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from services.common.errors import Unavailable


@dataclass
class LeaseDeadline:
    """Until when one lease is sure to be held."""

    until: float
    """On the event loop's clock."""

    async def cover(self, work: Callable[[], Awaitable[object]]) -> None:
        """Apply the deadline to `work` and every task that it starts. Run this as its own task."""
        _HELD.set((*_HELD.get(), self))
        await work()


_HELD: ContextVar[tuple[LeaseDeadline, ...]] = ContextVar("lease_deadlines", default=())


def check_lease_deadlines() -> None:
    if any(asyncio.get_running_loop().time() >= each.until for each in _HELD.get()):
        raise Unavailable("the lease has run out, so the write was not sent")
