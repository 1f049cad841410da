"""Times and durations. Durations are written as in Go, like Cluster Autoscaler's."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction

LONGEST = timedelta(days=36_500)

_MICROSECONDS = {
    "ns": Fraction(1, 1000),
    "us": Fraction(1),
    "\N{MICRO SIGN}s": Fraction(1),
    "ms": Fraction(10**3),
    "s": Fraction(10**6),
    "m": Fraction(60 * 10**6),
    "h": Fraction(3600 * 10**6),
    "d": Fraction(86400 * 10**6),
}
_PART = re.compile(
    rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_MICROSECONDS)})"
)
_WHOLE = re.compile(rf"(?:{_PART.pattern}){{1,8}}|0")


@dataclass(frozen=True)
class When:
    """A point in the log, given either as a time or as a position."""

    at: datetime | None = None
    position: int | None = None


def parse_duration(text: str) -> timedelta:
    if not _WHOLE.fullmatch(text.strip()):
        raise ValueError(f"{text[:40]!r} is not a duration such as 30s, 10m or 1h30m")
    total = sum(Fraction(number) * _MICROSECONDS[unit] for number, unit in _PART.findall(text))
    if total > LONGEST // timedelta(microseconds=1):
        raise ValueError(f"{text[:40]!r} is longer than 100 years")
    return timedelta(microseconds=int(total))


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(round(duration.total_seconds(), 3), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (seconds, "s"))
    return "".join(f"{round(amount, 3):g}{unit}" for amount, unit in parts if amount) or "0s"


def moment(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def utc(at: datetime) -> str:
    """For a reader whose time zone is not known."""
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
