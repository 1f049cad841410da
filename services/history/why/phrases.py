"""Small pieces that several answers share."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from events import intents, outcomes, reasons
from events.base import kind_of
from events.state import State
from services.durations import format_duration
from services.explanations import explain_failure
from services.history.why.records import Record
from services.moments import moment
from services.roles import Role

MOST_NAMES = 3

_BOUNDS = {
    reasons.Bound.GROUP: "the group's",
    reasons.Bound.SCHEDULE: "a schedule's",
    reasons.Bound.ORDER: "an operator's",
}


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def span(length: timedelta) -> str:
    return format_duration(timedelta(seconds=max(0, round(length.total_seconds()))))


def deadline(at: datetime, now: datetime) -> str:
    return f"{moment(at)} (in {span(at - now)})" if at > now else moment(at)


def author(record: Record) -> str:
    name = f"Tidemark's {record.author}" if record.author in tuple(Role) else record.author
    return f'{name} ("{record.note}")' if record.note else name


def deed(state: State, record: Record) -> str:
    """Who changed a group's size, how, and what for."""
    who = author(record)
    match event := record.event:
        case intents.GroupAdopted():
            return f"Tidemark began to size the group, and found {counted(event.count, 'machine')}"
        case intents.GroupReleased():
            return "Tidemark ceased to size the group: it was deleted, or is no longer discovered"
        case intents.FloorRaised():
            what_for = purpose(state, event.reasons)
            return f"{who} raised the floor from {event.before} to {event.after} {what_for}"
        case intents.FloorLowered():
            cause = explain_failure(event.reason)
            return f"{who} lowered the floor from {event.before} to {event.after}, because {cause}"
        case intents.ClaimTaken(claim=claim):
            return f"{who} claimed {counted(claim.size, 'machine')}: {claim.reason.rstrip('.')}"
        case intents.ClaimEnded():
            return f"{who} ended a claim, less {counted(event.unfilled, 'machine')} that never came"
        case outcomes.ForeignWriteSeen():
            verb = "raised" if event.after > event.before else "lowered"
            writer = f"{event.by}, not Tidemark," if event.by else "someone other than Tidemark"
            return f"{writer} {verb} the count from {event.before} to {event.after}"
        case intents.RemovalRequested():
            return f"{who} asked for {event.node or event.machine} to be replaced"
    return f"{who} logged {kind_of(event)}"


def purpose(state: State, growth: Sequence[reasons.GrowthReason]) -> str:
    parts = []
    for reason in growth:
        match reason:
            case reasons.PodsPending(pods=pods):
                known = (_workload(state, shape) for shape in pods if shape in state.shapes)
                which = f" ({listed(names)})" if (names := list(dict.fromkeys(known))) else ""
                parts.append(f"for {counted(sum(pods.values()), 'pod')} with no room{which}")
            case reasons.PodsExpected(workload=workload):
                parts.append(f"as {workload} woke")
            case reasons.NodesInterrupted(nodes=nodes):
                parts.append(f"ahead of the interruption of {listed(nodes)}")
            case reasons.GrownInOutage():
                parts.append("for demand that came while the database was down")
            case reasons.HeadroomShort():
                parts.append("to keep the group's headroom free")
            case reasons.BelowMinimum(min_size=least, set_by=bound):
                parts.append(f"to reach {_BOUNDS[bound]} minimum of {least}")
            case reasons.MachinesArrived():
                parts.append("because machines that had been given up arrived after all")
            case _ if not isinstance(reason, reasons.PassedOver):
                parts.append(f"({kind_of(reason).replace('_', ' ')})")
    return " and ".join(parts)


def _workload(state: State, name: str) -> str:
    shape = state.shapes[name].shape
    keys = ("app.kubernetes.io/name", "app", "k8s-app", "job-name")
    app = next((shape.labels[key] for key in keys if key in shape.labels), None)
    return f"{shape.namespace}/{app}" if app else f"in {shape.namespace}"
