"""Kubernetes quantities as integers, rounded up as the scheduler rounds them."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

Quantity = str | int | float

LARGEST = 2**62

_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30}))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,2}))?",
    re.ASCII,
)
_SUFFIXES = {
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}


@lru_cache(maxsize=4096)
def parse_quantity(quantity: Quantity, scale: int = 1) -> int:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity such as 4, 500m or 16Gi")
    number, suffix, exponent = match.groups()
    unit = _SUFFIXES[suffix] if suffix else Fraction(10) ** int(exponent or 0)
    if number.isdigit():  # Most are, and fractions are ten times as slow.
        return min(-(-int(number) * unit.numerator * scale // unit.denominator), LARGEST)
    return max(-LARGEST, min(math.ceil(Fraction(number) * unit * scale), LARGEST))


def parse_resources(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    """CPU in thousandths of a core, and all else in whole units."""
    return {
        name: parse_quantity(quantity, 1000 if name == "cpu" else 1)
        for name, quantity in quantities.items()
    }
