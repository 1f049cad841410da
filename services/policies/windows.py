"""Maintenance windows, such as "Mon-Fri 22:00-06:00 Europe/Berlin"."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from services.common.clock import Clock
from services.policies.values import ZONE_NAME, entries_of, parse_zone

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MOST_WINDOWS = 20

_DAY = f"(?:{'|'.join(DAYS)})"
_SPAN = rf"{_DAY}(?:-{_DAY})?"
_TIME = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"
# An AWS tag may hold no comma, so a space serves as well.
_WINDOW = re.compile(
    rf"(?:({_SPAN}(?:[, ]+{_SPAN})*) +)?{_TIME} *- *{_TIME}(?: +({ZONE_NAME}))?",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Window:
    """A weekly span of time in which a group may be rolled."""

    days: frozenset[int]
    """The weekdays on which the window opens, with Monday as 0."""
    opens: timedelta
    closes: timedelta
    """In wall-clock time, from midnight of the day on which the window opened."""
    zone: tzinfo

    def is_open(self, clock: Clock) -> bool:
        today = clock.now.astimezone(self.zone).date()
        days = (today + timedelta(days=ahead) for ahead in range(-1, 8))
        for day in (day for day in days if day.weekday() in self.days):
            if not clock.reached(self._at(day, self.opens)):
                return False
            if not clock.reached(self._at(day, self.closes)):
                return True
        return False

    def _at(self, day: date, offset: timedelta) -> datetime:
        return (datetime.combine(day, time(), self.zone) + offset).astimezone(UTC)


def parse_windows(text: str) -> tuple[Window, ...]:
    return tuple(map(_parse_window, entries_of(text, MOST_WINDOWS)))


def _parse_window(text: str) -> Window:
    if len(text) > 200 or (match := _WINDOW.fullmatch(text)) is None:
        raise ValueError(
            f"{text[:60]!r} is not a window such as 'Mon-Fri 22:00-06:00 Europe/Berlin'"
        )
    opens, closes = (timedelta(hours=int(match[n]), minutes=int(match[n + 1])) for n in (2, 4))
    if closes <= opens:
        closes += timedelta(days=1)
    return Window(_parse_days(match[1] or "mon-sun"), opens, closes, parse_zone(match[6]))


def _parse_days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for span in re.split("[, ]+", text.lower()):
        first, last = DAYS.index(span[:3]), DAYS.index(span[-3:])
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)
