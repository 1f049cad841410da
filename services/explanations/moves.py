"""Moves in words."""

from events.moves import MoveEnded, MovePlan, Setback
from events.wording import counted
from services.explanations.nodes import explain_unremovable

_SETBACKS = {
    Setback.NO_CAPACITY: "{} could give no machine",
    Setback.TIMED_OUT: "it waited too long for {}",
    Setback.NOT_ALLOWED: "a hold, a window, an annotation or a change of state kept {}",
    Setback.NODE_KEPT: "{} had to stay",
    Setback.REMOVAL_ABORTED: "the removal of {} was given up",
}


def explain_plan(plan: MovePlan) -> str:
    """A clause that can follow "to"."""
    old = ", ".join(plan.nodes)
    new = " and ".join(f"{count} of {group}" for group, count in plan.buys.items())
    deed = f"replace {old} by {new}" if new else f"drain {old} onto other nodes"
    gain = (
        "is preferred"
        if plan.preferred
        else f"saves {plan.hourly_saving:.3g} of {plan.hourly_cost:.3g} an hour"
    )
    return f"{deed}, which {gain} and evicts {counted(plan.evictions, 'pod')}"


def explain_setback(end: MoveEnded) -> str:
    """A clause that can follow "because"."""
    assert end.setback
    cause = _SETBACKS[end.setback].format(end.subject)
    return f"{cause}: {explain_unremovable(end.keeper).cause}" if end.keeper else cause
