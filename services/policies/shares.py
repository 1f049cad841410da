"""A number, or a percentage of something."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Share(NamedTuple):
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
