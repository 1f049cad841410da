"""What a move is for and how it ended, in words."""

from collections.abc import Sequence

from events.moves import Move, MoveEnded, MoveFailure, MovePlan
from events.wording import counted, listed
from services.explanations.nodes import explain_unremovable

_SETBACKS = {
    MoveFailure.NO_CAPACITY: "{} could give no machine",
    MoveFailure.TIMED_OUT: "it waited too long for {}",
    MoveFailure.NOT_ALLOWED: "a hold, a window, an annotation or a change of state kept {}",
    MoveFailure.NODE_KEPT: "{} had to stay",
    MoveFailure.REMOVAL_ABORTED: "the removal of {} was given up",
}


def explain_plan(plan: MovePlan) -> str:
    """A clause that can follow "to"."""
    old = ", ".join(plan.nodes)
    new = _bought(plan)
    deed = f"replace {old} by {new}" if new else f"drain {old} onto other nodes"
    estimated = "an estimated " if plan.price_is_estimated else ""
    gain = (
        "is preferred"
        if plan.preferred
        else f"saves {estimated}{plan.hourly_saving:.3g} of {plan.hourly_cost:.3g} an hour"
    )
    return f"{deed}, which {gain} and evicts {counted(plan.evictions, 'pod')}"


def explain_outcome(move: Move, gone: Sequence[str]) -> str:
    """How a move ended. `gone` are those of its old nodes that are no longer there."""
    assert move.end
    if move.end.setback:
        by_then = f", when {listed(gone)} had gone" if gone else ""
        return f"was given up{by_then}, because {explain_setback(move.end)}"
    new = _bought(move.plan)
    return f"succeeded: {listed(list(move.plan.nodes))} went{new and f', and {new} joined'}"


def explain_setback(end: MoveEnded) -> str:
    """A clause that can follow "because"."""
    assert end.setback
    cause = _SETBACKS[end.setback].format(end.subject)
    return f"{cause}: {explain_unremovable(end.keeper).cause}" if end.keeper else cause


def _bought(plan: MovePlan) -> str:
    return " and ".join(f"{count} of {group}" for group, count in plan.buys.items())
