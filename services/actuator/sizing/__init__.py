"""Keeping each group's count at its intent."""
