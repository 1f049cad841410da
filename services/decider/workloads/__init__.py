"""Which workloads sleep and wake."""

from collections.abc import Sequence

from events.entries import Event
from events.state import State
from services.common.clock import Clock
from services.decider.workloads.arrivals import finished_wakes, waking_pods
from services.decider.workloads.records import records
from services.decider.workloads.sleeping import sleep_requests
from services.decider.workloads.waking import wakes

__all__ = ["sleeps", "wakes", "waking_pods"]


def sleeps(state: State, clock: Clock) -> Sequence[Event]:
    """Every other decision about workloads. Asked once growth has nothing to say."""
    return [*records(state), *finished_wakes(state, clock)] or sleep_requests(state, clock)
