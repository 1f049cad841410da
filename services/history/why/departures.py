"""A node that an order, an interruption notice or a roll wants gone, and what keeps it.

The reason that scale-down logs for such a node is beside the point: another method is to take it.
"""

from typing import NamedTuple

from events.reasons import (
    LocalVolume,
    Need,
    Needed,
    NoRoom,
    Obstacle,
    Outdated,
    PodBlocks,
    Protected,
    RemovalReason,
    UnremovableReason,
)
from events.rolls import Delay, Delayed, Roll, RollCause, RollPhase, RollStarted
from services.cluster.rollers import is_due_for_roll
from services.common.times import moment
from services.disruption.drains import shut_budgets
from services.disruption.objections import (
    Moment,
    group_objection,
    lasting_pods_of,
    machine_objection,
    pod_objection,
    pods_of,
)
from services.disruption.rules import Method
from services.explanations.advice import Action, Advice, Diagnosis, Fix
from services.explanations.evacuations import (
    describe_order,
    diagnose_kept,
    how_to_cancel,
    what_keeps,
)
from services.explanations.nodes import diagnose_reason
from services.explanations.rolls import explain_roll, explain_roll_cause, fix_for_hindrance
from services.history.why.drains import BACKED_OFF, last_failure, say_abort, say_last_failure
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import author


class Departure(NamedTuple):
    """How and why a node is to go. `cause` can follow "because"."""

    method: Method
    cause: str


def departure_of(inquiry: Inquiry, node: str) -> Departure | None:
    cluster, machine = inquiry.cluster, inquiry.machine_of.get(node)
    if machine is None:
        return None
    if order := cluster.evacuating.get(node):
        return Departure(Method.ORDER, describe_order(order))
    if notice := cluster.interrupted.get(node):
        return Departure(Method.REPAIR, f"it has an interruption notice ({notice})")
    if _roll_of(inquiry, machine.group) and is_due_for_roll(inquiry.state, machine):
        return Departure(Method.ROLL, "a roll is replacing its group's machines")
    return None


def obstacle_to(inquiry: Inquiry, node: str, method: Method) -> UnremovableReason | None:
    """A back-off comes last, since it ends by itself and what caused it may not."""
    cluster, machine = inquiry.cluster, inquiry.machine_of[node]
    if method is Method.ORDER:
        first = what_keeps(cluster, node)
        # While machines are coming, the log keeps an obstacle that may have been mended since.
        is_annotated = first == Needed(Need.ANNOTATED)
        if is_annotated or isinstance(first, PodBlocks | LocalVolume | Protected):
            first = machine_objection(cluster, machine, method)
    else:
        group = inquiry.state.groups[machine.group]
        held = group_objection(cluster, group, method)
        first = held.reason if held else machine_objection(cluster, machine, method, Moment.START)
    if first not in (None, BACKED_OFF):
        return first
    pods = lasting_pods_of(cluster, node)
    moving = [pod for pod, pod_class in pods if pod_class.reschedulable]
    unplaceable = inquiry.state.verdicts.unplaceable
    return (
        pod_objection(cluster, pods, method)
        or next(shut_budgets(cluster, moving, method), None)
        or next((NoRoom(pod.name) for pod in moving if pod.subject in unplaceable), first)
    )


def lasting_obstacle(inquiry: Inquiry, node: str) -> Obstacle | None:
    """What an operator would have to mend, for a node that is to go or whose removal failed."""
    if departure := departure_of(inquiry, node):
        found = obstacle_to(inquiry, node, departure.method)
        return found if isinstance(found, Obstacle) else None
    if inquiry.state.verdicts.kept.get(node) != BACKED_OFF:
        return None
    moving = [pod for pod, pod_class in pods_of(inquiry.cluster, node) if pod_class.reschedulable]
    return next(shut_budgets(inquiry.cluster, moving, Method.SCALE_DOWN), None)


async def say_departure(
    inquiry: Inquiry, subject: str, node: str, departure: Departure, answer: Answer
) -> None:
    state, machine = inquiry.state, inquiry.machine_of[node]
    order = inquiry.cluster.evacuating.get(node)
    roll = _roll_of(inquiry, machine.group) if departure.method is Method.ROLL else None
    answer.status = "ordered" if order else "kept"
    answer.say(f"{subject} is to go, because {departure.cause}.", *filter(None, (order, roll)))
    if roll:
        await say_roll_start(inquiry, Outdated(roll.start.id), answer)
    obstacle = obstacle_to(inquiry, node, departure.method)
    if obstacle == BACKED_OFF:
        answer.say("A removal of it was given up a short while ago.", obstacle)
        await say_abort(inquiry, machine, answer)
    else:
        if obstacle:
            diagnosis = diagnose_kept(state, obstacle, machine.group)
            answer.say(f"It stays for now, because {diagnosis.cause}.", obstacle)
            answer.blame(diagnosis)
        say_last_failure(await last_failure(inquiry, machine), answer)
    if roll:
        if not (obstacle and roll.phase is RollPhase.RUNNING):
            say_roll_standing(inquiry, machine.group, answer)
        kept = state.verdicts.kept.get(node)
        if kept and not obstacle and kept not in (BACKED_OFF, Needed(Need.CLAIMED)):
            cause = diagnose_reason(kept, machine.group).cause
            answer.say(f"Scale-down does not take it meanwhile, because {cause}.", kept)
    elif not obstacle:
        answer.say("It is drained once its pods have room elsewhere, and it is its turn.")
        answer.advise("Wait. `tidemark orders` shows the progress." if order else "Wait.")
    if order:
        answer.say(how_to_cancel(order))


def say_roll_obstacle(inquiry: Inquiry, group: str, answer: Answer) -> None:
    """Between two drains that fail, a running roll has logged nothing that it waits for."""
    intent = inquiry.state.intents[group]
    roll = intent.roll
    if not roll or roll.hindrance or roll.phase is not RollPhase.RUNNING or intent.removals:
        return
    for node, machine in inquiry.machine_of.items():
        is_due = machine.group == group and is_due_for_roll(inquiry.state, machine)
        if is_due and (obstacle := lasting_obstacle(inquiry, node)):
            diagnosis = diagnose_kept(inquiry.state, obstacle, group)
            answer.say(f"Node {node} cannot be drained, because {diagnosis.cause}.", obstacle)
            answer.blame(diagnosis)
            return


def say_roll_standing(inquiry: Inquiry, group: str, answer: Answer) -> None:
    """What the group's roll waits for, if it has one."""
    if (roll := _roll_of(inquiry, group)) is None:
        return
    detail = explain_roll(roll)
    answer.say(f"The roll is {roll.phase}. {detail}".rstrip())
    if fix := _fix_for_roll(inquiry, roll, group):
        detail = detail and f": {detail[0].lower()}{detail[1:-1]}"
        answer.blame(Diagnosis(f"the roll is {roll.phase}{detail}", fix))
    answer.advise(f"See how far it is with `tidemark roll status {group}`.")


def _fix_for_roll(inquiry: Inquiry, roll: Roll, group: str) -> Fix:
    resume = f"`tidemark roll resume {group}`"
    match roll.phase, roll.hindrance:
        case RollPhase.PAUSED, _:
            return f"Run {resume}."
        case RollPhase.HALTED, _:
            return f"Mend the template of {group}, or try it again with {resume}."
        case _, Delayed(why=Delay.AT_MAXIMUM):
            desired = inquiry.state.intents[group].desired
            return Advice(Action.RAISE_MAXIMUM, group, value=str(desired + 1))
        case _, Delayed() as delayed:
            return fix_for_hindrance(delayed)
        case _, obstacle if obstacle:
            return diagnose_kept(inquiry.state, obstacle, group).fix
    return ""


async def say_roll_start(inquiry: Inquiry, reason: RemovalReason, answer: Answer) -> None:
    """For a removal that a roll asked for: who started that roll, and why."""
    if not isinstance(reason, Outdated):
        return
    if start := await inquiry.records.last(
        [RollStarted], reason.roll, lambda e: e.id == reason.roll
    ):
        cause = start.event.cause
        why = "" if cause is RollCause.REQUEST else f", because {explain_roll_cause(cause)}"
        when = moment(start.at)
        answer.say(f"The roll was started at {when} by {author(start)}{why}.", start.event)


def _roll_of(inquiry: Inquiry, group: str) -> Roll | None:
    intent = inquiry.state.intents.get(group)
    return intent.roll if intent else None
