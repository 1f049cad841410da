"""The forms that the values of several keys share."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from services.common.times import parse_duration

SHORTEST_WAIT = timedelta(seconds=1)
HIGHEST_PRICE = 1e9
ZONE_NAME = r"[A-Za-z][\w/+-]{0,60}"


class Share(NamedTuple):
    """A count of machines, or a percentage of a group's size."""

    amount: int
    is_percent: bool = False

    def of(self, size: int, rounding: Callable[[float], int]) -> int:
        return rounding(size * self.amount / 100) if self.is_percent else self.amount


def parse_share(text: str) -> Share:
    # An AWS tag may not hold a percent sign.
    match = re.fullmatch(r"([0-9]{1,5}) *(%|percent)?", text)
    if match is None or (match[2] and int(match[1]) > 100):
        raise ValueError(f"{text[:40]!r} is neither a count such as 2 nor a share such as 25%")
    return Share(int(match[1]), bool(match[2]))


def parse_wait(text: str) -> timedelta:
    if (wait := parse_duration(text)) < SHORTEST_WAIT:
        raise ValueError(f"{text[:40]!r} is under a second; write a wait such as 5m")
    return wait


def parse_saving(text: str) -> int:
    if not (text.endswith(("%", "percent")) and (percent := parse_share(text).amount)):
        raise ValueError(f"{text[:40]!r} is not a share from 1% to 100%")
    return percent


def parse_price(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (price := float(text)) <= HIGHEST_PRICE:
            return price
    raise ValueError(f"{text[:40]!r} is not a price such as 0.19, with a point and no currency")


def parse_zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name and name.upper() != "UTC" else UTC
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as Europe/Berlin") from None


def entries_of(text: str, most: int) -> list[str]:
    """An AWS tag may not hold a semicolon, so a plus between spaces serves as well."""
    parts = [part.strip() for each in text.split(";") for part in each.split(" + ")]
    if len(parts := list(filter(None, parts))) > most:
        raise ValueError(f"there are more than {most} entries")
    return parts
