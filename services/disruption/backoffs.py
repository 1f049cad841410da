"""How long a removal that went badly holds off the next, for its machine or its whole group."""

from datetime import datetime, timedelta

from events.groups import Machine
from events.state import State
from events.verdicts import MachineRecord

POSTPONEMENT = timedelta(seconds=2)
FIRST_DRAIN_BACKOFF = timedelta(minutes=20)
LONGEST_DRAIN_BACKOFF = timedelta(days=1)
MOST_DOUBLINGS = 10


def last_abort(state: State, machine: Machine) -> MachineRecord | None:
    """The record of the machine's latest removal, if that removal was aborted."""
    record = state.verdicts.machines.get(machine.name)
    return record if record and record.aborted_at and record.uid == machine.uid else None


def backoff_after(state: State, abort: MachineRecord) -> timedelta:
    """How long a machine stays after its removal was aborted. No other machine waits for it."""
    settings = state.settings
    after_failure = settings.scale_down_delay_after_failure if abort.failed else timedelta(0)
    return max(settings.unremovable_node_recheck_timeout, after_failure)


def drain_backoff_ends_at(state: State, group: str) -> datetime | None:
    """Until when no pod of the group is evicted to save money.

    The back-off begins with the second drain in a row that left a pod without room.
    """
    series = state.drain_history.series.get(group)
    if series is None or series.length < 2:
        return None
    length = FIRST_DRAIN_BACKOFF * (1 << min(series.length - 2, MOST_DOUBLINGS))
    return series.last_at + min(length, LONGEST_DRAIN_BACKOFF)
