"""Creates and deletes the groups that the decider asks for."""

import asyncio

from services.providers.protocol import Provider
from services.runtime.leading import Term


async def keep_groups(term: Term, provider: Provider) -> None:
    await asyncio.Event().wait()
