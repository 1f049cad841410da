"""Long work on the event loop, in steps, so that leases and health checks need not wait for it.

A thread would not do: msgspec holds the interpreter's lock for as long as it works.
"""

import asyncio
from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

BYTES_A_STEP = 256 * 1024
"""Of JSON. A step then takes about ten milliseconds."""

Steps = Generator[None, None, T]
"""Work that yields wherever it can be put aside, and returns its result."""


def at_once(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result


async def in_turns(steps: Steps[T]) -> T:
    """The first step runs before any other task does."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        await asyncio.sleep(0)
