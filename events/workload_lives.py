"""What the log remembers of each workload: its timers, and the request that is open.

A workload's phase is always the one that the watcher saw. A request ends when the phase changes.
"""

from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from events import workloads
from events.base import Fact, Value
from events.intents import LogRewound
from events.orders import OutageEnded
from events.workloads import Readings, SleepRequested, WakeRequested, Workload, WorkloadPhase

RESETS_TO_CONTEST = 3
RESET_MEMORY = timedelta(hours=3)
CONTESTED_FOR = timedelta(hours=1)


class Resets(Value, frozen=True):
    """How many sleeps in a row one writer has undone, each soon after the last."""

    by: str
    count: int
    at: datetime


class WorkloadLife(Value, frozen=True):
    """One workload's timers, its open request, and its latest sleep."""

    since: datetime
    """When the workload entered its phase, or was first seen."""
    changed_at: datetime
    """No idleness counts from before this: first sight, a wake, or a sleep that was given up."""
    idle_since: datetime | None = None
    lost_since: datetime | None = None
    is_active: bool = False
    request: SleepRequested | WakeRequested | None = None
    requested_at: datetime | None = None
    settled_at: datetime | None = None
    """When the actuator ended a request, while the watcher has shown nothing of it."""
    refused: str = ""
    """The API server's message, if it refused the last write."""
    wake: WakeRequested | None = None
    """The wake request that ends the latest sleep."""
    expects_pods: bool = False
    pod_price: float | None = None
    sleep: workloads.WorkloadSlept | None = None
    """The sleep whose end is yet to be recorded."""
    resets: Resets | None = None
    sleeps: int = 0
    wakes: int = 0

    @property
    def contested_until(self) -> datetime | None:
        resets = self.resets
        return resets.at + CONTESTED_FOR if resets and resets.count >= RESETS_TO_CONTEST else None


class WorkloadLives(msgspec.Struct):
    """The fold of all workloads' events."""

    of: dict[str, WorkloadLife] = {}
    """By workload. An entry outlasts its workload until the end of its sleep is recorded."""

    def see(
        self, old: Workload | None, new: Workload | None, readings: Readings | None, at: datetime
    ) -> None:
        if new:
            life = self.of.get(new.name) or WorkloadLife(at, at)
            life = _changed(life, old, new, at) if old else replace(life, since=at, changed_at=at)
            self.of[new.name] = _read(life, new, readings, at)
        elif old and (life := self.of[old.name]).sleep:
            self.of[old.name] = WorkloadLife(at, at, wake=life.wake, sleep=life.sleep)
        elif old:
            del self.of[old.name]

    def read(self, workload: Workload, readings: Readings | None, at: datetime) -> None:
        self.of[workload.name] = _read(self.of[workload.name], workload, readings, at)

    def apply(self, event: Fact, known: dict[str, Workload], at: datetime) -> None:
        if isinstance(event, LogRewound | OutageEnded):
            # A workload may have woken meanwhile, and this log would not have it.
            self.of = {k: replace(v, request=None, changed_at=at) for k, v in self.of.items()}
        elif isinstance(event, workloads.WorkloadFact) and (life := self.of.get(event.workload)):
            if workload := known.get(event.workload):
                self.of[event.workload] = _follow(life, workload, event, at)
            elif isinstance(event, workloads.WorkloadWoke):
                del self.of[event.workload]


def _changed(life: WorkloadLife, old: Workload, new: Workload, at: datetime) -> WorkloadLife:
    if old.rules != new.rules:
        life = _rules_changed(life, old, new, at)
    if old.phase is new.phase:
        return life
    life = replace(life, since=at, request=None, settled_at=None, refused="")
    if new.is_sleeping:
        return replace(life, wake=None, expects_pods=False)
    is_undone = (
        old.phase is WorkloadPhase.ASLEEP and new.phase is WorkloadPhase.AWAKE and not life.wake
    )
    if is_undone and new.marked and new.writer == workloads.HPA_CONTROLLER:
        return life  # The HPA controller wrote a count from before the sleep.
    if is_undone and not new.marked:
        life = _reset(life, new, new.writer, at)
    return replace(life, changed_at=at)


def _rules_changed(life: WorkloadLife, old: Workload, new: Workload, at: datetime) -> WorkloadLife:
    if new.is_paused and isinstance(life.request, WakeRequested):
        life = replace(life, request=None, wake=None, expects_pods=False, refused="")
    elif isinstance(life.request, SleepRequested):
        life = replace(life, request=None)
    life = replace(life, settled_at=None)
    same_signal = old.rules and new.rules and old.rules.metrics == new.rules.metrics
    return life if same_signal else replace(life, changed_at=at)


def _read(
    life: WorkloadLife, workload: Workload, readings: Readings | None, at: datetime
) -> WorkloadLife:
    metrics = workload.rules.metrics if workload.rules else ()
    values, losses = (readings.values, readings.losses) if readings else ({}, {})
    known = [each for each in metrics if each.label in values]
    is_active = any(each.is_active(values[each.label]) for each in known)
    is_idle = bool(metrics) and len(known) == len(metrics) and not is_active
    is_lost = any(each.label in losses for each in metrics)
    if (
        life.refused
        and workload.phase is WorkloadPhase.AWAKE
        and (workload.is_paused or not is_idle)
    ):
        life = replace(life, refused="", settled_at=None)  # No sleep is wanted any more.
    return replace(
        life,
        is_active=is_active,
        idle_since=(life.idle_since or at) if is_idle else None,
        lost_since=(life.lost_since or at) if is_lost else None,
        request=life.request if is_idle or isinstance(life.request, WakeRequested) else None,
    )


def _follow(
    life: WorkloadLife, workload: Workload, event: workloads.WorkloadFact, at: datetime
) -> WorkloadLife:
    match event:
        case SleepRequested() if workload.phase is WorkloadPhase.AWAKE and life.idle_since:
            return replace(life, request=event, requested_at=at, pod_price=event.pod_price)
        case WakeRequested() if workload.phase is WorkloadPhase.ASLEEP and not workload.is_paused:
            return replace(life, request=event, requested_at=at, wake=event, expects_pods=True)
        case workloads.WorkloadScaled() if _is_open(life, event.replicas):
            return replace(life, request=None, settled_at=at, refused="")
        case workloads.ScaleAbandoned(replicas=0) if _is_open(life, 0):
            return replace(life, request=None, changed_at=at)
        case workloads.ScaleAbandoned() if _is_open(life, event.replicas):
            return replace(life, request=None, settled_at=at, wake=None, expects_pods=False)
        case workloads.ScaleRefused() if _is_open(life, event.replicas):
            life = replace(life, refused=event.detail)
            return life if event.replicas else replace(life, request=None, settled_at=at)
        case workloads.SleepOverridden():
            return _reset(replace(life, request=None, settled_at=None), workload, event.by, at)
        case workloads.WorkloadSlept():
            return replace(life, sleep=event, sleeps=life.sleeps + 1)
        case workloads.WorkloadWoke():
            return replace(life, sleep=None, wakes=life.wakes + 1)
        case workloads.WakeFinished():
            return replace(life, expects_pods=False)
    return life


def _is_open(life: WorkloadLife, replicas: int) -> bool:
    """Whether the request still stands. The watcher may see a write before it is reported."""
    return isinstance(life.request, WakeRequested if replicas else SleepRequested)


def _reset(life: WorkloadLife, workload: Workload, by: str, at: datetime) -> WorkloadLife:
    if by in (workloads.TIDEMARK, workloads.HPA_CONTROLLER):
        return life
    memory = RESET_MEMORY + (workload.rules.idle_time if workload.rules else timedelta(0))
    last = life.resets
    if last and life.requested_at and last.at > life.requested_at:
        return life  # The watcher and the actuator have both reported this reset.
    count = last.count + 1 if last and last.by == by and at - last.at < memory else 1
    return replace(life, resets=Resets(by, count, at), changed_at=at)
