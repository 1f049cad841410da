"""Who last changed a group's size. A run of removals is told as one change."""

from collections import Counter
from itertools import groupby

from events import intents, outcomes
from events.wording import code_of, counted
from services.common.times import moment
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import author, describe_change
from services.history.why.records import Record

MOST_RECORDS = 2000
MOST_CHANGES = 6

_KINDS = (
    intents.GroupAdopted,
    intents.GroupReleased,
    intents.FloorRaised,
    intents.FloorLowered,
    intents.ClaimTaken,
    intents.ClaimEnded,
    intents.RemovalRequested,
    outcomes.ForeignWriteSeen,
    outcomes.DecrementOverwritten,
    outcomes.MachineDeleted,
)


async def say_writers(inquiry: Inquiry, group: str, answer: Answer) -> None:
    records = await inquiry.records.latest(_KINDS, MOST_RECORDS, group=group)
    requests = {r.event.id: r for r in records if isinstance(r.event, intents.RemovalRequested)}

    def asker(record: Record) -> str | int:
        if not isinstance(record.event, outcomes.MachineDeleted):
            return record.position
        return author(requests[record.event.id]) if record.event.id in requests else "Tidemark"

    runs = [(who, list(run)) for who, run in groupby(filter(_resizes, records), asker)]
    answer.say(
        "Last changes of size, latest first:" if runs else "The history has no change of it."
    )
    for who, run in runs[:MOST_CHANGES]:
        if isinstance(who, str):
            answer.say(f"  {moment(run[0].at)}: {who} {_removals(run, requests)}.")
        else:
            answer.say(
                f"  {moment(run[0].at)}: {describe_change(inquiry.state, run[0])}.", run[0].event
            )


def _resizes(record: Record) -> bool:
    match record.event:
        case outcomes.MachineDeleted(lowered=lowered):
            return lowered
        case intents.ClaimEnded(unfilled=unfilled):
            return unfilled > 0
    return not isinstance(record.event, intents.RemovalRequested)


def _removals(run: list[Record], requests: dict[str, Record]) -> str:
    known = (requests[each.event.id] for each in run if each.event.id in requests)
    kinds = Counter(code_of(request.event.reason).replace("_", " ") for request in known)
    why = ", ".join(kind if n == len(run) else f"{n} {kind}" for kind, n in kinds.items())
    after, since = run[0].desired or 0, f", starting {moment(run[-1].at)}" if run[1:] else ""
    removed = f"{counted(len(run), 'machine')}{why and f' ({why})'}"
    return f"took it from {after + len(run)} to {after} by removing {removed}{since}"
