import asyncio
import gc
import weakref

from services.app import garbage_collection


class Term:
    pass


async def test_a_cycle_that_is_too_small_for_the_threshold_is_collected_in_time(monkeypatch):
    monkeypatch.setattr(garbage_collection, "SHORTEST_PAUSE_S", 0)
    monkeypatch.setattr(garbage_collection, "TIME_SHARE", 1)
    garbage_collection.collect_now_and_then()
    term, collected = Term(), asyncio.Event()
    term.itself = term
    weakref.finalize(term, collected.set)
    gc.collect()  # It is now among the old objects, which are searched least.
    del term

    await asyncio.wait_for(collected.wait(), 60)
