"""A group's roll policy: the settings file's defaults, then its entries, then the group's tags."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from events.groups import Group
from events.rolls import Policies
from services.durations import parse_duration
from services.roller_coordinator.windows import Window, parse_windows

YOUNGEST = timedelta(minutes=1)


@dataclass(frozen=True)
class Share:
    """A number of machines, or a percentage of the group."""

    amount: int
    is_percent: bool = False

    def of(self, size: int, rounding: Callable[[float], int]) -> int:
        return rounding(size * self.amount / 100) if self.is_percent else self.amount


@dataclass(frozen=True)
class Policy:
    roll: bool = False
    max_node_age: timedelta | None = None
    max_surge: Share = Share(1)
    max_unavailable: Share = Share(0)
    canary_time: timedelta = timedelta(minutes=1)
    ready_timeout: timedelta = timedelta(minutes=15)
    maintenance_windows: tuple[Window, ...] = ()

    def allowances(self, size: int) -> tuple[int, int]:
        """Surge and unavailable, rounded as for a Deployment. They are never both zero."""
        surge = self.max_surge.of(size, math.ceil)
        return surge, max(self.max_unavailable.of(size, math.floor), 0 if surge else 1)


def _parse_switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"{text[:40]!r} is neither true nor false")
    return text.lower() == "true"


def _parse_share(text: str) -> Share:
    # An AWS tag may not hold a percent sign.
    match = re.fullmatch(r"([0-9]{1,5}) *(%|percent)?", text)
    if match is None or (match[2] and int(match[1]) > 100):
        raise ValueError(f"{text[:40]!r} is neither a count such as 2 nor a share such as 25%")
    return Share(int(match[1]), bool(match[2]))


def _parse_age(text: str) -> timedelta | None:
    age = parse_duration(text)
    if timedelta(0) < age < YOUNGEST:
        raise ValueError(f"{text[:40]!r} is under a minute; write 0 for no limit")
    return age or None


KEYS: dict[str, Callable[[str], Any]] = {
    "roll": _parse_switch,
    "max-node-age": _parse_age,
    "max-surge": _parse_share,
    "max-unavailable": _parse_share,
    "canary-time": parse_duration,
    "ready-timeout": parse_duration,
    "maintenance-windows": parse_windows,
}


def policy_of(group: Group, policies: Policies) -> Policy:
    """Raises `ValueError`, naming the tag, if one is malformed."""
    written = dict(policies.defaults)
    for pattern, entry in policies.groups.items():
        if applies_to(pattern, group.name):
            written |= entry
    try:
        return parse_policy(written | group.tags)
    except ValueError as error:
        raise ValueError(f"tidemark.dev/{error}") from None


def applies_to(pattern: str, group: str) -> bool:
    return fnmatchcase(group, pattern) or fnmatchcase(group, f"*/{pattern}")


def parse_policy(written: Mapping[str, str]) -> Policy:
    return _parse_policy(tuple(item for item in written.items() if item[0] in KEYS))


@lru_cache(maxsize=1024)
def _parse_policy(written: tuple[tuple[str, str], ...]) -> Policy:
    values = {}
    for key, text in written:
        try:
            values[key.replace("-", "_")] = KEYS[key](text.strip())
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    return Policy(**values)
