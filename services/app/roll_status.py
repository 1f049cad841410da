"""The figures of `tidemark roll status`: how far each roll is, and what it waits for."""

from datetime import datetime

import msgspec

from events.ledger import Stage
from events.rolls import Delay, Delayed, Roll, RollPhase
from events.state import State
from services.common.clock import Clock
from services.explanations import explain_failure, explain_unremovable
from services.policies.replacement import ROLLS
from services.roller_coordinator.progress import progress_of
from services.roller_coordinator.requests import find_group
from services.roller_coordinator.rolling import objection_to_rolling

_DELAYS = {
    Delay.HELD: "It waits: {}.",
    Delay.OUTSIDE_WINDOW: "It waits for a maintenance window.",
    Delay.AT_MAXIMUM: "It cannot surge, and the pods of {} fit nowhere else. Raise the maximum.",
    Delay.BOOTING: "It waits for {}, which is outdated already, to join or to fail.",
    Delay.ANNOTATED: "Node {} is annotated scale-down-disabled or do-not-disrupt.",
    Delay.BAD_POLICY: "It waits until this is mended: {}.",
    Delay.NOT_SERVING: "It waits for {}, which is cordoned or unready. Mend it, or remove it.",
    Delay.UNMATCHED: "A busy or just deleted node may be {}. Give each its providerID.",
}


class RollStatus(msgspec.Struct):
    """One group's roll, or why the group is not being rolled."""

    group: str
    phase: str | None
    cause: str | None
    started_at: datetime | None
    old: int
    new: int
    surge: int
    detail: str


def roll_statuses(state: State, only: str | None, now: datetime) -> list[RollStatus]:
    known = state.intents.keys() & state.groups.keys()
    names = [find_group(state, only)] if only else sorted(known)
    statuses = [_status(state, name, now) for name in names]
    return [each for each in statuses if only or each.cause or each.detail]


def _status(state: State, name: str, now: datetime) -> RollStatus:
    intent, progress = state.intents[name], progress_of(state, name)
    roll = intent.roll
    leaving = sum(each.stage < Stage.DELETED for each in intent.removals.values())
    return RollStatus(
        group=name,
        phase=roll.phase if roll else None,
        cause=roll.start.cause if roll else None,
        started_at=roll.started_at if roll else None,
        old=len(progress.old) + (leaving if roll else 0),
        new=len(progress.new),
        surge=progress.surge,
        detail=_progress(roll) if roll else _why_none(state, name, bool(progress.old), now),
    )


def _progress(roll: Roll) -> str:
    if roll.phase is RollPhase.HALTED and roll.failure:
        cause = explain_failure(roll.failure)
        return f"New nodes failed: {cause}. Mend the template, or resume the roll."
    if isinstance(roll.hindrance, Delayed) and (reason := roll.hindrance.reason):
        return f"{roll.hindrance.detail} stays, because {explain_unremovable(reason).cause}."
    if isinstance(roll.hindrance, Delayed):
        return _DELAYS[roll.hindrance.why].format(roll.hindrance.detail)
    if roll.hindrance:
        return f"A node cannot be drained: {explain_unremovable(roll.hindrance).cause}."
    return "" if roll.proven or roll.phase is RollPhase.PAUSED else "It is trying a canary."


def _why_none(state: State, name: str, has_outdated: bool, now: datetime) -> str:
    try:
        policy = ROLLS.of(state.groups[name], state.policies)
    except ValueError as error:
        return f"It is not rolled until this is mended: {error}."
    if not has_outdated:
        return ""
    if objection := objection_to_rolling(state, name, Clock(now)):
        return f"Tidemark stands aside: {objection}."
    if not policy.roll:
        return "It has outdated machines, and has not opted in with tidemark.dev/roll=true."
    return "Its roll was aborted." if state.aborted_roll(name) else ""
