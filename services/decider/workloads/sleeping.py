"""Puts to sleep what has been idle for long enough."""

from datetime import datetime

from events.state import State
from events.workload_lives import WorkloadLife
from events.workloads import Phase, SleepRequested, Workload
from services.common.clock import Clock
from services.decider.workloads.members import Members
from services.decider.workloads.records import pod_price
from services.decider.workloads.waking import SETTLING

MOST_AT_ONCE = 50


def sleep_requests(state: State, clock: Clock) -> list[SleepRequested]:
    if not state.workloads or not state.view.is_fresh(clock.now) or state.orders.pause_on():
        return []
    lives = state.workload_lives.of
    awake = (each for each in state.workloads.values() if each.phase is Phase.AWAKE)
    due = [each for each in awake if _is_due(state, each, lives[each.name], clock)]
    members = Members(state)
    return [_request(state, each, members) for each in due[:MOST_AT_ONCE]]


def idle_since(state: State, life: WorkloadLife) -> datetime | None:
    starts = life.idle_since, life.changed_at, state.view.unbroken_since
    return max(filter(None, starts)) if life.idle_since else None


def sleeps_at(state: State, workload: Workload, life: WorkloadLife) -> datetime | None:
    """If nothing changes."""
    rules, since = workload.rules, idle_since(state, life)
    if not (since and rules and rules.are_ours) or rules.paused:
        return None
    # Above its minimum, the HPA still remembers larger sizes, and would jump back to one after a
    # quick wake. Waiting also spares the pods that its window is meant to keep.
    is_held = workload.replicas > rules.min_replicas
    wait = max(rules.idle_time, rules.window) if is_held else rules.idle_time
    settled = life.settled_at and life.settled_at + SETTLING
    return max(filter(None, (since + wait, life.contested_until, settled)))


def _is_due(state: State, workload: Workload, life: WorkloadLife, clock: Clock) -> bool:
    if life.request or workload.marked:
        return False
    moment = sleeps_at(state, workload, life)
    return moment is not None and clock.reached(moment)


def _request(state: State, workload: Workload, members: Members) -> SleepRequested:
    since = idle_since(state, state.workload_lives.of[workload.name])
    assert since is not None
    if newest := max(members.of(workload), key=lambda pod: pod.created, default=None):
        price = pod_price(state, state.shape_of(newest), newest.node)
        return SleepRequested(workload.name, since, state.shape_of(newest), price)
    return SleepRequested(workload.name, since)
