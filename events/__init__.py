"""Tidemark's language: typed events, their codec, and the state that they fold into. No I/O."""

from events.base import kind_of
from events.entries import KINDS, Entry, encode
from events.settings import Settings
from events.state import State

__all__ = ["KINDS", "Entry", "Settings", "State", "encode", "kind_of"]
