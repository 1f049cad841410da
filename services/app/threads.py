"""Tunes the process for a few threads that take turns under Python's lock."""

import ctypes
import platform
import sys

SWITCH_S = 0.0005
"""During a decision, each read and write waits this long for its turn. The default is 5 ms."""
_M_ARENA_MAX = -8


def tune_threads() -> None:
    """Call before any thread is started."""
    sys.setswitchinterval(SWITCH_S)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each thread gets a heap of its own, which keeps the most that it ever held.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
