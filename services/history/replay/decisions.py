"""One role's logged decisions, in order.

A decision is logged some way after the position that it saw, and a state cannot be folded
backwards. So these are read ahead of the fold, by a reader of their own.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import sqlalchemy as sa

from events.entries import Basis, Entry
from store import rows
from store.log import Log
from store.past import PAGE


@dataclass
class Logged:
    basis: Basis
    entries: list[Entry]


async def logged_decisions(log: Log, role: str, first: int) -> AsyncIterator[Logged]:
    """Those that saw position `first`, or a later one."""
    current, after = None, first
    while page := await _page(log, role, after):
        for entry in page:
            assert entry.basis is not None
            if current and current.basis == entry.basis:
                current.entries.append(entry)
            elif entry.basis.position >= first:
                if current:
                    yield current
                current = Logged(entry.basis, [entry])
        after = page[-1].position
    if current:
        yield current


async def _page(log: Log, role: str, after: int) -> list[Entry]:
    def read(connection: sa.Connection) -> list[Entry]:
        return rows.read_decided(connection, log.cluster, role, after, PAGE)

    return await log.database.read(read)
