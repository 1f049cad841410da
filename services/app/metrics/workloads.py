"""Gauges and counters of the workloads that may scale to zero."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily

from events.orders import PAUSED
from events.state import State
from events.workloads import WakeRequested, WorkloadPhase
from services.app.metrics.families import gauge, gauges
from services.common.clock import Clock
from services.explanations.workloads import scale_to_zero_status
from services.kube.workloads.metrics import stretched_interval_s

_EACH = ("workload",)


def workload_gauges(state: State, now: datetime) -> Iterator[Metric]:
    workloads, lives = state.workloads, state.workload_lives.of
    phases = Counter(each.shown_phase for each in workloads.values())
    by_phase = {str(phase): phases[phase] for phase in (*WorkloadPhase, PAUSED)}
    yield gauges("tidemark_workloads", "Workloads that may sleep.", ("phase",), by_phase)
    asleep = {name: each.is_sleeping for name, each in workloads.items()}
    yield gauges("tidemark_workload_asleep", "1 while it sleeps at zero.", _EACH, asleep)
    yield _counts("sleeps", {name: life.sleeps for name, life in lives.items()})
    yield _counts("wakes", {name: life.wakes for name, life in lives.items()})
    yield from _troubles(state, now)
    yield gauge(
        "tidemark_workload_hourly_saving",
        "An estimate of what the pods of sleeping workloads would cost an hour.",
        sum(life.sleep.hourly_saving for life in lives.values() if life.sleep),
    )
    yield gauge(
        "tidemark_metric_poll_interval_seconds",
        "Between two reads of a sleeping workload's metric, as the cap on requests stretches it.",
        stretched_interval_s(workloads.values(), state.settings),
    )


def _troubles(state: State, now: datetime) -> Iterator[Metric]:
    standings = {
        name: scale_to_zero_status(state, w, Clock(now)) for name, w in state.workloads.items()
    }
    yield gauges(
        "tidemark_workload_trouble",
        "1 while its HPA's condition is false.",
        ("workload", "reason"),
        {(name, each.reason): 1 for name, each in standings.items() if each.is_trouble},
    )
    pending = {
        name: max(0, (now - life.requested_at).total_seconds())
        for name, life in state.workload_lives.of.items()
        if isinstance(life.request, WakeRequested) and life.requested_at
    }
    meaning = "For how long a wake has been decided and not written."
    yield gauges("tidemark_workload_wake_pending_seconds", meaning, _EACH, pending)


def _counts(what: str, values: Mapping[str, int]) -> Metric:
    meaning = f"Its {what} since the log first had it."
    family = CounterMetricFamily(f"tidemark_workload_{what}", meaning, labels=_EACH)
    for name, value in values.items():
        family.add_metric([name], value)
    return family
