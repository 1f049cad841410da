"""Runs the recorded demand against simulated machines, under other settings."""

from services.history.whatif.comparison import Comparison, what_if
from services.history.whatif.variant import Variant, parse_settings

__all__ = ["Comparison", "Variant", "parse_settings", "what_if"]
