"""Rolls, orders and concerns as news: one wording for notifications and for Kubernetes Events."""

from datetime import datetime
from typing import NamedTuple, assert_never

from events import orders, rolls
from events.concerns import Concern, Severity
from events.evacuations import (
    Evacuation,
    EvacuationEnded,
    EvacuationOrdered,
    EvacuationProgressed,
    Source,
)
from events.notifications import ConcernCleared, ConcernRaised, Notification
from events.outcomes import RemovalFinished
from events.wording import listed
from services.common.times import utc
from services.explanations.concerns import halted_roll
from services.explanations.evacuations import describe_order, subject_of
from services.explanations.rolls import explain_roll_cause


class News(NamedTuple):
    """Something that happened, in words."""

    topic: str
    """Such as "roll.started". It is public: a CloudEvent's type ends with it."""
    summary: str
    group: str = ""
    fix: str = ""
    severity: Severity | None = None
    """None if nobody needs to act."""

    @property
    def message(self) -> str:
        return f"{self.summary} {self.fix}".rstrip()


def news_of(notification: Notification) -> News:
    author, note = notification.author, notification.note
    match event := notification.event:
        case ConcernRaised(concern=concern):
            return news_of_concern("concern.raised", concern)
        case ConcernCleared(concern=concern):
            return News("concern.cleared", f"No longer so: {concern.summary}", concern.group)
        case rolls.RollStarted() | rolls.RollStep():
            return _of_roll(event, _signed(author, note))
        case orders.PauseOrdered(group=group, pause=pause):
            return _paused(group, pause)
        case orders.PauseAnnotated(pause=pause):
            removed = f"The cluster is no longer paused by {orders.ANNOTATION}."
            return _paused(orders.CLUSTER, pause) if pause else News("pause.lifted", removed)
        case orders.PauseLifted(group=group):
            summary = f"The pause of {group or 'the cluster'} was lifted {_signed(author, note)}"
            return News("pause.lifted", summary, group)
        case orders.MinimumOrdered(group=group):
            signed = _signed(event.who or author, event.why)
            if not event.at_least:
                return News("minimum.lifted", f"The minimum of {group} was lifted {signed}", group)
            size = f"at least {event.at_least} until {utc(event.until)}"
            return News("minimum.ordered", f"Group {group} is kept at {size}, {signed}", group)
        case EvacuationOrdered() | EvacuationProgressed() | EvacuationEnded():
            assert notification.order
            return _of_order(event, notification.order, _signed(author, note))
        case orders.OutageEnded(since=since):
            summary = f"The database is back. Since {utc(since)}, Tidemark could only grow."
            return News("outage.ended", summary)
        case RemovalFinished(group=group, collateral=others):
            summary = (
                f"As Tidemark removed a machine of {group}, {listed(others)} began to go as well, "
                "perhaps undrained."
            )
            fix = "If it happens again, pause the group: its provider may ignore Tidemark's choice."
            return News("removal.collateral", summary, group, fix, Severity.WARNING)
        case _:
            assert_never(event)


def news_of_concern(topic: str, concern: Concern) -> News:
    return News(topic, concern.summary, concern.group, concern.fix, concern.severity)


def _of_roll(event: rolls.RollStarted | rolls.RollStep, signed: str) -> News:
    group, roll = event.group, f"The roll of {event.group}"
    match event:
        case rolls.RollStarted(paused_at=datetime()):
            return News("roll.paused", f"{roll} is still paused, as it was earlier.", group)
        case rolls.RollStarted(cause=rolls.RollCause.REQUEST):
            return News("roll.started", f"{roll} was started {signed}", group)
        case rolls.RollStarted(cause=cause):
            summary = f"{roll} has started, because {explain_roll_cause(cause)}."
            return News("roll.started", summary, group)
        case rolls.RollPaused():
            return News("roll.paused", f"{roll} was paused {signed}", group)
        case rolls.RollResumed():
            return News("roll.resumed", f"{roll} was resumed {signed}", group)
        case rolls.RollHalted(cause=failure):
            return news_of_concern("roll.halted", halted_roll(group, failure))
        case rolls.RollEnded(aborted=True):
            return News("roll.aborted", f"{roll} was aborted {signed}", group)
    return News("roll.finished", f"{roll} has finished.", group)


def _of_order(
    event: EvacuationOrdered | EvacuationProgressed | EvacuationEnded,
    order: Evacuation,
    signed: str,
) -> News:
    what = f"The order `{order.verb} {subject_of(order)}`"
    match event:
        case EvacuationOrdered():
            return News("order.given", f"Order {order.id}: {describe_order(order)}.", order.group)
        case EvacuationProgressed():
            return News("order.emptied", f"{what} has no node left.", order.group)
        case EvacuationEnded(cancelled=True):
            how = signed if order.source is Source.COMMAND else f"as {order.who} has gone."
            return News("order.cancelled", f"{what} was cancelled {how}", order.group)
    return News("order.finished", f"{what} has been carried out.", order.group)


def _paused(group: str, pause: orders.Pause) -> News:
    how = "paused, hands off," if pause.hands_off else "paused"
    what = f"Group {group}" if group else "The cluster"
    return News("pause.ordered", f"{what} was {how} {_signed(pause.who, pause.why)}", group)


def _signed(who: str, why: str) -> str:
    return f"by {who}: {why.rstrip('.')}." if why else f"by {who}."
