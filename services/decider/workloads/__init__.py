"""Which workloads sleep and wake."""

from collections.abc import Sequence

from events.entries import Event
from events.state import State
from services.decider.expected import Expected
from services.scheduling.clock import Clock


def wakes(state: State, clock: Clock) -> Sequence[Event]:
    """They go in one decision with the machines that they need."""
    return ()


def waking_pods(state: State, clock: Clock, wakes: Sequence[Event]) -> list[Expected]:
    """The pods of these wakes, and of earlier ones, that have yet to appear."""
    return []


def sleeps(state: State, clock: Clock) -> Sequence[Event]:
    """Every other decision about workloads. Asked once growth has nothing to say."""
    return ()
