"""Pods that do not exist yet, and that are to find room when they come."""

from typing import NamedTuple

from events.reasons import PodsExpected
from events.shapes import Shape


class Expected(NamedTuple):
    reason: PodsExpected
    """Says how many, and for what."""
    shape: Shape
    name: str
    """Of the shape, as logged: a redacted log hides names, and would hash differently."""
    volume_claims: tuple[str, ...] = ()
