"""The nodes that some running pods keep from being removed, for `why pod` and `why workload`."""

from collections import defaultdict

from events.cluster import Pod
from events.pod_roles import must_move
from events.reasons import UnremovableReason
from events.wording import counted, explain_removal
from services.disruption.drains import shut_budgets
from services.explanations.evacuations import diagnose_kept
from services.explanations.nodes import diagnose_reason
from services.history.why.departures import departure_of, obstacle_to
from services.history.why.drains import (
    BACKED_OFF,
    diagnose_abort,
    last_failure,
    say_blocking_budgets,
    say_last_failure,
    still_stands,
)
from services.history.why.inquiry import Answer, Inquiry

MOST_TOLD = 3


async def say_obstructions(inquiry: Inquiry, bound: list[Pod], answer: Answer) -> None:
    """Names the nodes that these pods keep, first those that are meant to go."""
    state, pods_on = inquiry.state, defaultdict[str, list[Pod]](list)
    for pod in bound:
        pods_on[pod.node].append(pod)
    for removal in state.removals():
        node, cause = removal.request.node, explain_removal(removal.request.reason)
        if own := pods_on.pop(node, None):
            answer.say(f"Node {node} is being removed, because {cause}.", removal.request)
            say_blocking_budgets(inquiry, removal, own, answer)
            if len(bound) == 1:
                answer.advise(f"Follow the removal with `tidemark why node {node}`.")
    nodes = [node for node in pods_on if node in inquiry.machine_of]
    nodes.sort(key=lambda node: departure_of(inquiry, node) is None)
    kept = {node: why for node in nodes if (why := _reason(inquiry, node, pods_on[node]))}
    for node, reason in list(kept.items())[:MOST_TOLD]:
        await _say_kept_node(inquiry, node, pods_on[node], reason, answer)
    if len(kept) > MOST_TOLD:
        answer.say(f"Its pods keep {counted(len(kept) - MOST_TOLD, 'more node')}.")


def _reason(inquiry: Inquiry, node: str, pods: list[Pod]) -> UnremovableReason | None:
    """What keeps the node, if it is one of these pods or may have been."""
    reason = inquiry.state.verdicts.kept.get(node)
    if departure := departure_of(inquiry, node):
        moving = [pod for pod in pods if must_move(inquiry.state.shape_of(pod))]
        if budget := next(shut_budgets(inquiry.cluster, moving, departure.method), None):
            return budget
        reason = obstacle_to(inquiry, node, departure.method)
    return reason if reason == BACKED_OFF or _is_about(reason, pods) else None


async def _say_kept_node(
    inquiry: Inquiry, node: str, pods: list[Pod], reason: UnremovableReason, answer: Answer
) -> None:
    machine, departure = inquiry.machine_of[node], departure_of(inquiry, node)
    if reason != BACKED_OFF:
        diagnosis = diagnose_reason(reason, machine.group)
        if departure:
            diagnosis = diagnose_kept(inquiry.state, reason, machine.group)
            answer.say(f"Node {node} is to go, because {departure.cause}.")
        answer.say(f"It keeps node {node} from being removed: {diagnosis.cause}.", reason)
        answer.blame(diagnosis)
    abort = await last_failure(inquiry, machine)
    if abort and _is_about(abort.event.reason, pods):
        say_last_failure(abort, answer, f"Node {node}'s")
        if still_stands(inquiry, machine, abort):
            answer.blame(diagnose_abort(abort))


def _is_about(reason: object, pods: list[Pod]) -> bool:
    return any(pod.name == getattr(reason, "pod", "") for pod in pods)
