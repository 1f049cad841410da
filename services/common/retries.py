"""For loops that retry: waiting longer each time, and warning of each failure only once."""

import asyncio
import random

import structlog


class Backoff:
    """An exponential back-off with jitter."""

    def __init__(self, rng: random.Random, first_s: float = 0.2, longest_s: float = 10) -> None:
        self._rng = rng
        self._first_s = self._next_s = first_s
        self._longest_s = longest_s

    def reset(self) -> None:
        self._next_s = self._first_s

    async def wait(self) -> None:
        delay_s = self._next_s * self._rng.uniform(0.5, 1)
        self._next_s = min(self._next_s * 2, self._longest_s)
        await asyncio.sleep(delay_s)


MOST_REMEMBERED = 100

logger = structlog.get_logger()


class WarnOnce:
    """Logs a warning for each distinct error, and not for its repeats until `forget`."""

    def __init__(self, event: str, **fields: str) -> None:
        self._event = event
        self._fields = fields
        self._warned: set[str] = set()

    def warn(self, error: Exception) -> None:
        if len(self._warned) >= MOST_REMEMBERED:
            self.forget()
        if (text := str(error)) not in self._warned:
            self._warned.add(text)
            logger.warning(self._event, **self._fields, cause=type(error).__name__, error=text)

    def forget(self) -> None:
        self._warned.clear()
