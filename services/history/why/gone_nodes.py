"""`why node`, for a node that is gone: who removed it, and why."""

from dataclasses import replace
from datetime import datetime, timedelta

from events.intents import RemovalRequested
from events.observations import NodesChanged
from events.outcomes import DeletionSent, ForeignWriteSeen, RemovalAborted, RemovalFinished
from events.wording import explain_removal
from services.common.times import moment
from services.explanations.aborts import explain_abort
from services.history.why.departures import say_roll_start
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.origins import NOTICED_WITHIN, RECENT, rollout_at
from services.history.why.phrases import author, describe_change
from services.history.why.records import MachineLife, Record

GOES_WITHIN = timedelta(minutes=15)
"""How long a machine can outlast the decrease of the count that ends it."""


async def explain_gone(inquiry: Inquiry, life: MachineLife, answer: Answer) -> None:
    """Also serves a moment whose state is pruned, at which the machine may still have existed."""
    gone_at = life.gone_at if life.gone_at and life.gone_at <= inquiry.now else None
    name = f"Node {life.node}" if life.node else f"Machine {life.machine}"
    subject = f"{name}, of {life.group_name},"
    answer.status = "gone" if gone_at else "unknown"
    answer.say(
        f"{subject} went at {moment(gone_at)}." if gone_at else f"{subject} was still there."
    )
    request, outcome = await _last_removal(inquiry, life)
    if request:
        answer.say(
            f"{author(request)} asked for its removal at {moment(request.at)}, "
            f"because {explain_removal(request.event.reason)}.",
            request.event,
        )
        await say_roll_start(inquiry, request.event.reason, answer)
    if outcome and isinstance(outcome.event, RemovalAborted):
        cause = explain_abort(outcome.event.reason)
        answer.say(f"That was given up at {moment(outcome.at)}, because {cause}.", outcome.event)
    if gone_at and request is None and life.removed_by:
        answer.say(f"Tidemark ({life.removed_by}) removed it, on a request before this log.")
    elif gone_at and not (outcome and isinstance(outcome.event, DeletionSent)):
        answer.say("Tidemark did not delete it.")
        await _say_likely_cause(inquiry, life, gone_at, answer)


async def explain_unmanaged_gone(inquiry: Inquiry, name: str, answer: Answer) -> None:
    end = await inquiry.records.last([NodesChanged], name, lambda e: name in e.gone, observed=True)
    if end is None:
        raise inquiry.unknown("node", name, inquiry.state.nodes)
    answer.status = "gone"
    answer.say(f"Node {name} went at {moment(end.at)}.")
    answer.say("It was in no group that Tidemark sizes, and Tidemark did not delete it.")


async def _last_removal(inquiry: Inquiry, life: MachineLife) -> tuple[Record | None, Record | None]:
    records = inquiry.records
    request = await records.last(
        [RemovalRequested], life.machine, lambda event: event.machine == life.machine
    )
    if request is None or request.at < life.seen_at:
        return None, None
    name = request.event.id
    return request, await records.last([DeletionSent, RemovalAborted], name, lambda e: e.id == name)


async def _say_likely_cause(
    inquiry: Inquiry, life: MachineLife, gone_at: datetime, answer: Answer
) -> None:
    records = replace(inquiry.records, at=gone_at + NOTICED_WITHIN)
    kinds = (ForeignWriteSeen, RemovalFinished)
    for record in await records.latest(kinds, RECENT, group=life.group_name):
        event = record.event
        if isinstance(event, RemovalFinished):
            if life.machine in event.collateral:
                answer.say("The provider took it along with one that Tidemark did delete.", event)
                return
        elif event.after < event.before and gone_at - record.at <= GOES_WITHIN:
            answer.say(f"At {moment(record.at)}, {describe_change(inquiry.state, record)}.", event)
            return
    # A rollout's last machine can outlast its hold.
    rollout = await rollout_at(records, life.group_name, gone_at)
    if rollout := rollout or await rollout_at(records, life.group_name, gone_at - NOTICED_WITHIN):
        answer.say(f"A rollout was replacing its group's machines ({rollout.event.hold.detail}).")
    else:
        answer.advise("Look in the provider's own log: an interruption, a health check, a person.")
