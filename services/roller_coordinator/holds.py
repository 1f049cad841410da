"""Holding a group's removals while it is paused or someone else rolls it."""

from collections.abc import Iterator

from events.groups import VetoKind
from events.intents import Hold, HoldLifted, HoldPlaced
from events.orders import HANDS_OFF, PAUSED
from events.state import State
from services.cluster.rollers import RUNAWAY, foreign_rolls

ROLLOUT, RUNAWAY_ROLLER = "rollout", "runaway-roller"


def review_holds(state: State, group: str, *, is_fresh: bool) -> Iterator[HoldPlaced | HoldLifted]:
    """Any sign places a hold. Lifting one takes a view that is known to be current."""
    standing, due = state.intents[group].holds, _due(state, group)
    for name, hold in due.items():
        # A pause's hold also says who and why, which may change while it stands.
        if name not in standing or (name in (PAUSED, HANDS_OFF) and standing[name] != hold):
            yield HoldPlaced(group, hold)
    for name in (ROLLOUT, RUNAWAY_ROLLER, PAUSED, HANDS_OFF):
        # Hands-off keeps the group from growing, which must not wait for a fresh view.
        may_lift = is_fresh or name == HANDS_OFF
        if may_lift and name in standing and name not in due:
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
