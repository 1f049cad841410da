"""Time for pure decisions, which learn it by asking whether a moment has come.

The clock notes the earliest moment that has not, which is when to decide again and when a cached
result goes stale.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Generic, TypeVar

T = TypeVar("T")

LONG_AGO = datetime.min.replace(tzinfo=UTC)
EPOCH = datetime.fromtimestamp(0, UTC)


class Clock:
    """The time of one decision, and the next deadline that the decision asked about."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.wake_at: datetime | None = None
        """The first moment at which an answer that was given would change."""

    def reached(self, moment: datetime) -> bool:
        if moment <= self.now:
            return True
        if self.wake_at is None or moment < self.wake_at:
            self.wake_at = moment
        return False

    def within(self, span: timedelta, since: datetime | None) -> bool:
        """Whether a wait is still running. A wait of zero never is, even if clocks are skewed."""
        return since is not None and bool(span) and not self.reached(since + span)


class Memo(Generic[T]):
    """One result, kept for as long as its inputs and the clock's answers stay the same."""

    def __init__(self) -> None:
        self._kept: tuple[object, Clock, T] | None = None

    def get(self, inputs: object, clock: Clock, compute: Callable[[Clock], T]) -> T:
        if self._kept is None or self._kept[0] != inputs or _is_over(self._kept[1], clock.now):
            own = Clock(clock.now)
            self._kept = inputs, own, compute(own)
        _, own, result = self._kept
        if own.wake_at:
            clock.reached(own.wake_at)
        return result

    def forget(self) -> None:
        self._kept = None


def _is_over(then: Clock, now: datetime) -> bool:
    return now < then.now or (then.wake_at is not None and now >= then.wake_at)
