"""Stands in for the actuator, and writes nothing."""

import asyncio

from services.runtime.leading import Term


class Shadow:
    def __init__(self, term: Term) -> None:
        self._term = term

    async def run(self) -> None:
        await asyncio.Event().wait()
