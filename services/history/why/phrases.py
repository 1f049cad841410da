"""Small pieces that several answers share."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from events import intents, outcomes, reasons
from events.base import kind_of
from events.shapes import Shape
from events.state import State
from events.wording import counted, explain_growth, explain_withdrawal, listed
from services.common.roles import Role
from services.common.times import format_duration, moment
from services.history.why.records import Record
from store.history.causes import explain_overwritten

_APP_LABELS = ("app.kubernetes.io/name", "app", "k8s-app", "job-name")


def span(length: timedelta) -> str:
    return format_duration(timedelta(seconds=max(0, round(length.total_seconds()))))


def deadline(at: datetime, now: datetime) -> str:
    return f"{moment(at)} (in {span(at - now)})" if at > now else moment(at)


def author(record: Record) -> str:
    name = f"Tidemark's {record.author}" if record.author in tuple(Role) else record.author
    return f'{name} ("{record.note}")' if record.note else name


def how_to_see_before(end: Record) -> str:
    return f"To see it just before, add --at {end.position - 1}."


def describe_change(state: State, record: Record) -> str:
    """Who changed a group's size, how, and what for."""
    who = author(record)
    match event := record.event:
        case intents.GroupAdopted():
            return f"Tidemark began to size the group, and found {counted(event.count, 'machine')}"
        case intents.GroupReleased(maximum_is_zero=True):
            return "Tidemark ceased to size the group, because its maximum size was set to 0"
        case intents.GroupReleased() if record.author == Role.ACTUATOR:
            return "Tidemark dropped its floor, to start again from the provider's count"
        case intents.GroupReleased() if event.group in state.groups:
            return "Tidemark ceased to size the group, which was not listed or had no node here"
        case intents.GroupReleased():
            return "Tidemark ceased to size the group, which the provider no longer listed"
        case intents.FloorRaised():
            cause = " and ".join(_causes(state, event.reasons))
            return f"{who} raised the floor from {event.before} to {event.after}, because {cause}"
        case intents.FloorLowered():
            cause = explain_withdrawal(event.reason)
            return f"{who} lowered the floor from {event.before} to {event.after}, because {cause}"
        case intents.ClaimTaken(claim=claim):
            owner = {
                intents.ClaimKind.TOOL: f" for {claim.owner}",
                intents.ClaimKind.REQUEST: f" for ProvisioningRequest {claim.owner}",
            }.get(claim.kind, "")
            size = counted(claim.size, "machine")
            return f"{who} claimed {size}{owner}: {claim.reason.rstrip('.')}"
        case intents.ClaimEnded():
            return f"{who} ended a claim, less {counted(event.unfilled, 'machine')} that never came"
        case outcomes.ForeignWriteSeen():
            verb = "raised" if event.after > event.before else "lowered"
            writer = f"{event.by}, not Tidemark," if event.by else "someone other than Tidemark"
            return f"{writer} {verb} the count from {event.before} to {event.after}"
        case outcomes.DecrementOverwritten():
            return f"someone other than Tidemark {explain_overwritten(event)}"
        case intents.RemovalRequested():
            return f"{who} asked for {event.node or event.machine} to be replaced"
    return f"{who} logged {kind_of(event)}"


def app_of(shape: Shape) -> str | None:
    """The pod's app as "namespace/app", if one of the usual labels names it."""
    app = next((shape.labels[key] for key in _APP_LABELS if key in shape.labels), None)
    return app and f"{shape.namespace}/{app}"


def _causes(state: State, growth: Sequence[reasons.GrowthReason]) -> Iterator[str]:
    for reason in growth:
        if isinstance(reason, reasons.PodsPending):
            shapes = (state.shapes[name].shape for name in reason.pods if name in state.shapes)
            apps = list(dict.fromkeys(app_of(each) or f"in {each.namespace}" for each in shapes))
            yield explain_growth(reason) + (f" ({listed(apps)})" if apps else "")
        elif not isinstance(reason, reasons.PassedOver):
            yield explain_growth(reason)
