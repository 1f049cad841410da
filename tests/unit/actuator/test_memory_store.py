"""How soon what must outlast the database is written."""

import asyncio
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from events.entries import Entry
from events.rolls import RollEnded, RollPaused, RollResumed
from services.actuator.outage.memory import OutageMemory
from services.actuator.outage.memory_store import MemoryStore
from services.common.tasks import race
from tests.unit.builders import NOON, Cluster

NEVER_S = 3600


@pytest.mark.parametrize(
    "event", [RollPaused("a", "r"), RollResumed("a", "r"), RollEnded("a", "r", aborted=True)]
)
async def test_a_roll_that_is_stopped_or_resumed_is_remembered_at_once(event):
    listeners, written = [], asyncio.Queue()

    class Recording(MemoryStore):
        async def recall(self):
            return OutageMemory()

        async def remember(self, memory):
            written.put_nowait(memory)
            return True

    @contextmanager
    def listening(listener):
        listeners.append(listener)
        yield

    async def log_the_event():
        await written.get()
        listeners[0](Entry(9, "t9", "t8", NOON, "operator", event))
        await written.get()

    follower, pace = SimpleNamespace(listening=listening), SimpleNamespace(renew_s=NEVER_S)
    term = SimpleNamespace(state=Cluster().state, follower=follower, pace=pace)

    async with asyncio.timeout(60):
        await race(Recording(None, "ns/memory").keep(term), log_the_event())
