"""Starts from the real counts when the Lease comes from a Cluster Autoscaler.

While the actuator waited, the decider went on requesting machines and removals, and backed groups
off when none came. Cluster Autoscaler has met that demand since, so it must not be met again.
"""

from collections.abc import Iterator
from contextlib import suppress

from events.entries import Event
from events.intents import ClaimKind, FloorLowered, GroupAdopted, GroupReleased
from events.ledger import Intent, Stage
from events.reasons import TimedOut
from events.state import State
from services.runtime.leading import LeaderSession
from store.errors import Conflict


async def start_afresh(session: LeaderSession) -> None:
    while True:
        with suppress(Conflict):
            return await session.append(*fresh_start(session.state))
        await session.confirm()


async def withdraw_growth(session: LeaderSession, groups: set[str]) -> None:
    """Withdraw unsent growth of groups that pass to or from another autoscaler."""
    while events := list(_withdrawals(session.state, groups)):
        with suppress(Conflict):
            await session.append(*events)
        await session.confirm()


def _withdrawals(state: State, groups: set[str]) -> Iterator[Event]:
    for name, intent in state.intents.items():
        foreign = sum(c.size for c in intent.claims.values() if c.kind is ClaimKind.FOREIGN)
        floor = max(0, intent.count - foreign)
        if name in groups and intent.floor > floor and not intent.unsettled:
            yield FloorLowered(name, intent.floor, floor, TimedOut())


def fresh_start(state: State) -> list[Event]:
    events: list[Event] = []
    for name, intent in state.intents.items():
        if name in state.groups and _has_only_requests(intent):
            events += [GroupReleased(name), GroupAdopted(name, state.groups[name].count)]
        elif intent.floor > intent.count and not intent.unsettled:
            events.append(FloorLowered(name, intent.floor, intent.count, TimedOut()))
    return events


def _has_only_requests(intent: Intent) -> bool:
    """Whether the intent can be dropped: it has no claim, hold, roll or work that has begun."""
    is_begun = any(removal.stage > Stage.REQUESTED for removal in intent.removals.values())
    kept = (intent.claims, intent.holds, intent.roll, intent.aborted_roll, intent.unsettled)
    return not (is_begun or any(kept))
