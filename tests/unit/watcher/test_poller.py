"""The poller on a virtual clock."""

import asyncio
from collections import defaultdict
from contextlib import nullcontext
from itertools import pairwise
from types import SimpleNamespace

import pytest

from events.workloads import (
    Loss,
    LossKind,
    Metric,
    ReadingsChanged,
    Ref,
    SleepRules,
    Workload,
    WorkloadPhase,
    WorkloadsChanged,
)
from services.kube.workloads.metrics import TIMEOUT_S, Sample, stretched_interval_s
from services.watcher.tables import Table
from services.watcher.workloads.poller import MetricPoller
from tests.sim.loop import VirtualLoop
from tests.unit.builders import NOON, Cluster


def poll(metrics, until_s, phase=WorkloadPhase.ASLEEP, value=lambda now: 0, rules=None, **settings):
    """A workload for each name. Returns when each metric was read, and what was to be logged."""
    cluster, loop = Cluster(**settings), VirtualLoop()
    reads, changes = defaultdict(list), []
    for number, name in enumerate(metrics):
        ref, usual = Ref("apps", "Deployment", "a", str(number)), SleepRules("hpa", (Metric(name),))
        cluster.append(WorkloadsChanged((Workload(ref.whole, ref, rules or usual, phase),)))

    async def read(question):
        reads[question.name].append(loop.now)
        is_hung = question.name.startswith("hung")
        await asyncio.sleep(TIMEOUT_S if is_hung else 0.01)
        return Loss(LossKind.FAILED) if is_hung else (Sample(value(loop.now), NOON),)

    follower = SimpleNamespace(listening=nullcontext)
    term = SimpleNamespace(state=cluster.state, now=lambda: NOON, follower=follower)
    table = Table(ReadingsChanged, cluster.state, lambda: changes.append(loop.now))
    loop.spawn(MetricPoller(term, SimpleNamespace(read=read), table).run())
    loop.run_until(until_s)
    loop.close()
    return SimpleNamespace(reads=reads, changes=changes, state=cluster.state)


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def test_identical_queries_are_shared():
    polled = poll(["jobs"] * 30, until_s=9)

    assert (len(polled.reads["jobs"]), len(polled.changes)) == (5, 30)


def test_past_the_cap_every_interval_stretches_alike():
    polled = poll([f"m{n}" for n in range(50)], until_s=30, metric_requests_per_second=10)

    assert min(gaps(sorted(at for times in polled.reads.values() for at in times))) > 0.099
    assert {round(gap, 1) for times in polled.reads.values() for gap in gaps(times)} == {5}
    state = polled.state
    assert stretched_interval_s(state.workloads.values(), state.settings) == pytest.approx(5)


def test_metrics_that_hang_delay_no_other():
    few = poll([*(f"hung{n}" for n in range(40)), "jobs"], until_s=30).reads["jobs"]
    many = poll([*(f"hung{n}" for n in range(140)), "jobs"], until_s=60).reads["jobs"]

    assert max(gaps(few)) < 2.1
    assert len(many) > 20 and max(gaps(many)) < 2.1


def test_a_queue_that_only_changes_its_length_is_logged_once():
    polled = poll(["jobs"], 200, WorkloadPhase.AWAKE, value=lambda now: int(now + 1) * (now < 100))

    assert len(polled.changes) == 2
    assert max(gaps(polled.reads["jobs"])) == pytest.approx(15, abs=0.1)


def test_a_sleepers_queue_that_stays_under_its_threshold_is_logged_once():
    rules = SleepRules("hpa", (Metric("jobs", per_replica_milli=1, activation_milli=99),), 1, 99)

    assert len(poll(["jobs"], 60, value=int, rules=rules).changes) == 1
