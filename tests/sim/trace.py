"""What happened in a run, in order: faults, appended events, and writes to the world."""

import hashlib

from events.base import kind_of
from events.entries import Entry, encode
from events.observations import ViewConfirmed

WIDEST = 400


class Trace:
    def __init__(self, loop):
        self._loop = loop
        self._records = []

    def __call__(self, *parts):
        self._records.append((self._loop.now, parts))

    def lines(self, last=None):
        told = [(at, parts) for at, parts in self._records if not _is_routine(parts[-1])]
        return [
            f"{at:9.3f}  {' '.join(map(_word, parts))}"[:WIDEST]
            for at, parts in told[-last if last else 0 :]
        ]

    def digest(self):
        """Equal for two runs only if they did the same things at the same moments."""
        whole = [(at, [_word(part) for part in parts]) for at, parts in self._records]
        return hashlib.blake2b(encode(whole), digest_size=8).hexdigest()


def _is_routine(part):
    return isinstance(part, Entry) and isinstance(part.event, ViewConfirmed)


def _word(part):
    if not isinstance(part, Entry):
        return str(part)
    fields = encode(part.event).decode().partition(",")[2].removesuffix("}").replace('"', "")
    return f"#{part.position} {kind_of(part.event)} {fields}"
