"""Puts services together for `tidemark run`, and does the work of the other commands."""
