import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from events import workloads as told
from events.cluster import PodPhase, Volume, VolumeClaim
from events.entries import Entry, encode
from events.intents import FloorRaised, LogRewound
from events.observations import NamedShape
from events.orders import CLUSTER, Pause, PauseOrdered
from events.workloads import (
    Loss,
    LossKind,
    Metric,
    Readings,
    Ref,
    SleepRefusal,
    SleepRefusalKind,
    SleepRequested,
    SleepRules,
    WakeRequested,
    Workload,
    WorkloadPhase,
)
from services.actuator.workloads.checks import objection
from services.app.metrics.workloads import workload_gauges
from services.common.clock import Clock
from services.decider import Decider
from services.decider.workloads.pods import MOST_EXPECTED
from services.explanations.workloads import scale_to_zero_status
from services.history.export.redaction import NameCollector, Redaction
from tests.unit.builders import ZONE, Cluster, in_zone, minutes, of_kind, seconds, selector, shape

NAME = "Deployment/default/worker"
JOBS = Metric("jobs", per_replica_milli=10_000)
LAG = Metric("lag", activation_milli=5000)
POD = shape(cpu=3, app="worker")


class Worker(Cluster):
    def __init__(self, phase=WorkloadPhase.ASLEEP, replicas=1, pod=POD, group=True, **rules):
        super().__init__()
        if group:
            self.group("a")
        rules = SleepRules("worker", **{"metrics": (JOBS,), "max_replicas": 8, **rules})
        ref, pod = Ref("apps", "Deployment", "default", "worker"), NamedShape(pod.name, pod)
        self.fact = Workload(NAME, ref, rules, selector=selector(app="worker"), pod=pod)
        self.moves(phase, replicas)
        self.reads(**{metric.label: 0 for metric in rules.metrics})
        self.settle()

    def sees(self, **changes):
        self.fact = replace(self.fact, **changes)
        self.append(told.WorkloadsChanged((self.fact,)))

    def moves(self, phase, replicas=1, **changes):
        replicas = replicas if phase is WorkloadPhase.AWAKE else 0
        self.sees(
            **{"phase": phase, "replicas": replicas, "marked": phase is WorkloadPhase.ASLEEP}
            | changes
        )

    def reads(self, **values):
        known = {name: value * 1000 for name, value in values.items() if value is not None}
        lost = {name: Loss(LossKind.FAILED) for name in values if name not in known}
        self.append(told.ReadingsChanged((Readings(NAME, known, lost),)))

    def sleeps_within(self, span):
        return bool(of_kind(self.wait(span), SleepRequested))

    def wakes_to(self):
        return [wake.replicas for wake in of_kind(self.settle(), WakeRequested)]


@pytest.mark.parametrize(
    ("values", "least", "size"),
    [
        ({"jobs": 0, "lag": 5}, 1, []),
        ({"jobs": 1, "lag": 0}, 1, [1]),
        ({"jobs": 31, "lag": 0}, 1, [4]),
        ({"jobs": 31, "lag": None}, 1, [4]),
        ({"jobs": 9999, "lag": 0}, 1, [8]),
        ({"jobs": 1, "lag": 0}, 3, [3]),
        ({"jobs": 0, "lag": 9999}, 2, [2]),
    ],
)
def test_it_wakes_to_what_average_values_call_for_within_the_bounds(values, least, size):
    worker = Worker(metrics=(JOBS, LAG), min_replicas=least)

    worker.reads(**values)

    assert worker.wakes_to() == size


@pytest.mark.parametrize(
    "options",
    [
        {"phase": WorkloadPhase.OFF},
        {"paused": True},
        {"phase": WorkloadPhase.IDLED, "min_replicas": 0},
    ],
    ids=["a person's zero", "paused", "the HPA's zero"],
)
def test_no_queue_wakes(options):
    worker = Worker(**options)

    worker.reads(jobs=900)

    assert not of_kind(worker.wait(minutes(20)), WakeRequested)


@pytest.mark.parametrize(
    ("rules", "size", "reason"),
    [
        (None, 3, told.OptedOut()),
        (SleepRules("worker", min_replicas=0), 1, told.StoodAside()),
        (SleepRules("worker", (), 2, refusal=SleepRefusal(SleepRefusalKind.SHARED)), 2, None),
    ],
)
def test_it_wakes_its_own_before_it_lets_go(rules, size, reason):
    worker = Worker(paused=True)

    worker.sees(rules=rules, fallback=3)

    [wake] = of_kind(worker.settle(), WakeRequested)
    assert (wake.replicas, wake.reasons) == (size, (reason or told.StoodAside(rules.refusal),))


@pytest.mark.parametrize(("patience", "wakes"), [(minutes(5), 1), (None, 0)])
def test_a_lost_metric_wakes_it_only_after_the_wait_unless_told_never(patience, wakes):
    worker = Worker(wake_after_loss=patience)

    worker.reads(jobs=None)

    assert not of_kind(worker.wait(seconds(299)), WakeRequested)
    assert len(of_kind(worker.wait(minutes(60)), WakeRequested)) == wakes


@pytest.mark.parametrize(
    "stir",
    [
        lambda worker: (worker.reads(jobs=1), worker.reads(jobs=0)),
        lambda worker: (worker.reads(jobs=None), worker.reads(jobs=0)),
        lambda worker: (
            worker.moves(WorkloadPhase.ASLEEP),
            worker.moves(WorkloadPhase.AWAKE, writer="kubectl"),
        ),
        lambda worker: (worker.append(LogRewound(1)), worker.confirm()),
    ],
    ids=["work", "a lost metric", "a person", "a restored database"],
)
def test_idleness_counts_from_first_sight_and_again_after(stir):
    worker = Worker(WorkloadPhase.AWAKE)
    assert not worker.sleeps_within(minutes(4))

    stir(worker)

    assert not worker.sleeps_within(seconds(299))
    assert worker.sleeps_within(seconds(1))


@pytest.mark.parametrize("values", [{"jobs": 0}, {"jobs": 0, "lag": None}, {"jobs": 0, "lag": 6}])
def test_one_metric_that_is_unread_lost_or_active_keeps_it_awake(values):
    worker = Worker(WorkloadPhase.AWAKE, metrics=(JOBS, LAG))

    worker.reads(**values)

    assert not worker.sleeps_within(minutes(15))


def test_nothing_sleeps_on_a_stale_view_or_in_a_paused_cluster():
    blind, paused = Worker(WorkloadPhase.AWAKE), Worker(WorkloadPhase.AWAKE)

    blind.now += minutes(10)
    paused.append(PauseOrdered(CLUSTER, Pause("alice")))

    assert not of_kind(blind.settle(), SleepRequested)
    assert not paused.sleeps_within(minutes(10))


async def test_a_sleep_that_waited_for_the_actuator_is_not_written_on_a_stale_view():
    worker = Worker(WorkloadPhase.AWAKE)
    assert worker.sleeps_within(minutes(5))
    term = SimpleNamespace(state=worker.state, now=lambda: worker.now + minutes(1))
    target = SimpleNamespace(replicas=1, is_marked=False, deletes_volumes=False)

    assert "has not confirmed" in await objection(term, None, None, worker.fact, target)


def test_a_refused_sleep_is_no_trouble_once_there_is_work_again():
    worker = Worker(WorkloadPhase.AWAKE)
    worker.wait(minutes(5))
    worker.append(told.ScaleRefused(NAME, 0, "denied"))
    assert scale_to_zero_status(worker.state, worker.fact, Clock(worker.now)).is_trouble

    worker.reads(jobs=1)

    assert not scale_to_zero_status(worker.state, worker.fact, Clock(worker.now)).is_trouble


def test_a_wild_metric_under_a_careless_maximum_is_not_imagined_pod_by_pod():
    worker = Worker(group=False, max_replicas=10**6)
    worker.group("a", max_size=7)

    worker.reads(jobs=10**15)

    [raised] = of_kind(worker.decide().events, FloorRaised)
    assert (raised.after, raised.reasons[0].pods) == (7, MOST_EXPECTED)


def test_above_its_minimum_it_waits_until_the_hpa_has_forgotten_larger_sizes():
    held, lowered = (Worker(WorkloadPhase.AWAKE, 5, idle_time=minutes(1)) for _ in range(2))
    assert not held.sleeps_within(minutes(4)) and not lowered.sleeps_within(minutes(2))

    lowered.moves(WorkloadPhase.AWAKE, 1)

    assert lowered.sleeps_within(seconds(0))
    assert held.sleeps_within(minutes(1))


def test_a_sleep_that_the_hpa_overwrote_is_made_again_at_once_and_is_no_fight():
    worker = Worker(WorkloadPhase.AWAKE)
    worker.wait(minutes(5))

    for _ in range(4):
        worker.moves(WorkloadPhase.ASLEEP)
        worker.moves(WorkloadPhase.AWAKE, marked=True, writer=told.HPA_CONTROLLER)
        worker.append(told.SleepOverridden(NAME, told.HPA_CONTROLLER, 1))
        worker.sees(marked=False)

        assert worker.sleeps_within(seconds(0))


def test_after_three_resets_by_one_writer_it_stays_awake_for_an_hour():
    worker = Worker(WorkloadPhase.AWAKE)
    for _ in range(3):
        assert worker.sleeps_within(minutes(5))
        worker.moves(WorkloadPhase.ASLEEP)
        worker.moves(WorkloadPhase.AWAKE, writer="argocd")

    assert not worker.sleeps_within(minutes(59))
    assert worker.sleeps_within(minutes(1))


def test_a_request_that_the_watcher_never_shows_is_made_again():
    worker = Worker()
    worker.reads(jobs=1)
    worker.settle()

    worker.append(told.WorkloadScaled(NAME, 1))

    assert not of_kind(worker.wait(seconds(29)), WakeRequested)
    assert of_kind(worker.wait(seconds(1)), WakeRequested)


@pytest.mark.parametrize("seed", range(10))
def test_the_machines_are_bought_with_the_wake_and_never_again_as_the_pods_appear(seed):
    rng, worker = random.Random(seed), Worker()
    worker.reads(jobs=50)
    said = worker.decide().events
    assert ([r.after for r in of_kind(said, FloorRaised)], of_kind(said, WakeRequested)) == (
        [5],
        [said[-1]],
    )
    worker.settle()
    worker.resize()
    worker.moves(WorkloadPhase.AWAKE, 5, writer=told.TIDEMARK)
    admitted = shape(cpu=3.5, labels={"app": "worker", "pod-template-hash": "abc"})
    unmade, unjudged, said = 5, [], []

    while unmade or unjudged:
        if unmade and (not unjudged or rng.random() < 0.6):
            unjudged += worker.pods(admitted, phase=PodPhase.WAITING)
            unmade -= 1
        else:
            worker.change("pods", unjudged.pop(), phase=PodPhase.UNSCHEDULABLE)
        said += worker.settle()

    assert worker.floors() == {"a": 5}
    assert of_kind(said, told.WakeFinished) == [told.WakeFinished(NAME)]


def test_nodes_wait_for_pods_that_never_come_only_for_a_while():
    worker = Worker()
    worker.reads(jobs=20)
    worker.settle()
    worker.resize()
    worker.moves(WorkloadPhase.AWAKE, 2, writer=told.TIDEMARK)
    nodes = [worker.join(worker.machine()) for _ in range(2)]

    worker.wait(minutes(14))
    assert not worker.state.verdicts.unneeded_since

    assert told.WakeFinished(NAME, missing=2) in worker.wait(minutes(12))
    assert sorted(worker.removed()) == nodes


def test_each_replica_of_a_stateful_set_gets_a_machine_where_its_volume_is():
    worker = Worker(group=False)
    for zone in "abc":
        worker.group(zone, labels={ZONE: zone})
    for index, zone in enumerate("cbc"):
        worker.put("volumes", Volume(f"pv{index}", node_terms=(in_zone(zone),)))
        worker.put(
            "volume_claims", VolumeClaim(f"default/data-worker-{index}", volume=f"pv{index}")
        )
    worker.sees(replica_claims=("default/data-worker-0",))

    worker.reads(jobs=30)

    assert worker.floors() == {"a": 0, "b": 1, "c": 2}


def test_a_sleep_saves_its_fewest_pods_share_of_their_nodes_price():
    worker = Worker(WorkloadPhase.AWAKE, 2, group=False, min_replicas=2)
    [node] = worker.group("a", nodes=1, cpu=6, memory=0, price=3.0)
    worker.pods(POD, 2, on=node)
    [request] = of_kind(worker.wait(minutes(5)), SleepRequested)

    worker.moves(WorkloadPhase.ASLEEP)

    assert request.pod == POD
    assert of_kind(worker.settle(), told.WorkloadSlept) == [told.WorkloadSlept(NAME, False, 2, 3.0)]


def test_the_sleep_of_a_deleted_workload_ends_and_nothing_of_it_is_kept():
    worker = Worker()

    worker.append(told.WorkloadsChanged(gone=(NAME,)))

    assert worker.settle() == [told.WorkloadWoke(NAME, 0, (told.LostSight(),))]
    assert worker.state.workload_lives.of == {}


def test_a_redacted_state_leads_to_the_same_wake_and_names_nothing():
    subject = Ref("", "Service", "default", "secret-front")
    metric = Metric("secret_hits", "!secret,tier in (secret,b)", subject, 1000)
    worker = Worker(metrics=(metric,))
    worker.put("volumes", Volume("pv"))
    worker.put(
        "volume_claims", *(VolumeClaim(f"default/secret-1-{n}", volume="pv") for n in range(2))
    )
    worker.sees(replica_claims=("default/secret-1-0",))
    worker.reads(**{metric.label: 2})
    hide, said = Redaction(NameCollector()), worker.decide().events

    again = Decider().decide(hidden := hide.state(worker.state), worker.now).events

    assert [type(each) for each in said] == [FloorRaised, WakeRequested]
    assert again == tuple(hide.entry(Entry(0, "", "", worker.now, "", e)).event for e in said)
    assert b"secret" not in encode(hidden) and b"worker" not in encode(hidden)


def test_the_metrics_tell_of_a_blind_sleeper_and_of_a_wake_that_is_not_written():
    worker = Worker(wake_after_loss=minutes(1))
    worker.reads(jobs=None)
    worker.wait(minutes(3))

    families = workload_gauges(worker.state, worker.now)

    samples = {(s.name[9:], *s.labels.values()): s.value for f in families for s in f.samples}
    assert {key: value for key, value in samples.items() if value} == {
        ("workloads", "asleep"): 1,
        ("workload_asleep", NAME): 1,
        ("workload_sleeps_total", NAME): 1,
        ("workload_trouble", NAME, "MetricLost"): 1,
        ("workload_wake_pending_seconds", NAME): 120,
        ("workload_hourly_saving",): 0.096,
        ("metric_poll_interval_seconds",): 2,
    }
