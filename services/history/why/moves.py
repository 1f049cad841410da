"""What consolidation and repair have in mind for a node or a group."""

from collections.abc import Callable

from events.cluster import Node
from events.groups import Group, Machine
from events.moves import Move, MoveCandidate, MovePlan
from events.reasons import Need, Needed
from services.common.times import moment
from services.decider.moves.cooldowns import cooldowns_after
from services.decider.moves.eligibility import is_undisturbed, may_move_from
from services.disruption.backoffs import drain_backoff_ends_at
from services.disruption.objections import lasting_pods_of, node_objection, pod_objection
from services.disruption.rules import Method
from services.explanations.moves import explain_outcome, explain_plan
from services.explanations.nodes import explain_unremovable
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline
from services.history.why.timers import objection_to_start
from services.policies.replacement import MOVES, REPAIRS


def say_moves_of_group(inquiry: Inquiry, group: Group, answer: Answer) -> None:
    _say_moves(inquiry, lambda p: group.name in (*p.nodes.values(), *p.buys), answer)


def say_moves_of_node(inquiry: Inquiry, node: Node, machine: str, answer: Answer) -> None:
    state = inquiry.state
    if (group := state.groups.get(state.machines[machine].group)) is None:
        return
    if not node.ready:
        _say_repair(inquiry, node, state.machines[machine], group, answer)
    elif not _say_moves(inquiry, lambda plan: node.name in plan.nodes, answer):
        _say_no_move(inquiry, node, machine, group, answer)


def _say_moves(inquiry: Inquiry, concerns: Callable[[MovePlan], bool], answer: Answer) -> bool:
    """Returns whether a move is under way or planned."""
    moves = inquiry.state.verdicts.moves
    if running := [move for move in moves.running.values() if concerns(move.plan)]:
        for move in running:
            _say_current(move, answer)
    elif prospect := next((p for p in moves.prospects.values() if concerns(p.plan)), None):
        _say_prospect(inquiry, prospect, answer)
    elif last := next((m for m in reversed(moves.past) if concerns(m.plan)), None):
        assert last.end and last.ended_at
        fate = explain_outcome(last, [n for n in last.requested if n not in inquiry.state.nodes])
        answer.say(
            f"At {moment(last.ended_at)}, a move to {explain_plan(last.plan)}, {fate}.", last
        )
        return False
    else:
        return False
    return True


def _say_current(move: Move, answer: Answer) -> None:
    stage = "drains its old nodes in turn" if move.readied_at else "waits for its new nodes"
    answer.say(f"A move began at {moment(move.started_at)}, to {explain_plan(move.plan)}.", move)
    answer.say(f"It now {stage}.")


def _say_prospect(inquiry: Inquiry, prospect: MoveCandidate, answer: Answer) -> None:
    state = inquiry.state
    groups = filter(None, map(state.groups.get, prospect.plan.nodes.values()))
    waits = (MOVES.or_default(each, state.policies).move_after for each in groups)
    starts_at = prospect.since + max([prospect.plan.wait, *waits])
    answer.say(f"Tidemark means to {explain_plan(prospect.plan)}.", prospect)
    answer.say(
        f"If that holds, it starts from {deadline(starts_at, inquiry.now)}, once no other drain, "
        "budget or scale-down delay is in the way."
    )
    if prospect.plan.wait:
        answer.say("It waits longer than move-after, since it saves little for what it evicts.")


def _say_no_move(inquiry: Inquiry, node: Node, machine: str, group: Group, answer: Answer) -> None:
    state = inquiry.state
    if not (policy := MOVES.or_default(group, state.policies)).is_on:
        return
    if reason := node_objection(inquiry.cluster, state.machines[machine], Method.CONSOLIDATION):
        if reason != state.verdicts.kept.get(node.name):
            answer.say(f"No move takes it, because {explain_unremovable(reason).cause}.", reason)
        if reason != Needed(Need.RESTING):
            return
    born_at, past = state.machine_seen_at[machine], state.verdicts.moves.past
    waits = cooldowns_after(past, group.name, policy.move_cooldown)
    ends = (wait.since + wait.length for wait in waits if wait.covers(node.name, born_at))
    backoff_ends_at = drain_backoff_ends_at(state, group.name) or inquiry.now
    if (until := max([backoff_ends_at, *ends])) > inquiry.now:
        answer.say(f"After recent drains, no move takes it until {deadline(until, inquiry.now)}.")
        return
    cluster = inquiry.cluster
    own = inquiry.group(group.name)
    young_until = born_at + state.settings.scale_down_delay_after_add
    if own is None or state.settings.shadow:
        return
    if not is_undisturbed(cluster, own):
        answer.say("No move takes it while its group has a roll, a claim or a hold.")
    elif not may_move_from(cluster, own):
        answer.say("No move takes it outside its group's `maintenance-windows`.")
    elif young_until > inquiry.now:
        when = deadline(young_until, inquiry.now)
        answer.say(f"It is new, so by scale-down-delay-after-add no move takes it until {when}.")
    else:
        answer.say(
            f"No move has been found that may take it and saves {policy.min_saving}% of its cost, "
            "enough to be worth its evictions."
        )


def _say_repair(
    inquiry: Inquiry, node: Node, machine: Machine, group: Group, answer: Answer
) -> None:
    state, cluster = inquiry.state, inquiry.cluster
    if not (policy := REPAIRS.or_default(group, state.policies)).repair:
        return
    since = state.node_lives[node.name].readiness_since
    due = max(since, state.view.unbroken_since or since) + policy.repair_after
    answer.say(
        f"It has been unready since {moment(since)}. Repair is due at "
        f"{deadline(due, inquiry.now)}, unless too many are unready."
    )
    pods = lasting_pods_of(cluster, node.name)
    reason = objection_to_start(inquiry, machine, Method.REPAIR)
    if reason := reason or pod_objection(cluster, pods, Method.REPAIR):
        answer.say(f"Repair has to wait, because {explain_unremovable(reason).cause}.", reason)
