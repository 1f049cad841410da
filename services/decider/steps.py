"""How much work one decision may do, and whose turn it is when that is not enough for all.

A step is very roughly a microsecond. Steps and not time are counted, so that a replay agrees.
"""

import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple, TypeVar

from services.common.clock import EPOCH, Clock

T = TypeVar("T")

TURN = timedelta(seconds=5)

_GOLDEN_RATIO = 0x9E3779B9
"""Over 2**32. Its multiples fall evenly over a list, however far each turn gets."""


class StepBudget(NamedTuple):
    """The steps of one decision, by what they are spent on."""

    new_pods: int = 300_000
    waiting_pods: int = 100_000
    """For pods whose nodes are on their way."""
    unplaceable_pods: int = 60_000
    drains: int = 900_000


USUAL = StepBudget()
UNBOUNDED = StepBudget(*[sys.maxsize] * len(StepBudget._fields))
"""For a plan, which has no next decision to leave work to, and no pod that waits meanwhile."""


def in_turn(items: Sequence[T], clock: Clock) -> list[T]:
    """The items, starting at another in each turn. Call `await_turn` if any is left out."""
    start = (clock.now - EPOCH) // TURN * _GOLDEN_RATIO % 2**32 * len(items) >> 32
    return [*items[start:], *items[:start]]


def await_turn(clock: Clock) -> None:
    clock.reached(clock.now + TURN - (clock.now - EPOCH) % TURN)
