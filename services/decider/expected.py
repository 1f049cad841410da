"""Pods that do not exist yet, and that are to find room when they come."""

from typing import NamedTuple

from events.reasons import PodsExpected
from events.shapes import Shape


class Expected(NamedTuple):
    reason: PodsExpected
    """Says how many, and for what."""
    shape: Shape
