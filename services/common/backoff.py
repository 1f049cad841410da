"""For loops that retry: waiting longer each time, and warning of each failure only once."""

import asyncio
import random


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
