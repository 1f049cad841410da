"""Python's collector, set for a process that holds a large state and makes few cycles."""

import gc

YOUNG_OBJECTS = 50_000
"""At the usual 700, one decision sets off several searches of every pod."""


def ease_collector() -> None:
    gc.freeze()  # The libraries' objects stay for good, and need not be searched again.
    gc.set_threshold(YOUNG_OBJECTS)
