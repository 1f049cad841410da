"""Wakes what Tidemark put to sleep, and nothing else."""

from collections.abc import Sequence
from datetime import timedelta

from events.entries import Event
from events.state import State
from events.workload_lives import WorkloadLife
from events.workloads import (
    MetricActive,
    MetricLost,
    OptedOut,
    Readings,
    SleepRules,
    StoodAside,
    WakeReason,
    WakeRequested,
    Workload,
    WorkloadPhase,
)
from services.common.clock import Clock

SETTLING = timedelta(seconds=30)
"""How long the watcher gets to show what became of a request, before it is made again."""
MOST_AT_ONCE = 200


def wakes(state: State, clock: Clock) -> Sequence[Event]:
    """The wakes that are due. They are logged in one decision with the floors that they raise."""
    if not state.workloads or state.orders.is_hands_off():
        return ()
    lives = state.workload_lives.of
    asleep = (each for each in state.workloads.values() if each.phase is WorkloadPhase.ASLEEP)
    due = (_wake(state, each, lives[each.name], clock) for each in asleep)
    return [wake for wake in due if wake][:MOST_AT_ONCE]


def _wake(
    state: State, workload: Workload, life: WorkloadLife, clock: Clock
) -> WakeRequested | None:
    rules = workload.rules
    if rules and (rules.paused or (rules.are_ours and not (life.is_active or life.lost_since))):
        return None
    if life.request or clock.within(SETTLING, life.settled_at):
        return None
    if rules is None:
        return WakeRequested(workload.name, workload.fallback, (OptedOut(),), workload.pod)
    readings = state.readings.get(workload.name) or Readings(workload.name)
    if reasons := _reasons(rules, readings, life, clock):
        return WakeRequested(workload.name, rules.size_for(readings.values), reasons, workload.pod)
    return None


def _reasons(
    rules: SleepRules, readings: Readings, life: WorkloadLife, clock: Clock
) -> tuple[WakeReason, ...]:
    if not rules.are_ours:
        return (StoodAside(rules.refusal),)
    values, timeout = readings.values, rules.wake_after_loss
    active = {
        each.label: MetricActive(each.label, values[each.label], each.activation_milli)
        for each in rules.metrics
        if each.is_active(values.get(each.label, 0))
    }
    # An unreadable queue may be full, and doubt resolves upward.
    if not active and life.lost_since and timeout and clock.reached(life.lost_since + timeout):
        return tuple(MetricLost(*each, life.lost_since) for each in readings.losses.items())
    return tuple(active.values())
