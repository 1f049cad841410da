"""Ending other people's claims. Their machines move into the floor, and may then go as any."""

from collections.abc import Iterator

from events.intents import ClaimEnded, ClaimKind
from events.state import State
from services.scheduling import Clock
from services.scheduling.rollers import is_rolled_by_others


def expire_claims(state: State, group: str, clock: Clock) -> Iterator[ClaimEnded]:
    for claim in state.intents[group].claims.values():
        if claim.until is None or not clock.reached(claim.until):
            continue
        if claim.kind is ClaimKind.TOOL or not is_rolled_by_others(state, group):
            yield ClaimEnded(group, claim.id)
