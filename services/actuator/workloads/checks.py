"""Reads a workload's HPA and metrics again, just before it is put to sleep or woken."""

import asyncio

from events.workloads import Loss, SleepRules, Workload, WorkloadPhase
from services.actuator.pauses import annotated_pause
from services.kube.client import Denied, Kube
from services.kube.workloads.hpas import HPAS, Hpa, WireHpa, read_hpa
from services.kube.workloads.metrics import MetricQuery, MetricsClient, judge
from services.kube.workloads.targets import Target
from services.runtime.leading import LeaderSession

_PAUSED = "the cluster is paused"


async def objection(
    session: LeaderSession, kube: Kube, metrics: MetricsClient, workload: Workload, target: Target
) -> str | None:
    """Why the workload must not be put to sleep after all, if there is a reason."""
    rules, namespace = workload.rules, workload.target.namespace
    is_same = (workload.phase, workload.replicas) == (WorkloadPhase.AWAKE, target.replicas)
    if not (is_same and rules and rules.are_ours) or target.is_marked:
        return "its count has changed"
    if target.deletes_volumes:
        return "a zero would delete its volumes"
    if not session.state.view.is_fresh(session.now()):
        return "the watcher, which is to wake it, has not confirmed its view lately"
    hpa = await _read_hpa(kube, workload)
    if not hpa or (hpa.target, hpa.rules) != (workload.target, rules) or rules.paused:
        return "its HPA has changed"
    if await annotated_pause(kube):
        return _PAUSED
    busy = await _busy(session, metrics, namespace, rules)
    await session.follower.catch_up()  # A metric can take seconds to read.
    return _PAUSED if session.state.orders.pause_on() else busy


async def is_paused(kube: Kube, workload: Workload) -> bool:
    """False if the HPA may not be read, since that must not keep its target asleep."""
    try:
        hpa = await _read_hpa(kube, workload)
    except Denied:
        return False
    return bool(hpa and hpa.target == workload.target and hpa.rules and hpa.rules.paused)


async def _read_hpa(kube: Kube, workload: Workload) -> Hpa | None:
    key = workload.rules and f"{workload.target.namespace}/{workload.rules.hpa}"
    wire = await kube.find(HPAS.path(key), WireHpa) if key else None
    return read_hpa(wire) if wire else None


async def _busy(
    session: LeaderSession, metrics: MetricsClient, namespace: str, rules: SleepRules
) -> str | None:
    queries = (MetricQuery.of(namespace, metric) for metric in rules.metrics)
    answers = await asyncio.gather(*map(metrics.read, queries))
    for metric, answer in zip(rules.metrics, answers, strict=True):
        value = judge(answer, metric, rules.max_age, session.now())
        if isinstance(value, Loss):
            return f"{metric.label} cannot be read"
        if metric.is_active(value):
            return f"{metric.label} is active"
    return None
