"""What an entry of the log means for a group, or for the cluster, as a Kubernetes Event."""

from collections.abc import Iterator
from typing import NamedTuple

from events import intents, outcomes, rolls
from events.concerns import Concern
from events.entries import Entry
from events.notifications import ConcernCleared, ConcernRaised, as_notification
from events.reasons import Closed, Closure, Need, Needed, TimedOut
from events.state import State
from events.verdicts import GroupBackedOff, NodesJudged, PodsJudged
from events.wording import UNNAMED_WRITER, counted, explain_failure, explain_raise, explain_removal
from services.actuator.reports.kube_events import KubeEvent
from services.cluster.ownership import node_of
from services.common.times import format_duration, utc
from services.explanations.aborts import explain_abort, fix_for_abort, needs_attention
from services.explanations.news import news_of


class GroupEvent(NamedTuple):
    """An Event, and the group that it is about. With no group, it is about the cluster."""

    group: str
    report: KubeEvent
    is_familiar: bool = False
    """Cluster Autoscaler writes it on the status ConfigMap, so its users look for it there."""


def events_of(state: State, entry: Entry) -> Iterator[GroupEvent]:
    """`state` must already include the entry."""
    event = entry.event
    if isinstance(event, PodsJudged | NodesJudged):
        yield from (GroupEvent("", each) for each in _limits(event, f"{entry.at:%Y%m%d%H}"))
    elif report := _familiar(state, entry):
        yield GroupEvent(getattr(event, "group", ""), report, is_familiar=True)
    elif report := _own(state, entry):
        yield GroupEvent(getattr(event, "group", ""), report._replace(occasion=entry.token))
    # Concerns, of which a halted roll is one, get their Events from the state.
    elif not isinstance(event, ConcernRaised | ConcernCleared | rolls.RollHalted):
        yield from _news(state, entry)


def event_of_concern(concern: Concern, occasion: str) -> GroupEvent:
    message = f"{concern.summary} {concern.fix}".rstrip()
    return GroupEvent(concern.group, KubeEvent(_reason(concern.kind), message, occasion, True))


def _familiar(state: State, entry: Entry) -> KubeEvent | None:
    event, once = entry.event, entry.token
    match event:
        case outcomes.ResizeSettled() if event.refusal:
            message = f"Scale-up failed for group {event.group}: {event.refusal}"
            return KubeEvent("FailedToScaleUpGroup", message, once, True)
        case outcomes.ResizeSettled(applied=True):
            if (write := state.intents[event.group].last_write) and write.after > write.before:
                sizes = f"size set to {write.after} instead of {write.before}"
                return KubeEvent("ScaledUpGroup", f"Scale-up: group {event.group} {sizes}", once)
        case GroupBackedOff():
            reason = "ScaleUpTimedOut" if isinstance(event.cause, TimedOut) else "ScaleUpFailed"
            message = (
                f"Group {event.group} is backed off for {format_duration(event.length)}, "
                f"because {explain_failure(event.cause)}."
            )
            return KubeEvent(reason, message, once, True)
        case outcomes.DrainStarted():
            return _removing(state, event)
    return None


def _own(state: State, entry: Entry) -> KubeEvent | None:
    match event := entry.event:
        case intents.FloorRaised(group=group):
            more = counted(event.after - event.before, "more machine")
            because = explain_raise(event.reasons)
            return KubeEvent("FloorRaised", f"Group {group} needs {more}, because {because}.")
        case intents.ClaimTaken(group=group, claim=claim):
            until = f" until {utc(claim.until)}" if claim.until else ""
            taken = f"{claim.owner} claimed {counted(claim.size, 'machine')} of {group}{until}"
            return KubeEvent("Claimed", f"{taken}: {claim.reason.rstrip('.')}.")
        case intents.HoldPlaced(group=group, hold=hold):
            why = hold.detail.rstrip(".") or hold.name
            return KubeEvent("Held", f"Nothing is removed from {group} for now: {why}.")
        case intents.HoldLifted(group=group, hold=name):
            return KubeEvent("HoldLifted", f"The hold {name} on {group} has ended.")
        case outcomes.ForeignWriteSeen(group=group):
            change = f"from {event.before} to {event.after} by {event.by or UNNAMED_WRITER}"
            return KubeEvent("ResizedByOthers", f"The count of {group} was taken {change}.")
        case outcomes.MachineDeleted(group=group):
            request = state.intents[group].removals[event.id].request
            size = f"The count is now {state.intents[group].count}"
            then = size if event.lowered else "The provider replaces it"
            return KubeEvent("MachineDeleted", f"Deleted {request.machine} of {group}. {then}.")
        case outcomes.RemovalAborted():
            return _given_up(state, event)
        case rolls.CanaryPassed(group=group, node=node):
            return KubeEvent("CanaryPassed", f"The new node {node} works, so {group} rolls on.")
    return None


def _news(state: State, entry: Entry) -> Iterator[GroupEvent]:
    told = as_notification(
        entry.event, entry.token, entry.at, entry.author, entry.note, state.evacuations
    )
    if told is None:
        return
    news, nodes = news_of(told), told.order.nodes if told.order else {}
    report = KubeEvent(_reason(news.topic), news.message, entry.token, news.severity is not None)
    owners = (
        machine.group
        for machine in (state.machines.values() if nodes and not news.group else ())
        if (node := node_of(state, machine)) and node.name in nodes
    )
    yield from (GroupEvent(group, report) for group in dict.fromkeys(owners) or [news.group])


def _reason(code: str) -> str:
    return code.title().replace("_", "").replace(".", "")


def _removing(state: State, event: outcomes.DrainStarted) -> KubeEvent:
    request = state.intents[event.group].removals[event.id].request
    reason, what = "ScaleDownEmpty", f"empty node {request.node}"
    if not request.node:
        reason, what = "DeleteUnregistered", f"unregistered machine {request.machine}"
    elif event.pods:
        reason, what = "ScaleDown", f"node {request.node}"
    message = f"Scale-down: removing {what}, because {explain_removal(request.reason)}."
    return KubeEvent(reason, message, event.id)


def _given_up(state: State, abort: outcomes.RemovalAborted) -> KubeEvent | None:
    for machine, record in state.verdicts.machines.items():
        if record.removal == abort.id and not record.postponed:
            cause, fix = explain_abort(abort.reason), fix_for_abort(abort.reason)
            message = f"Gave up removing {machine} of {abort.group}, because {cause}. {fix}"
            return KubeEvent("ScaleDownFailed", message.rstrip(), "", needs_attention(abort.reason))
    return None


def _limits(event: PodsJudged | NodesJudged, occasion: str) -> Iterator[KubeEvent]:
    causes: list[object] = (
        [each.reason for unplaceable in event.unplaceable for each in unplaceable.rejections]
        if isinstance(event, PodsJudged)
        else [kept.reason for kept in event.kept]
    )
    if Closed(Closure.CLUSTER_LIMIT, "nodes") in causes:
        message = "Max total nodes in cluster reached"
        yield KubeEvent("MaxNodesTotalReached", message, occasion, True)
    if Closed(Closure.CLUSTER_UNHEALTHY) in causes or Needed(Need.CLUSTER_UNHEALTHY) in causes:
        yield KubeEvent("ClusterUnhealthy", "Cluster is unhealthy", occasion, True)
