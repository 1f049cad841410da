"""Writes checkpoints, and prunes the events that old ones cover."""

from contextlib import suppress
from datetime import timedelta
from typing import NoReturn

from events.entries import Entry
from events.observations import Changes
from services.runtime.alarm import Alarm
from services.runtime.leading import Term
from store.errors import DatabaseDown

FEWEST_CHANGES = 2000
ENTRY_WEIGHT = 5
"""Reading an entry costs about as much as folding this many changes."""


async def keep_checkpoints(term: Term, retention: timedelta) -> NoReturn:
    """One when the tail would take longer to fold than the state to load, so cost stays linear."""
    log, state, due = term.follower.log, term.state, Alarm()
    weight = (state.position - await log.checkpoint_position()) * ENTRY_WEIGHT

    def weigh(entry: Entry | None) -> None:
        nonlocal weight
        weight += ENTRY_WEIGHT
        if entry and isinstance(entry.event, Changes):
            weight += len(entry.event.seen) + len(entry.event.gone)
        if weight >= FEWEST_CHANGES + len(state.pods) and state.view.synced:
            weight = 0
            due.ring()

    with term.follower.listening(weigh):
        while True:
            await due.wait()
            # A state that passed over a newer version's events must not become that version's.
            if not term.follower.has_skipped:
                with suppress(DatabaseDown):
                    await log.save_checkpoint(state)
                    await log.prune(term.now() - retention)
