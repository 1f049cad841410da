"""Errors, back-off, times and tasks: what every layer needs."""
