"""What a machine was bought for."""

from datetime import datetime, timedelta

from events import intents, outcomes
from events.groups import Machine
from events.state import State
from services.history.why.groups import option
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deed
from services.history.why.records import Record, Records
from services.moments import moment
from services.roller_coordinator.holds import ROLLOUT

NOTICED_WITHIN = timedelta(seconds=30)
"""Someone else's write can be logged after the machine that it brought or took."""
HELD_WITHIN = timedelta(seconds=1)
RECENT = 200

_GROWTH = (
    intents.GroupAdopted,
    intents.FloorRaised,
    intents.ClaimTaken,
    intents.RemovalRequested,
    outcomes.ForeignWriteSeen,
)


async def say_origin(inquiry: Inquiry, state: State, machine: Machine, answer: Answer) -> None:
    """Providers do not say which request a machine answers, so this goes by order in time."""
    seen_at = state.machine_seen_at[machine.name]
    records = Records(inquiry.records.log, inquiry.records.position, seen_at + NOTICED_WITHIN)
    found = await records.latest(_GROWTH, RECENT, group=machine.group)
    growth = [record for record in found if _adds_machines(record.event)]
    limit = seen_at - option(state, machine.group, "max_node_provision_time")
    recent = [r for r in growth if limit <= r.at <= seen_at and not _is_adoption(r)]
    rollout = await rollout_at(records, machine.group, seen_at)
    before = [record for record in recent if not _was_filled(state, machine, record)]
    if rollout:
        # A rollout takes old machines away, which makes an earlier request look unfilled.
        before = [record for record in before if record.at >= rollout.at]
    late = [r for r in reversed(growth) if _is_foreign(r) and r.at > seen_at]
    adoption = next(filter(_is_adoption, growth), None)
    if adoption and seen_at <= adoption.at:
        answer.say(f"It was there when Tidemark began to size its group, at {moment(adoption.at)}.")
    elif cause := next(iter(before + late), None):
        answer.say(f"It was made at {moment(seen_at)}, after {deed(state, cause)}.", cause.event)
    elif rollout:
        detail = rollout.event.hold.detail
        answer.say(f"It was made at {moment(seen_at)}, in a rollout ({detail}).", rollout.event)
    else:
        answer.say(
            f"It was first seen at {moment(seen_at)}, when the history shows no request for a "
            "machine. A provider makes such machines to replace ones that failed."
        )


async def rollout_at(records: Records, group: str, at: datetime) -> Record | None:
    """The hold for someone else's rollout that stood then. It can be logged a little late."""
    for record in await records.latest(
        [intents.HoldPlaced, intents.HoldLifted], RECENT, group=group
    ):
        if isinstance(record.event, intents.HoldPlaced):
            if record.event.hold.name == ROLLOUT and record.at <= at + HELD_WITHIN:
                return record
        elif record.event.hold == ROLLOUT and record.at < at:
            return None
    return None


def _adds_machines(event: object) -> bool:
    if isinstance(event, outcomes.ForeignWriteSeen):
        return event.after > event.before
    return not isinstance(event, intents.RemovalRequested) or event.payer == intents.NOBODY


def _is_adoption(record: Record) -> bool:
    return isinstance(record.event, intents.GroupAdopted)


def _is_foreign(record: Record) -> bool:
    return isinstance(record.event, outcomes.ForeignWriteSeen)


def _was_filled(state: State, machine: Machine, record: Record) -> bool:
    """Whether the group had all that it wanted before this machine came."""
    seen_at = state.machine_seen_at
    names = state.machines_in[machine.group]
    earlier = sum(seen_at[name] < seen_at[machine.name] for name in names)
    is_replacement = isinstance(record.event, intents.RemovalRequested)
    return not is_replacement and earlier >= (record.desired or 0)
