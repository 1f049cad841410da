"""`why group`: its floor, claims and holds, and who last changed its size."""

from collections.abc import Collection

from events.groups import VetoKind
from events.intents import Claim, ClaimKind
from events.orders import HANDS_OFF, PAUSED
from events.reasons import Closed, Closure, LaunchFailed, Outdated, TimedOut
from events.state import State
from events.wording import UNNAMED_WRITER, counted, explain_failure, listed
from services.cluster.membership import groups_elsewhere
from services.cluster.ownership import nodes_of
from services.cluster.rollers import (
    RUNAWAY_FIX,
    is_rolled_by_others,
    lacks_room_to_surge,
    may_be_running_away,
)
from services.disruption.objections import group_objections
from services.disruption.rules import EVERY
from services.explanations.advice import Action, Advice, Diagnosis
from services.explanations.groups import (
    diagnose_pause,
    diagnose_unsized,
    explain_other_cluster,
    unsized_groups,
)
from services.explanations.pods import diagnose_refusal, fix_for
from services.history.why.amounts import with_amount
from services.history.why.choices import say_last_choice
from services.history.why.departures import say_roll_obstacle, say_roll_standing, say_roll_start
from services.history.why.drains import say_blocking_budgets
from services.history.why.evacuations import say_closure
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.moves import say_moves_of_group
from services.history.why.phrases import deadline
from services.history.why.prices import say_prices
from services.history.why.provisioning import say_provisioning
from services.history.why.records import the_one
from services.history.why.writers import say_writers
from services.roller_coordinator.holds import RUNAWAY_ROLLER


async def why_group(inquiry: Inquiry, name: str) -> Answer:
    state = inquiry.state
    whole = (
        the_one(name, list(state.groups))
        or the_one(name, list(state.provisioning.lifecycles))
        or the_one(name, list(unsized_groups(state)))
        or await inquiry.records.find_group(name)
    )
    if whole is None:
        raise inquiry.unknown("group", name, state.groups)
    answer = inquiry.answer("group", whole)
    if whole in state.intents and whole in state.groups:
        answer.status = "sized"
        _say_size(state, whole, answer)
        say_closure(inquiry, whole, answer)
        _say_troubles(inquiry, whole, answer)
        say_claims(inquiry, whole, answer)
        say_holds(inquiry, whole, answer)
        _say_no_room_to_surge(state, whole, answer)
        _say_possible_runaway(state, whole, answer)
        await _say_work(inquiry, whole, answer)
        say_prices(inquiry, whole, answer)
        await say_last_choice(inquiry, whole, answer)
        say_moves_of_group(inquiry, state.groups[whole], answer)
    elif say_set_aside(state, [whole], answer):
        answer.status = "set_aside"
    elif unsized := diagnose_unsized(state, whole):
        answer.status = "not_sized"
        answer.say(f"Tidemark does not size {whole}, because {unsized.cause}.")
        answer.blame(unsized)
    elif state.position:
        answer.status = "not_sized"
        answer.say(f"Tidemark does not size {whole} at this moment.")
        answer.advise("If it should, check --nodes and --node-group-auto-discovery.")
    else:
        answer.status = "unknown"
    say_provisioning(inquiry, whole, answer)
    await say_writers(inquiry, whole, answer)
    return answer


def say_set_aside(state: State, groups: Collection[str], answer: Answer) -> bool:
    """Says which of the groups may serve another cluster. Returns whether any may."""
    elsewhere = {name: each for name, each in groups_elsewhere(state).items() if name in groups}
    for name, machines in elsewhere.items():
        cause, fix = explain_other_cluster(machines)
        answer.say(f"Group {name} is set aside, and Tidemark does not touch it: {cause}.")
        answer.blame(Diagnosis(f"{name} is set aside: {cause}", fix))
    return bool(elsewhere)


def _say_size(state: State, name: str, answer: Answer) -> None:
    group, intent = state.groups[name], state.intents[name]
    ready = sum(n.ready for n in nodes_of(state, state.machines_in[name].values()))
    answer.say(
        f"Group {name} should have {counted(intent.desired, 'machine')}: a floor of {intent.floor} "
        f"for demand, and {intent.claimed} claimed. The provider's count is {group.count}, with "
        f"{ready} ready. Its bounds are {group.min_size} to {group.max_size}.",
        intent,
    )


def say_claims(inquiry: Inquiry, name: str, answer: Answer) -> None:
    intent = inquiry.state.intents.get(name)
    for claim in intent.claims.values() if intent else ():
        answer.say(
            f"{counted(claim.size, 'machine')} claimed by {claim.owner or UNNAMED_WRITER}, "
            f"until {_end_of(claim, inquiry, name)}: {claim.reason.rstrip('.')}."
        )


def _end_of(claim: Claim, inquiry: Inquiry, name: str) -> str:
    if claim.until is None:
        return f"its {claim.kind} ends"
    is_over = claim.until <= inquiry.now
    if claim.kind is ClaimKind.FOREIGN and is_rolled_by_others(inquiry.state, name):
        earliest = "" if is_over else f", and at least until {deadline(claim.until, inquiry.now)}"
        return f"the other program's roll ends{earliest}"
    return (
        "Tidemark's roller ends it, which is due" if is_over else deadline(claim.until, inquiry.now)
    )


def holds_on(inquiry: Inquiry, name: str) -> dict[str, str]:
    """All that the table of rules holds against the group, by name, with details."""
    intent, group = inquiry.state.intents.get(name), inquiry.state.groups.get(name)
    if intent is None or group is None:
        return {}
    holds: dict[str, str] = {}
    for reason, detail in group_objections(inquiry.cluster, group, EVERY):
        holds.setdefault(reason.detail, detail)
    if HANDS_OFF in intent.holds:  # That hold stands for the pause.
        holds.pop(PAUSED, None)
    # The table names only the first of the holds that were logged.
    return holds | {hold.name: hold.detail for hold in intent.holds.values()}


def say_contest(inquiry: Inquiry, name: str, answer: Answer) -> None:
    if Closure.CONTESTED in holds_on(inquiry, name):
        writer = inquiry.state.intents[name].last_writer or "Another writer"
        answer.say(f"{writer} keeps undoing Tidemark's writes, so Tidemark has backed off.")
        answer.blame(diagnose_refusal(Closed(Closure.CONTESTED, writer), name))


def say_holds(inquiry: Inquiry, name: str, answer: Answer) -> None:
    """All but a contest, which `say_contest` words."""
    holds = holds_on(inquiry, name)
    is_contested = holds.pop(Closure.CONTESTED, None) is not None
    can_grow = not is_contested and _can_grow(inquiry, name)
    effect = "can grow, but not shrink" if can_grow else "cannot shrink"
    for hold, detail in holds.items():
        answer.say(f"Hold {hold}{detail and f' ({detail})'}: the group {effect}.")
        if hold == RUNAWAY_ROLLER:
            answer.advise(f"Stop whatever keeps adding machines to {name}. {RUNAWAY_FIX}.")
        elif hold == VetoKind.ROLLOUT:
            if lacks_room_to_surge(inquiry.state, name):
                answer.advise(fix_for(Closed(Closure.AT_MAXIMUM), name))
            answer.advise("Let the rollout finish, or mend it. The hold then lifts by itself.")
        elif hold == PAUSED and not inquiry.state.orders.pause_on(inquiry.state.groups[name]):
            answer.advise("Unpause the group at its provider.")
        elif hold in (PAUSED, HANDS_OFF):
            answer.blame(diagnose_pause(inquiry.state, inquiry.state.groups[name]) or Diagnosis(""))


def _can_grow(inquiry: Inquiry, name: str) -> bool:
    state, now = inquiry.state, inquiry.now
    intent, group = state.intents.get(name), state.groups.get(name)
    if intent is None or group is None or intent.desired >= group.max_size:
        return False
    back_off = state.verdicts.of(name).back_off
    return not (group.stalled or HANDS_OFF in intent.holds or (back_off and back_off.until > now))


def _say_no_room_to_surge(state: State, name: str, answer: Answer) -> None:
    if lacks_room_to_surge(state, name):
        answer.say(
            f"It is at its maximum of {state.groups[name].max_size}, so the program that rolls it "
            "cannot add a machine for the pods that it moves."
        )
        answer.advise(fix_for(Closed(Closure.AT_MAXIMUM), name))


def _say_possible_runaway(state: State, name: str, answer: Answer) -> None:
    """Warns from the first foreign increase, since a hold and an alert take several."""
    if may_be_running_away(state, name) and not is_rolled_by_others(state, name):
        answer.say("Someone else has added machines, and outdated ones are still there.")
        answer.advise(f"Find out who raised the count of {name}. {RUNAWAY_FIX}.")


def _say_troubles(inquiry: Inquiry, name: str, answer: Answer) -> None:
    state, now = inquiry.state, inquiry.now
    group = state.groups[name]
    say_contest(inquiry, name, answer)
    if group.stalled:
        answer.say(f"It makes no machines now ({group.stalled}).")
        answer.blame(diagnose_refusal(Closed(Closure.STALLED, group.stalled), name))
    if (back_off := state.verdicts.of(name).back_off) and back_off.until > now:
        failure = back_off.cause
        cause = explain_failure(failure) if isinstance(failure, TimedOut | LaunchFailed) else ""
        until = deadline(back_off.until, now)
        answer.say(f"It takes no demand until {until}{cause and f', because {cause}'}.", back_off)
        answer.blame(diagnose_refusal(Closed(Closure.BACKED_OFF), name))
    rejections = [each for why in state.verdicts.unplaceable.values() for each in why.rejections]
    if any(
        each.reason == Closed(Closure.AT_MAXIMUM) and name in each.groups for each in rejections
    ):
        answer.say("It is at its maximum, and pods are pending that it could take.")
        fix = with_amount(inquiry, name, Advice(Action.RAISE_MAXIMUM, name))
        answer.blame(Diagnosis(f"it is at its maximum size of {group.max_size}", fix))


async def _say_work(inquiry: Inquiry, name: str, answer: Answer) -> None:
    state = inquiry.state
    intent = state.intents[name]
    for removal in intent.removals.values():
        pods = state.pods_on[removal.request.node].values() if removal.request.node else ()
        say_blocking_budgets(inquiry, removal, pods, answer)
    if intent.roll:
        answer.say("Tidemark is replacing its machines.")
        await say_roll_start(inquiry, Outdated(intent.roll.start.id), answer)
        say_roll_obstacle(inquiry, name, answer)
        say_roll_standing(inquiry, name, answer)
    if going := [each.request.node or each.request.machine for each in intent.removals.values()]:
        answer.say(f"Being removed: {listed(going)}.")
    nodes = [node.name for node in nodes_of(state, state.machines_in[name].values())]
    idle = [node for node in nodes if node in state.verdicts.unneeded_since and node not in going]
    if idle:
        answer.say(f"Unneeded, and waiting to go: {listed(idle)}.")
        answer.advise(f"See until when with `tidemark why node {idle[0]}`.")
