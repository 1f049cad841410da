"""Starts from the real counts when the Lease comes from a Cluster Autoscaler.

While the actuator waited, the decider went on asking for machines and removals, and backed groups
off when none came. The other has met that demand since: carried out now, it would be met twice.
"""

from contextlib import suppress

from events.entries import Event
from events.intents import FloorLowered, GroupAdopted, GroupReleased
from events.ledger import Intent, Stage
from events.reasons import TimedOut
from events.state import State
from services.runtime.leading import Term
from store.errors import Conflict


async def start_afresh(term: Term) -> None:
    while True:
        with suppress(Conflict):
            return await term.append(*fresh_start(term.state))
        await term.confirm()


def fresh_start(state: State) -> list[Event]:
    events: list[Event] = []
    for name, intent in state.intents.items():
        if name in state.groups and _has_only_wishes(intent):
            events += [GroupReleased(name), GroupAdopted(name, state.groups[name].count)]
        elif intent.floor > intent.count and not intent.unsettled:
            events.append(FloorLowered(name, intent.floor, intent.count, TimedOut()))
    return events


def _has_only_wishes(intent: Intent) -> bool:
    """Claims, holds, rolls and whatever has been begun must not be forgotten."""
    is_begun = any(removal.stage > Stage.REQUESTED for removal in intent.removals.values())
    kept = (intent.claims, intent.holds, intent.roll, intent.aborted_roll, intent.unsettled)
    return not (is_begun or any(kept))
