"""Runs the recorded demand against simulated machines, under other settings."""

from services.forecast.whatif.comparison import Comparison, what_if
from services.forecast.whatif.variant import Variant, parse_settings

__all__ = ["Comparison", "Variant", "parse_settings", "what_if"]
