"""`why node`, for a node that stays: the cause that matters first, and the others beside it.

The decider logs the first reason that it meets, which is the cheapest to test. Lifting that one is
in vain if a firmer one stands behind it, so the firmer one is told first.
"""

import math

from msgspec.structs import replace

from events.cluster import Node, protection_of
from events.groups import Machine
from events.reasons import Need, Needed, NoRoom, UnremovableReason
from services.cluster.readiness import notice_of
from services.cluster.timers import group_setting
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Candidate, CandidateFilter
from services.decider.scale_down.unneeded import RemovalSimulation
from services.disruption.backoffs import drain_backoff_ends_at
from services.disruption.objections import machine_objection
from services.disruption.rules import EVERY
from services.explanations.advice import Action, Advice, Diagnosis
from services.explanations.limits import in_flag
from services.explanations.no_room import explain_no_room
from services.explanations.nodes import diagnose_reason
from services.history.why.drains import BACKED_OFF, last_failure, say_abort, say_last_failure
from services.history.why.groups import say_claims, say_contest, say_holds
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline
from services.policies.replacement import REPAIRS

_BUSY = Needed(Need.BUSY)


async def say_kept(
    inquiry: Inquiry,
    subject: str,
    node: Node,
    machine: Machine,
    logged: UnremovableReason,
    answer: Answer,
) -> None:
    state, group = inquiry.state, machine.group
    first = _firmer_than(logged, inquiry, node, machine) or logged
    diagnosis = _diagnose(first, inquiry, node, group)
    answer.status = "kept"
    answer.say(f"{subject} stays, because {diagnosis.cause}.", *dict.fromkeys((logged, first)))
    if isinstance(first, NoRoom) and (pod := state.pods.get(first.pod)):
        detail, resource = explain_no_room(inquiry.cluster, pod)
        answer.say(detail)
        diagnosis = diagnosis._replace(fix=Advice(Action.MAKE_ROOM, pod.name, resource))
    if first != logged:
        answer.say(f"It would also stay because {diagnose_reason(logged, group).cause}.")
    if logged == _BUSY and group in state.groups:
        answer.say(_load(inquiry, node, group))
    for sign in _signs_to_go(inquiry, node, machine):
        answer.say(f"{sign.cause[0].upper()}{sign.cause[1:]}.")
        if first == _BUSY or isinstance(first, NoRoom):
            answer.blame(Diagnosis(f"{diagnosis.cause}, and {sign.cause}", sign.fix))
    if first == BACKED_OFF:
        await say_abort(inquiry, machine, answer)
    else:
        say_last_failure(await last_failure(inquiry, machine), answer)
    match first:
        case Needed(why=Need.GROUP_MINIMUM) if spec := state.groups.get(group):
            answer.say(f"That minimum is {spec.min_size}.")
        case Needed(why=Need.HELD):
            say_contest(inquiry, group, answer)
            say_holds(inquiry, group, answer)
        case Needed(why=Need.CLAIMED):
            say_claims(inquiry, group, answer)
        case Needed(why=Need.RESTING) if until := drain_backoff_ends_at(state, group):
            answer.say(f"The group rests until {deadline(until, inquiry.now)}.")
    answer.blame(diagnosis)


def _firmer_than(
    logged: UnremovableReason, inquiry: Inquiry, node: Node, machine: Machine
) -> UnremovableReason | None:
    cluster = inquiry.cluster
    if obstacle := machine_objection(cluster, machine, EVERY):
        return obstacle
    group = inquiry.group(machine.group)
    if logged != _BUSY or group is None:
        return None
    if not cluster.state.settings.scale_down_enabled:
        return Needed(Need.SCALE_DOWN_DISABLED)
    # The nodes that are unneeded will go, so their room is not to be counted on.
    unneeded = (name for name in cluster.state.verdicts.unneeded_since if name != node.name)
    going = [*CandidateFilter(cluster).claimed_nodes, *unneeded]
    simulation = RemovalSimulation(cluster, Demand(cluster), going, last_resorts=[node.name])
    candidate = Candidate(group, machine, node, node.ready, 0, is_busy=False)
    reason = simulation.remove(candidate)
    return Needed(Need.RECEIVES_PODS) if reason == NoRoom("") else reason


def _diagnose(reason: UnremovableReason, inquiry: Inquiry, node: Node, name: str) -> Diagnosis:
    """With the names and the amounts that the reason leaves out."""
    state, (cause, fix) = inquiry.state, diagnose_reason(reason, name)
    group = inquiry.group(name)
    if not (group and isinstance(reason, Needed)):
        return Diagnosis(cause, fix)
    match reason.why:
        case Need.BUSY:
            share, setting = _utilization(inquiry, node, name)
            value = f"{math.ceil(share * 100) / 100:g}"
            fix = Advice(Action.RAISE_THRESHOLD, name, f"--{setting.replace('_', '-')}", value)
            if getattr(group.spec.options, setting) is not None:
                fix = Advice(Action.RAISE_OWN_THRESHOLD, name, setting.replace("_", ""), value)
        case Need.ANNOTATED if key := protection_of(node.annotations):
            cause, fix = (
                f"it is annotated {key}=true",
                Advice(Action.UNANNOTATE_NODE, node.name, key),
            )
        case Need.GROUP_MINIMUM if isinstance(fix, Advice):
            # Other nodes of the group may take the places that a lower minimum frees.
            verdicts, names = state.verdicts, [each.name for _, each in group.registered]
            free = sum(
                n in verdicts.unneeded_since or verdicts.kept.get(n) == reason for n in names
            )
            is_counted = verdicts.kept.get(node.name) == reason
            most = min(group.spec.min_size - 1, len(names) - free - (not is_counted))
            fix = replace(fix, value=str(max(0, most)))
        case Need.CLUSTER_MINIMUM if isinstance(fix, Advice):
            limit, totals = reason.detail, inquiry.cluster.totals()
            left = totals[limit] - group.footprint.get(limit, 0) - _to_go(inquiry, node, reason)
            fix = replace(fix, value=in_flag(limit, max(0, left), at_least=False))
    return Diagnosis(cause, fix)


def _to_go(inquiry: Inquiry, node: Node, reason: Needed) -> int:
    """How much of a cluster-wide total is on other nodes that would go as soon as it allows."""
    verdicts, total = inquiry.state.verdicts, 0
    for group in inquiry.cluster.groups:
        others = (each.name for _, each in group.registered if each.name != node.name)
        free = sum(n in verdicts.unneeded_since or verdicts.kept.get(n) == reason for n in others)
        total += (free + len(group.leaving)) * group.footprint.get(reason.detail, 0)
    return total


def _utilization(inquiry: Inquiry, node: Node, group: str) -> tuple[float, str]:
    """The share that is requested, and the name of the setting that it is held against."""
    state, node_info = inquiry.state, inquiry.cluster.snapshot.node_infos[node.name]
    from_daemons = group_setting(state, group, "ignore_daemonsets_utilization")
    share = node_info.utilization(from_daemons, state.settings.ignore_mirror_pods_utilization)
    return share, f"scale_down_{'gpu_' if node_info.has_gpus else ''}utilization_threshold"


def _load(inquiry: Inquiry, node: Node, group: str) -> str:
    share, setting = _utilization(inquiry, node, group)
    threshold = group_setting(inquiry.state, group, setting)
    own = getattr(inquiry.state.groups[group].options, setting) is not None
    name = (
        f"the group's own {setting.replace('_', '')}" if own else f"--{setting.replace('_', '-')}"
    )
    of_what = " of its GPUs" if "gpu" in setting else ""
    return f"They request {share:.0%}{of_what}, and {name} is {threshold:.0%}."


def _signs_to_go(inquiry: Inquiry, node: Node, machine: Machine) -> list[Diagnosis]:
    """What may have led the asker to expect the node to go, and is no reason for Tidemark."""
    state, signs = inquiry.state, []
    group, notice = state.groups.get(machine.group), notice_of(machine, node)
    if group and notice and not REPAIRS.or_default(group, state.policies).replace_interrupted:
        cause = f"it has an interruption notice ({notice}), which its group ignores"
        signs.append(Diagnosis(cause, Advice(Action.REPLACE_INTERRUPTED, group.name)))
    if node.cordoned:
        cause = "it is cordoned, which keeps new pods off it but does not make Tidemark drain it"
        signs.append(Diagnosis(cause, Advice(Action.REMOVE, node.name)))
    return signs
