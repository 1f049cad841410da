"""Ending other people's claims. Their machines move into the floor, and may then go as any."""

from collections.abc import Iterator
from datetime import timedelta

from events.intents import ClaimEnded, ClaimKind
from events.state import State
from services.cluster.rollers import RUNAWAY, foreign_rolls
from services.common.clock import Clock

RUNAWAY_SILENCE = timedelta(minutes=30)
RUNAWAY_SILENCE_AT_MAXIMUM = timedelta(hours=6)


def expire_claims(state: State, group: str, clock: Clock) -> Iterator[ClaimEnded]:
    for claim in state.intents[group].claims.values():
        if claim.until is None or not clock.reached(claim.until):
            continue
        if claim.kind is ClaimKind.TOOL or not _is_still_rolled(state, group, clock):
            yield ClaimEnded(group, claim.id)


def _is_still_rolled(state: State, group: str, clock: Clock) -> bool:
    rollers = {roll.by for roll in foreign_rolls(state, group)}
    if rollers != {RUNAWAY}:
        return bool(rollers)
    # A runaway falls silent only at the maximum, and would begin again as soon as there is room.
    intent = state.intents[group]
    is_at_maximum = intent.count >= state.groups[group].max_size
    silence = RUNAWAY_SILENCE_AT_MAXIMUM if is_at_maximum else RUNAWAY_SILENCE
    return clock.within(silence, intent.raised_by_one_at[-1])
