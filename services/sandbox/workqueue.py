"""A controller's work queue, as in client-go."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from services.common.errors import Unavailable
from services.kube.client import Conflict, NotFound

Reconcile = Callable[[str], Awaitable[float | None]]
"""Returns the seconds until the key is due again, if it is waiting for time to pass."""

WORKERS = 6
FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 10

logger = structlog.get_logger()


class WorkQueue:
    """Reconciles each added key, on one worker at a time, and retries a failure with back-off."""

    def __init__(self, reconcile: Reconcile) -> None:
        self._reconcile = reconcile
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._due: set[str] = set()
        self._busy: set[str] = set()
        self._retry_s: dict[str, float] = {}

    def add(self, key: str, delay_s: float = 0) -> None:
        """The earliest request wins: a reconcile asks again for any later time that it needs."""
        loop = asyncio.get_running_loop()
        at = loop.time() + delay_s
        if timer := self._timers.get(key):
            if timer.when() <= at:
                return
            timer.cancel()
        self._timers[key] = loop.call_at(at, self._fall_due, key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(WORKERS):
                    workers.create_task(self._work())
        finally:
            for timer in self._timers.values():
                timer.cancel()
            self._timers.clear()

    def _fall_due(self, key: str) -> None:
        del self._timers[key]
        if key not in self._due and key not in self._busy:
            self._ready.put_nowait(key)
        self._due.add(key)

    async def _work(self) -> None:
        while True:
            key = await self._ready.get()
            self._due.remove(key)
            self._busy.add(key)
            again_s = await self._attempt(key)
            self._busy.remove(key)
            if key in self._due:
                self._ready.put_nowait(key)
            elif again_s is not None:
                # A remainder too small to move a float clock would spin for ever.
                self.add(key, max(again_s, 0.001))

    async def _attempt(self, key: str) -> float | None:
        try:
            again_s = await self._reconcile(key)
        except Unavailable as error:
            if not isinstance(error, Conflict | NotFound):
                logger.warning("reconcile failed", key=key, error=str(error))
            retry_s = self._retry_s.get(key, FIRST_RETRY_S)
            self._retry_s[key] = min(retry_s * 2, LONGEST_RETRY_S)
            return retry_s
        self._retry_s.pop(key, None)
        return again_s
