"""Minimum sizes by the clock, such as "5 from 0 8 * * 1-5 to 0 18 * * 1-5 Europe/Berlin"."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from services.common.clock import Clock
from services.common.times import parse_duration
from services.policies.values import ZONE_NAME, entries_of, parse_zone

MOST_SCHEDULES = 20
EXAMPLE = "5 from 0 8 * * 1-5 to 0 18 * * 1-5 Europe/Berlin"

_CRON = r"\S{1,80}(?: \S{1,80}){4}"
_SCHEDULE = re.compile(
    rf"([0-9]{{1,5}}) from ({_CRON}) (?:to ({_CRON})|for (\S+))(?: ({ZONE_NAME}))?",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Schedule:
    """A minimum size that holds from one cron time to another, or for a length of time."""

    size: int
    opens: str
    closes: str | timedelta
    zone: tzinfo

    def is_open(self, clock: Clock, early: timedelta) -> bool:
        if isinstance(self.closes, timedelta):
            opening = self._opening_after(clock.now - self.closes)
            return clock.reached(opening - early) and not clock.reached(opening + self.closes)
        closing = next(CronSim(self.closes, self._last_opening(clock, early)))
        return not clock.reached(self._moment_of(closing))

    def _opening_after(self, after: datetime) -> datetime:
        moments = (
            each.astimezone(UTC) for each in CronSim(self.opens, after.astimezone(self.zone))
        )
        return next(moment for moment in moments if moment > after)

    def _last_opening(self, clock: Clock, early: timedelta) -> datetime:
        """In wall-clock time, where two times keep their order even if DST skips both."""
        wall = self._wall_at(clock.now + early)
        last = next(CronSim(self.opens, wall, reverse=True))
        for opening in CronSim(self.opens, last):
            if not clock.reached(self._moment_of(opening) - early):
                break
            last = opening
        return last

    def _moment_of(self, wall: datetime) -> datetime:
        """A time that DST skips comes at the end of the gap. A time that DST repeats comes once."""
        while self._wall_at(moment := wall.replace(tzinfo=self.zone).astimezone(UTC)) != wall:
            wall += timedelta(minutes=1)
        return moment

    def _wall_at(self, moment: datetime) -> datetime:
        return moment.astimezone(self.zone).replace(tzinfo=None, fold=0)


def parse_schedules(text: str) -> tuple[Schedule, ...]:
    return tuple(map(_parse_schedule, entries_of(text, MOST_SCHEDULES)))


def _parse_schedule(text: str) -> Schedule:
    if (match := _SCHEDULE.fullmatch(" ".join(text.split()))) is None:
        raise ValueError(f"{text[:60]!r} is not a schedule such as {EXAMPLE!r}")
    size, opens, closes, length, zone = match.groups()
    end = _checked(closes) if closes else parse_duration(length)
    if not end or end == opens:
        raise ValueError(f"{text[:60]!r} ends as it begins; give it a later end")
    return Schedule(int(size), _checked(opens), end, parse_zone(zone))


def _checked(cron: str) -> str:
    try:
        next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)))
    except StopIteration:
        raise ValueError(f"{cron[:60]!r} never comes") from None
    except (CronSimError, ValueError) as error:
        raise ValueError(f"{cron[:60]!r} is no cron expression: {str(error).lower()}") from None
    return cron
