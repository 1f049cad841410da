"""Moves replace nodes with cheaper ones, or with a preferred group's. Start at `starts.py`."""
