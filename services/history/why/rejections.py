"""What ruled each group out for a pod, with the figures behind it."""

from collections.abc import Sequence

from events.cluster import Pod
from events.reasons import (
    Closed,
    Closure,
    DeviceCause,
    Filter,
    LaunchFailed,
    Mismatch,
    Outbid,
    Rejection,
    TimedOut,
)
from services.cluster.limits import GIB
from services.cluster.templates import next_node
from services.explanations import explain_failure, explain_refusal
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline


def distance(reason: Mismatch | Closed | Outbid) -> int:
    """A group that suits the pod and is only closed is the nearest to giving it a node."""
    if isinstance(reason, Mismatch):
        has_none = reason.devices is not None and reason.devices.cause is DeviceCause.NO_DEVICES
        return 2 if has_none or reason.filter in (Filter.SELECTOR, Filter.TAINT) else 1
    return 0


def say_rejections(
    inquiry: Inquiry, pod: Pod, rejections: Sequence[Rejection], answer: Answer
) -> None:
    for rejection in sorted(rejections, key=lambda each: distance(each.reason)):
        for group in rejection.groups:
            known = group in inquiry.state.groups
            figures = _figures(inquiry, pod, group, rejection.reason) if known else ""
            answer.say(f"  {group}: {explain_refusal(rejection.reason)}{figures}.")


def _figures(inquiry: Inquiry, pod: Pod, name: str, reason: Mismatch | Closed | Outbid) -> str:
    state = inquiry.state
    group, record = state.groups[name], state.verdicts.of(name)
    match reason:
        case Closed(why=Closure.AT_MAXIMUM):
            return f" of {group.max_size}"
        case Closed(why=Closure.BACKED_OFF) if back_off := record.back_off:
            until = f", until {deadline(back_off.until, inquiry.now)}"
            if isinstance(back_off.cause, TimedOut | LaunchFailed):
                return f"{until}: {explain_failure(back_off.cause)}"
            return until
        case Closed(why=Closure.REFUSED) if refusal := record.refusals.get(pod.shape):
            return f" until {deadline(refusal.until, inquiry.now)}"
        # For a gang, the reason may be about a member that is unlike this pod.
        case Mismatch(filter=Filter.RESOURCE, detail=resource) if not _is_for_gang(inquiry, pod):
            asked = state.shape_of(pod).requests.get(resource, 0)
            has = next_node(group, record.learned).allocatable.get(resource, 0)
            less = ", less what DaemonSets take" if asked <= has else ""
            return (
                f" (the pod asks for {_amount(resource, asked)} of {_amount(resource, has)}{less})"
            )
    return ""


def _is_for_gang(inquiry: Inquiry, pod: Pod) -> bool:
    verdict = inquiry.state.verdicts.unplaceable.get(pod.subject)
    return verdict is not None and verdict.gang is not None


def _amount(resource: str, amount: int) -> str:
    if resource in ("memory", "ephemeral-storage"):
        return f"{amount / GIB:.4g} GiB"
    return f"{amount / 1000:g} cores" if resource == "cpu" else str(amount)
