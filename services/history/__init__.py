"""Answers from the log alone: why something is so, and what would have been decided."""
