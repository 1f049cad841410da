"""Explains one change of a group's size, in more detail than its row of history has."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from events import intents, outcomes, reasons
from events.entries import Event, decode_event
from events.wording import counted, explain_growth, explain_removal
from services.common.times import format_duration, utc
from services.explanations.pods import explain_refusal
from store.tables import history, waits

MOST_SHAPES = 8
LOOK_BACK = 5000
"""How many rows before a step are searched for its pending pods or its removal's events."""
AFTERMATH = timedelta(minutes=30)
"""How long after a step its removal's events are searched for, since verification comes later."""


def reasons_for(connection: sa.Connection, cluster: str, position: int) -> list[str] | None:
    """None if the position holds no step."""
    query = sa.select(history).where(history.c.cluster == cluster, history.c.position == position)
    if (row := connection.execute(query).first()) is None:
        return None
    match event := decode_event(row.event, position, skippable=True):
        case intents.FloorRaised():
            return list(_growth(connection, cluster, position, event))
        case outcomes.MachineDeleted():
            return list(_removal(_removal_events(connection, row, event.id), row.at))
    return list(_claims(event))


def _growth(
    connection: sa.Connection, cluster: str, position: int, event: intents.FloorRaised
) -> Iterator[str]:
    for reason in event.reasons:
        if isinstance(reason, reasons.PodsPending):
            for shape, count in sorted(reason.pods.items(), key=lambda x: -x[1])[:MOST_SHAPES]:
                pod = _example(connection, cluster, position, shape)
                like = f"like {pod}" if pod else f"of the shape {shape}"
                yield f"Room was bought for {counted(count, 'pod')} {like}."
        elif isinstance(reason, reasons.AlreadyPaidFor | reasons.OnDemandShort):
            yield f"This group was chosen because {explain_growth(reason)}."
        elif isinstance(reason, reasons.PassedOver):
            for rejection in reason.rejections:
                yield f"Not {', '.join(rejection.groups)}: {explain_refusal(rejection.reason)}."


def _example(connection: sa.Connection, cluster: str, position: int, shape: str) -> str | None:
    recent = (
        sa.select(waits.c.pod, waits.c.shape)
        .where(waits.c.cluster == cluster, waits.c.position < position)
        .order_by(waits.c.position.desc())
        .limit(LOOK_BACK)
        .subquery()
    )
    alike = sa.select(recent.c.pod).where(recent.c.shape == shape)
    pod: str | None = connection.scalar(alike.limit(1))
    return pod


def _removal_events(
    connection: sa.Connection, step: sa.Row[Any], removal: str
) -> list[tuple[datetime, Event]]:
    """The events of one removal, oldest first."""
    row = history.c
    query = (
        sa.select(row.at, row.event)
        .where(row.cluster == step.cluster, row.group_name == step.group_name)
        .where(row.at <= step.at + AFTERMATH)
        .order_by(row.at.desc())
        .limit(LOOK_BACK)
    )
    events = ((at, decode_event(text, 0, True)) for at, text in connection.execute(query))
    return [(at, event) for at, event in events if getattr(event, "id", "") == removal][::-1]


def _removal(events: list[tuple[datetime, Event]], deleted_at: datetime) -> Iterator[str]:
    for at, event in events:
        if isinstance(event, intents.RemovalRequested):
            payer = "The floor" if event.payer == intents.FLOOR else f"The claim {event.payer}"
            yield f"{payer} paid for the machine {event.machine}."
            if isinstance(event.reason, reasons.Unneeded) and event.reason.since:
                yield f"It had been unneeded for {_lasted(event.reason.since, at)}."
            elif isinstance(event.reason, reasons.Moved):
                yield f"It went because {explain_removal(event.reason)}."
            yield f"From decision to deletion took {_lasted(at, deleted_at)}."
        elif isinstance(event, outcomes.DrainStarted):
            yield f"Evicted: {', '.join(event.pods)}." if event.pods else "No pod had to move."


def _claims(event: Event) -> Iterator[str]:
    match event:
        case intents.ClaimTaken(claim=claim):
            end = f"until {utc(claim.until)}" if claim.until else f"until its {claim.kind} ends"
            yield f"{claim.owner} holds {claim.size} on top of the floor, {end}."
        case intents.ClaimEnded():
            yield "What joined the floor is now an ordinary candidate for scale-down."
        case outcomes.ForeignWriteSeen() if event.after > event.before:
            yield f"The increase became a claim, kept at least until {utc(event.claim_until)}."
        case outcomes.ForeignWriteSeen():
            yield "Others' claims paid first, then the floor. Demand may raise it again."


def _lasted(start: datetime, end: datetime) -> str:
    return format_duration(timedelta(seconds=round((end - start).total_seconds(), 1)))
