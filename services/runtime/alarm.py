"""Sleeping until something happens or a deadline comes."""

import asyncio


class Alarm:
    """A ring while nobody waits is kept, so that no wake-up is lost."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, timeout_s: float | None = None) -> None:
        if timeout_s is None or self._rung.is_set():
            await self._rung.wait()
        else:
            timer = asyncio.get_running_loop().call_later(timeout_s, self._rung.set)
            try:
                await self._rung.wait()
            finally:
                timer.cancel()
        self._rung.clear()
