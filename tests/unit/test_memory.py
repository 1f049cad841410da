import asyncio
import gc
import weakref

from services import memory


class Term:
    pass


async def test_a_cycle_that_is_too_small_for_the_threshold_is_collected_in_time(monkeypatch):
    monkeypatch.setattr(memory, "SHORTEST_PAUSE_S", 0)
    monkeypatch.setattr(memory, "TIME_SHARE", 1)
    memory.collect_now_and_then()
    term, collected = Term(), asyncio.Event()
    term.itself = term
    weakref.finalize(term, collected.set)
    gc.collect()  # It is now among the old objects, which are searched least.
    del term

    await asyncio.wait_for(collected.wait(), 60)
