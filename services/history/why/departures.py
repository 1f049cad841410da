"""`why node`, for one that is gone: who removed it, and why."""

from datetime import timedelta

from events import intents, outcomes
from events.groups import Machine
from events.observations import MachinesChanged, NodesChanged
from events.state import State
from services.explanations import explain_abort, explain_removal
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.origins import NOTICED_WITHIN, RECENT, rollout_at, say_origin
from services.history.why.phrases import author, deed
from services.history.why.records import Record, Records, is_called
from services.moments import moment
from store import past

GOES_WITHIN = timedelta(minutes=15)
"""How long after a lower count its machine can still be there."""


async def explain_gone(inquiry: Inquiry, name: str, answer: Answer) -> None:
    records = inquiry.records
    request = await records.last(
        [intents.RemovalRequested], name, lambda e: e.node == name or is_called(e.machine, name)
    )
    end = await records.last([NodesChanged], name, lambda e: name in e.gone, observed=True)
    end = end or await records.last(
        [MachinesChanged], name, lambda e: any(is_called(m, name) for m in e.gone), observed=True
    )
    if not (request or end):
        raise inquiry.unknown("node", name, inquiry.state.nodes)
    answer.status = "gone"
    outcome = request and await records.last(
        [outcomes.MachineDeleted, outcomes.RemovalAborted],
        request.event.id,
        lambda event: event.id == request.event.id,
    )
    state, machine = await _last_seen(inquiry, name, request, end, outcome)
    if request and outcome and isinstance(outcome.event, outcomes.MachineDeleted):
        _say_removed(name, request, outcome, answer)
    elif end:
        answer.say(f"Node {name} went at {moment(end.at)}. Tidemark did not ask for that.")
        await _say_suspect(inquiry, machine, end, answer)
    elif request:
        _say_attempt(name, request, outcome, answer)
    if machine:
        await say_origin(inquiry, state, machine, answer)


async def _last_seen(
    inquiry: Inquiry, name: str, request: Record | None, end: Record | None, outcome: Record | None
) -> tuple[State, Machine | None]:
    """The state in which it was last whole, if that is still kept."""
    last = request if outcome and isinstance(outcome.event, outcomes.MachineDeleted) else end
    if last is None or last.position <= inquiry.known.first:
        return inquiry.state, None
    state = await past.state_at(inquiry.records.log, last.position - 1)
    for machine in state.machines.values():
        if is_called(machine.name, name) or (
            (node := state.node_of(machine)) and node.name == name
        ):
            return state, machine
    return state, None


def _say_removed(name: str, request: Record, deletion: Record, answer: Answer) -> None:
    event = request.event
    answer.say(
        f"Node {name}, of {event.group}, was deleted at {moment(deletion.at)}. {author(request)} "
        f"asked for that at {moment(request.at)}, because {explain_removal(event.reason)}.",
        event,
    )


def _say_attempt(name: str, request: Record, abort: Record | None, answer: Answer) -> None:
    answer.status = "unknown"
    cause = explain_removal(request.event.reason)
    answer.say(
        f"{author(request)} asked to remove node {name} at {moment(request.at)}, because {cause}.",
        request.event,
    )
    if abort:
        cause = explain_abort(abort.event.reason)
        answer.say(f"That was given up at {moment(abort.at)}, because {cause}.", abort.event)
    answer.say("The log holds nothing later about it.")


async def _say_suspect(
    inquiry: Inquiry, machine: Machine | None, end: Record, answer: Answer
) -> None:
    records = Records(inquiry.records.log, inquiry.records.position, end.at + NOTICED_WITHIN)
    kinds = [outcomes.ForeignWriteSeen, outcomes.MachineDeleted]
    for record in await records.latest(kinds, RECENT, group=machine.group) if machine else ():
        event = record.event
        if machine and machine.name in getattr(event, "collateral", ()):
            answer.say("The provider took it along with a machine that Tidemark deleted.", event)
            return
        is_cut = isinstance(event, outcomes.ForeignWriteSeen) and event.after < event.before
        if is_cut and end.at - record.at <= GOES_WITHIN:
            answer.say(f"At {moment(record.at)}, {deed(inquiry.state, record)}.", event)
            return
    if machine and (rollout := await rollout_at(records, machine.group, end.at)):
        detail = rollout.event.hold.detail
        answer.say(f"A rollout was replacing its group's machines ({detail}).", rollout.event)
    else:
        answer.advise("Look in the provider's own log: an interruption, a health check, a person.")
