"""Minimum sizes by the clock, such as "5 from 0 8 * * 1-5 to 0 18 * * 1-5 Europe/Berlin"."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from services.durations import parse_duration
from services.policies.values import ZONE_NAME, entries_of, parse_zone
from services.scheduling import Clock

MOST_SCHEDULES = 20
NEVER = datetime(9000, 1, 1, tzinfo=UTC)
EXAMPLE = "5 from 0 8 * * 1-5 to 0 18 * * 1-5 Europe/Berlin"

_CRON = r"\S{1,80}(?: \S{1,80}){4}"
_SCHEDULE = re.compile(
    rf"([0-9]{{1,5}}) from ({_CRON}) (?:to ({_CRON})|for (\S+))(?: ({ZONE_NAME}))?",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Schedule:
    size: int
    opens: str
    closes: str | timedelta
    zone: tzinfo

    def is_open(self, clock: Clock, early: timedelta) -> bool:
        if isinstance(self.closes, timedelta):
            opening = _next(self.opens, clock.now - self.closes, self.zone)
            return clock.reached(opening - early) and not clock.reached(opening + self.closes)
        opening, closing = (_next(each, clock.now, self.zone) for each in (self.opens, self.closes))
        if closing < opening and not clock.reached(closing):
            return True
        return clock.reached(opening - early) and not clock.reached(opening)


def _next(cron: str, after: datetime, zone: tzinfo) -> datetime:
    """A time that the clocks skip comes as they land. One that they repeat comes the first time."""
    moments = (each.astimezone(UTC) for each in CronSim(cron, after.astimezone(zone)))
    return next((moment for moment in moments if moment > after), NEVER)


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
        CronSim(cron, NEVER)
    except (CronSimError, ValueError) as error:
        raise ValueError(f"{cron[:60]!r} is no cron expression: {str(error).lower()}") from None
    return cron
