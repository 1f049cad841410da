"""The pace of removals: how many run at once, and how long a failed one holds off the next."""

from datetime import datetime, timedelta

from events.groups import Machine
from events.intents import RemovalRequested
from events.ledger import Stage
from events.reasons import RemovalReason
from events.state import State
from events.verdicts import MachineRecord
from services.cluster.ownership import needs_drain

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


class Parallelism:
    """How many more removals and drains may start. Decider and roller share these limits."""

    def __init__(self, state: State) -> None:
        self._state = state
        # A shadow's removals never end, so they must not count.
        removals = [] if state.settings.shadow else state.removals()
        draining = [each.request.node for each in removals if each.stage < Stage.DRAINED]
        self._removals = state.settings.max_scale_down_parallelism - len(removals)
        drains = sum(needs_drain(state, node) for node in draining)
        self._drains = state.settings.max_drain_parallelism - drains

    def allows(self, node: str) -> bool:
        """`node` is empty for a machine that has none."""
        return self._removals > 0 and (self._drains > 0 or not needs_drain(self._state, node))

    def request(
        self, name: str, machine: Machine, node: str, payer: str, reason: RemovalReason
    ) -> RemovalRequested:
        """Count one more removal, and return the event that requests it."""
        self._removals -= 1
        self._drains -= needs_drain(self._state, node)
        pods = tuple(self._state.pods_on[node]) if node else ()
        return RemovalRequested(
            machine.group, name, machine.name, machine.uid, node, payer, reason, pods
        )
