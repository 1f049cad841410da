"""Tidemark's language: typed events, their codec, and the state that they fold into. No I/O.

These names are public. `KINDS` maps each kind in the log to its class.
"""

from events.base import kind_of
from events.entries import KINDS, Basis, Entry, Event, UnreadableEvent, decode_entry, encode
from events.ledger import Intent
from events.settings import Settings
from events.state import State

__all__ = [
    "KINDS",
    "Basis",
    "Entry",
    "Event",
    "Intent",
    "Settings",
    "State",
    "UnreadableEvent",
    "decode_entry",
    "encode",
    "kind_of",
]
