"""What Cluster Autoscaler's status has no place for. It goes under a key of its own."""

from collections.abc import Iterable
from typing import Any

from events.concerns import ConcernKind
from events.evacuations import EvacuationRecord
from events.intents import Claim
from events.ledger import Intent
from events.orders import Pause
from events.state import State
from events.wording import UNNAMED_WRITER, counted
from services.actuator.reports.status_format import Json
from services.common.clock import Clock
from services.common.times import utc
from services.explanations.concerns import concerns
from services.explanations.evacuations import describe_order
from services.explanations.rolls import explain_roll, explain_roll_cause

MOST_LINES = 20
MOST_GROUPS = 100
LONGEST_LINE = 500


def summary_of(state: State, clock: Clock) -> Json:
    """A part with nothing to say is left out, so that what is unusual stands out."""
    found = concerns(state, clock)
    groups = {
        name: notes
        for name, intent in state.intents.items()
        if name in state.groups and (notes := _group(state, name, intent, clock))
    }
    return {"paused": bool(state.orders.operators_pauses_on())} | _present(
        pauses=_lines(map(_pause, state.orders.operators_pauses_on())),
        orders=_lines(map(_order, state.evacuations.standing.values())),
        needsAttention=_lines(
            f"{each.summary} {each.fix}" for each in found if each.kind is not ConcernKind.SET_ASIDE
        ),
        setAside=_lines(each.summary for each in found if each.kind is ConcernKind.SET_ASIDE),
        groups=dict(list(groups.items())[:MOST_GROUPS]),
        moreGroups=max(0, len(groups) - MOST_GROUPS),
    )


def _group(state: State, name: str, intent: Intent, clock: Clock) -> Json:
    of_cluster = len(state.orders.operators_pauses_on())
    pauses = state.orders.operators_pauses_on(state.groups[name])
    holds = (f"{hold.name}: {hold.detail}".rstrip(": ") for hold in intent.holds.values())
    minimum, roll = state.orders.minimums.get(name), intent.roll
    return _present(
        pauses=_lines(map(_pause, pauses[of_cluster:])),
        # A pause shows as a hold too, which would only repeat it.
        holds=_lines(
            each for each in holds if not (pauses and each.startswith(("paused", "hands-off")))
        ),
        claims=_lines(map(_claim, intent.claims.values())),
        minimum=minimum
        and minimum.at_least
        and not clock.reached(minimum.until)
        and _line(
            f"{minimum.at_least} until {utc(minimum.until)}, by {minimum.who}: {minimum.why}"
        ),
        roll=roll
        and _line(
            f"{roll.phase.value}. It started at {utc(roll.started_at)}, because "
            f"{explain_roll_cause(roll.start.cause)}. {explain_roll(roll)}"
        ),
        removing=_lines(
            each.request.node or each.request.machine for each in intent.removals.values()
        ),
    )


def _pause(pause: Pause) -> str:
    how = "hands-off" if pause.hands_off else "paused"
    since = f" since {utc(pause.since)}" if pause.since else ""
    return f"{how}{since}, by {pause.who}: {pause.why}"


def _order(record: EvacuationRecord) -> str:
    left = "" if record.left is None else f" {record.gone} gone, {record.left} left."
    return f"{record.order.id}: {describe_order(record.order)}.{left}"


def _claim(claim: Claim) -> str:
    until = f" until {utc(claim.until)}" if claim.until else ""
    owner = claim.owner or UNNAMED_WRITER
    return f"{counted(claim.size, 'machine')}{until}, by {owner}: {claim.reason}"


def _lines(texts: Iterable[str]) -> list[str]:
    every = list(texts)
    more = [f"and {len(every) - MOST_LINES} more"] if len(every) > MOST_LINES else []
    return [*map(_line, every[:MOST_LINES]), *more]


def _line(text: str) -> str:
    return text[:LONGEST_LINE].rstrip(": ")


def _present(**parts: Any) -> Json:
    return {name: part for name, part in parts.items() if part}
