"""Puts idle workloads to sleep, and records each sleep and its end."""

from collections.abc import Iterator
from datetime import datetime

from events.shapes import Shape
from events.state import State
from events.workload_lives import WorkloadLife
from events.workloads import (
    LostSight,
    ScaledUp,
    SleepRequested,
    Workload,
    WorkloadPhase,
    WorkloadSlept,
    WorkloadWoke,
)
from services.cluster.commitments import Commitments
from services.cluster.groups import unclassified_groups
from services.cluster.ownership import node_of
from services.cluster.prices import worth_of
from services.common.clock import Clock
from services.decider.workloads.pods import WorkloadPods
from services.decider.workloads.waking import SETTLING
from services.policies.values import HIGHEST_PRICE

MOST_AT_ONCE = 50


def sleep_requests(state: State, clock: Clock) -> list[SleepRequested]:
    if not state.workloads or not state.view.is_fresh(clock.now) or state.orders.pause_on():
        return []
    lives = state.workload_lives.of
    awake = (each for each in state.workloads.values() if each.phase is WorkloadPhase.AWAKE)
    due = [each for each in awake if _is_due(state, each, lives[each.name], clock)]
    workload_pods = WorkloadPods(state)
    return [_request(state, each, workload_pods) for each in due[:MOST_AT_ONCE]]


def idle_since(state: State, life: WorkloadLife) -> datetime | None:
    starts = life.idle_since, life.changed_at, state.view.unbroken_since
    return max(filter(None, starts)) if life.idle_since else None


def sleeps_at(state: State, workload: Workload, life: WorkloadLife) -> datetime | None:
    """When the workload will be put to sleep, if nothing changes."""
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


def _request(state: State, workload: Workload, workload_pods: WorkloadPods) -> SleepRequested:
    since = idle_since(state, state.workload_lives.of[workload.name])
    assert since is not None
    if newest := max(workload_pods.of(workload), key=lambda pod: pod.created, default=None):
        price = pod_price(state, state.shape_of(newest), newest.node)
        return SleepRequested(workload.name, since, state.shape_of(newest), price)
    return SleepRequested(workload.name, since)


def records(state: State) -> Iterator[WorkloadSlept | WorkloadWoke]:
    """The sleeps that have begun or ended, whoever brought that about, with what each saves."""
    for name, life in state.workload_lives.of.items():
        workload = state.workloads.get(name)
        if life.sleep is None:
            if workload and workload.is_sleeping:
                yield _slept(state, workload, life)
        elif not (workload and workload.is_sleeping):
            yield _woke(name, workload, life)


def pod_price(state: State, shape: Shape, node: str = "") -> float:
    """The pod's share of its node's price or, without that price, what its requests are worth."""
    price = worth_of(shape.requests, state.settings)
    machines = state.machines.values() if node in state.nodes else ()
    group = next((each.group for each in machines if node_of(state, each) is state.nodes[node]), "")
    if (of_node := state.verdicts.of(group).price) is not None:
        whole = worth_of(state.nodes[node].allocatable, state.settings)
        price = of_node * price / whole if price < whole else of_node
        commitments = Commitments(
            unclassified_groups(state), state.policies, lambda g: g.spec.count
        )
        price *= -commitments.unpaid_machines(group, -1)
    return round(min(price, HIGHEST_PRICE), 6) or 0.0


def _slept(state: State, workload: Workload, life: WorkloadLife) -> WorkloadSlept:
    replicas = max(1, workload.rules.min_replicas if workload.rules else workload.fallback)
    price = life.pod_price
    if price is None:
        price = pod_price(state, workload.pod.shape) if workload.pod else 0
    by_hpa = workload.phase is WorkloadPhase.IDLED
    return WorkloadSlept(workload.name, by_hpa, replicas, round(float(replicas * price), 6))


def _woke(name: str, workload: Workload | None, life: WorkloadLife) -> WorkloadWoke:
    is_awake = workload is not None and workload.phase is WorkloadPhase.AWAKE
    if life.wake and (is_awake or workload is None):
        return WorkloadWoke(name, life.wake.replicas, life.wake.reasons)
    if workload and is_awake:
        return WorkloadWoke(name, workload.replicas, (ScaledUp(workload.writer),))
    return WorkloadWoke(name, 0, (LostSight(),))
