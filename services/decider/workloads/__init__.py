"""Which workloads sleep and wake."""

from collections.abc import Sequence

from events.entries import Event
from events.state import State
from services.common.clock import Clock
from services.decider.workloads.pods import finished_wakes, waking_pods
from services.decider.workloads.sleeping import records, sleep_requests
from services.decider.workloads.waking import wakes

__all__ = ["sleeps", "wakes", "waking_pods"]


def sleeps(state: State, clock: Clock) -> Sequence[Event]:
    """Every decision about workloads other than a wake. It is asked once no floor needs raising."""
    return [*records(state), *finished_wakes(state, clock)] or sleep_requests(state, clock)
