"""Where a ProvisioningRequest stands, in words. Its conditions and `why` both use these."""

from events.provisioning_requests import (
    MOST_PODS,
    MOST_PODS_WITH_RULES,
    Ending,
    ProvisioningClass,
    ProvisioningRequest,
    RequestDeferred,
    RequestEnded,
    RequestGivenBack,
    RequestLife,
)
from events.reasons import Closed
from events.state import State
from events.verdicts import Unplaceable
from events.wording import counted, explain_failure, listed
from services.explanations.pods import explain_refusal, explain_unplaceable

_ENDINGS = {
    Ending.CONSUMED: "All of its pods have nodes.",
    Ending.BOOKING_EXPIRED: "The time for which its room was kept has run out.",
    Ending.ROOM_LOST: "Its room is no longer kept: other pods took some of it, or a node failed.",
    Ending.NOT_FOUND: "The ready nodes have no room for all of its pods, and it sets noRetry.",
    Ending.EXPIRED: "No room was found for all of its pods while it was valid.",
    Ending.NO_TEMPLATE: "The PodTemplate {} is missing or unreadable. Create it first.",
    Ending.UNMODELLED: "Tidemark cannot simulate the pods of PodTemplate {}.",
    Ending.TOO_LARGE: f"It asks for more than {MOST_PODS:,} pods, or for more than "
    f"{MOST_PODS_WITH_RULES:,} with affinity, spread or host port rules. Split it.",
    Ending.OVERRULED: "Someone other than Tidemark marked it as failed or expired.",
    Ending.WITHDRAWN: "It was deleted, or Tidemark was no longer set to serve it.",
}


def explain_standing(state: State, request: ProvisioningRequest, life: RequestLife) -> str:
    if life.ended:
        cause = _cause_of(state, life.ended)
        is_expired = life.ended.why is Ending.EXPIRED
        return _joined(cause, _last_try(request, life) if is_expired else "")
    if life.provisioned_at:
        return explain_room(request)
    if attempt := life.attempt:
        buys = [f"{counted(size, 'machine')} of {group}" for group, size in attempt.buys.items()]
        waiting = f"Waiting for {listed(buys) or 'machines that were already on their way'}."
        return _joined(waiting, explain_setback(life.setback) if life.avoided else "")
    if life.retry_at:
        return _joined(_last_try(request, life), "Tidemark will try again.")
    return _joined("Looking for room.", explain_setback(life.setback))


def explain_room(request: ProvisioningRequest) -> str:
    return f"Ready nodes have room for {_all_pods(request)}."


def explain_ending(ended: RequestEnded) -> str:
    return _ENDINGS[ended.why].format(ended.template)


def explain_setback(setback: RequestGivenBack | None) -> str:
    if setback is None:
        return ""
    if not setback.groups:
        return "An earlier try counted on room that did not come."
    if setback.cause is None:
        cause = "the pods did not fit on the nodes that came"
    elif isinstance(setback.cause, Closed):
        cause = explain_refusal(setback.cause)
    else:
        cause = explain_failure(setback.cause)
    return f"An earlier try fell short, and was given back ({listed(setback.groups)}: {cause})."


def explain_deferral(request: ProvisioningRequest, deferral: RequestDeferred) -> str:
    if deferral.obstacle:
        return explain_unplaceable(deferral.obstacle)
    share = f"{deferral.missing} of its {counted(request.pods, 'pod')}"
    if request.provisioning_class is ProvisioningClass.CHECK_CAPACITY:
        return f"The ready nodes have no room for {share}."
    causes = (f"{listed(r.groups)}: {explain_refusal(r.reason)}." for r in deferral.rejections)
    return _joined(f"No room can be had for {share}, so nothing is bought.", *causes)


def _cause_of(state: State, ended: RequestEnded) -> str:
    template = state.pod_templates.get(ended.template) if ended.why is Ending.UNMODELLED else None
    needs = template.pod.shape.unmodelled if template else ()
    detail = explain_unplaceable(Unplaceable("", unmodelled=needs[0])) if needs else ""
    return _joined(explain_ending(ended), detail)


def _last_try(request: ProvisioningRequest, life: RequestLife) -> str:
    deferral = explain_deferral(request, life.deferral) if life.deferral else ""
    return _joined(deferral, explain_setback(life.setback))


def _all_pods(request: ProvisioningRequest) -> str:
    return "its pod" if request.pods == 1 else f"all {request.pods} of its pods"


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
