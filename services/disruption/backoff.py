"""The pace of removals: how many run at once, and how long a failed one holds off the next."""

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


def drain_backoff_ends_at(state: State, group: str) -> datetime | None:
    """Until when no pod of the group is evicted to save money.

    The back-off begins with the second drain in a row that left a pod without room.
    """
    series = state.drain_history.series.get(group)
    if series is None or series.length < 2:
        return None
    length = FIRST_DRAIN_BACKOFF * (1 << min(series.length - 2, MOST_DOUBLINGS))
    return series.last_at + min(length, LONGEST_DRAIN_BACKOFF)
