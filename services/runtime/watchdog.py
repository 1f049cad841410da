"""Detects a loop that has stopped, for the liveness probe.

Every call to a dependency has a time limit, so a loop goes on whether its calls succeed or fail.
A loop that stops is stuck on something of Tidemark's own, which a restart would cure.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Watchdog:
    """When each running piece of work last made progress."""

    def __init__(self) -> None:
        self._moved_at: dict[object, tuple[str, float]] = {}

    @contextmanager
    def expecting(self, work: str) -> Iterator[Callable[[], None]]:
        """The work must end soon, or keep calling what this yields."""
        key, clock = object(), asyncio.get_running_loop().time

        def moved() -> None:
            self._moved_at[key] = (work, clock())

        moved()
        try:
            yield moved
        finally:
            del self._moved_at[key]

    def stuck(self, for_s: float) -> list[str]:
        now = asyncio.get_running_loop().time()
        return [work for work, at in self._moved_at.values() if now - at > for_s]
