"""Whether a process' loops still turn.

Every call to a dependency has a time limit, so a loop turns whether its calls succeed or fail.
One that stops is stuck on something of Tidemark's own, which a restart would cure.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Watchdog:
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
