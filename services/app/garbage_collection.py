"""Python's collector, set for a process that holds a large state and makes few cycles."""

import asyncio
import gc
import time

YOUNG_OBJECTS = 50_000
"""At the usual 700, one decision sets off several searches of every pod."""
SHORTEST_PAUSE_S = 60
TIME_SHARE = 0.001
"""Of the process's time, the most that full collections take."""


def ease_collector() -> None:
    gc.freeze()  # The libraries' objects stay for good, and need not be searched again.
    gc.set_threshold(YOUNG_OBJECTS)


def collect_now_and_then() -> None:
    """An outage's exceptions and a lost term leave cycles: large, but too few for the threshold."""
    began = time.thread_time()
    gc.collect()
    pause_s = max(SHORTEST_PAUSE_S, (time.thread_time() - began) / TIME_SHARE)
    asyncio.get_running_loop().call_later(pause_s, collect_now_and_then)
