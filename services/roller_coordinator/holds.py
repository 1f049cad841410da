"""Holds a group while it is paused or someone else rolls it, and ends others' expired claims."""

from collections.abc import Iterator
from datetime import timedelta

from events.groups import VetoKind
from events.intents import ClaimEnded, ClaimKind, Hold, HoldLifted, HoldPlaced
from events.orders import HANDS_OFF, PAUSED
from events.state import State
from services.cluster.rollers import RUNAWAY, foreign_rolls
from services.common.clock import Clock

ROLLOUT, RUNAWAY_ROLLER = "rollout", "runaway-roller"


def review_holds(state: State, group: str, *, is_fresh: bool) -> Iterator[HoldPlaced | HoldLifted]:
    """Any sign of a pause or a foreign roll places a hold. Only a fresh view lifts one."""
    existing, due = state.intents[group].holds, _due(state, group)
    for name, hold in due.items():
        # A pause's hold also says who and why, which may change while it stands.
        if name not in existing or (name in (PAUSED, HANDS_OFF) and existing[name] != hold):
            yield HoldPlaced(group, hold)
    for name in (ROLLOUT, RUNAWAY_ROLLER, PAUSED, HANDS_OFF):
        # Hands-off keeps the group from growing, which must not wait for a fresh view.
        may_lift = is_fresh or name == HANDS_OFF
        if may_lift and name in existing and name not in due:
            yield HoldLifted(group, name)


def _due(state: State, group: str) -> dict[str, Hold]:
    due: dict[str, Hold] = {}
    for roll in foreign_rolls(state, group):
        name = RUNAWAY_ROLLER if roll.by == RUNAWAY else ROLLOUT
        due.setdefault(name, Hold(name, f"{roll.by}: {roll.detail}" if roll.by else roll.detail))
    for veto in state.groups[group].vetoes:
        if veto.kind is VetoKind.PAUSED:
            due[PAUSED] = Hold(PAUSED, veto.detail)
    if pause := state.orders.pause_on(state.groups[group]):
        name = HANDS_OFF if pause.hands_off else PAUSED
        due[name] = Hold(name, f"paused by {pause.who}" + (f": {pause.why}" if pause.why else ""))
    return due


RUNAWAY_SILENCE = timedelta(minutes=30)
RUNAWAY_SILENCE_AT_MAXIMUM = timedelta(hours=6)


def expire_claims(state: State, group: str, clock: Clock) -> Iterator[ClaimEnded]:
    """The machines of a claim that ends join the floor, where scale-down may remove them."""
    for claim in state.intents[group].claims.values():
        if claim.until is None or not clock.reached(claim.until):
            continue
        if claim.kind is ClaimKind.TOOL or not _is_still_rolled(state, group, clock):
            yield ClaimEnded(group, claim.id)


def _is_still_rolled(state: State, group: str, clock: Clock) -> bool:
    rollers = {roll.by for roll in foreign_rolls(state, group)}
    if rollers != {RUNAWAY}:
        return bool(rollers)
    # A runaway roller falls silent only at the maximum, and would resume as soon as there is room.
    intent = state.intents[group]
    is_at_maximum = intent.count >= state.groups[group].max_size
    silence = RUNAWAY_SILENCE_AT_MAXIMUM if is_at_maximum else RUNAWAY_SILENCE
    return clock.within(silence, intent.raised_by_one_at[-1])
