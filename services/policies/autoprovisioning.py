"""Whether new groups may be made from a group's catalogue, and on what terms."""

import re
from dataclasses import dataclass
from datetime import timedelta

from services.common.parsing import parse_switch
from services.common.times import parse_duration
from services.policies.schema import Schema
from services.policies.values import parse_saving

SHORTEST_EMPTY_TIME = timedelta(seconds=1)


@dataclass(frozen=True)
class AutoprovisioningPolicy:
    """A group's settings for the groups that are created from it."""

    autoprovision: bool = False
    autoprovision_max_size: int | None = None
    """The maximum size of each new group. If None, that of the group which it is made from."""
    autoprovision_min_saving: int = 20
    """In percent. At 100, no group is created only to save money."""
    autoprovision_empty_time: timedelta = timedelta(minutes=10)


def _parse_size(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text) or not int(text):
        raise ValueError(f"{text[:40]!r} is not a whole number from 1 to 99999")
    return int(text)


def _parse_empty_time(text: str) -> timedelta:
    if (length := parse_duration(text)) < SHORTEST_EMPTY_TIME:
        raise ValueError(f"{text[:40]!r} would delete a group before it could grow; try 10m")
    return length


AUTOPROVISIONING = Schema(
    AutoprovisioningPolicy,
    {
        "autoprovision": parse_switch,
        "autoprovision-max-size": _parse_size,
        "autoprovision-min-saving": parse_saving,
        "autoprovision-empty-time": _parse_empty_time,
    },
)
