"""Tunes Python's garbage collector for a process that holds a large state and makes few cycles."""

import asyncio
import gc
import time

YOUNG_OBJECTS = 50_000
"""At the default threshold of 700, one decision makes the collector scan every pod repeatedly."""
SHORTEST_PAUSE_S = 60
TIME_SHARE = 0.001
"""The largest share of the process's time that full collections may take."""


def ease_collector() -> None:
    gc.freeze()  # The libraries' objects stay for good, and need not be searched again.
    gc.set_threshold(YOUNG_OBJECTS)


def collect_now_and_then() -> None:
    """Outages and lost leases leave cycles that are large, but too few to reach the threshold."""
    began = time.thread_time()
    gc.collect()
    pause_s = max(SHORTEST_PAUSE_S, (time.thread_time() - began) / TIME_SHARE)
    asyncio.get_running_loop().call_later(pause_s, collect_now_and_then)
