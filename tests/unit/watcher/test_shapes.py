"""Which shapes the log keeps, as pods come and go."""

import random

import msgspec
import pytest

from events.observations import PodsChanged, ShapesChanged
from events.reasons import Filter, Mismatch
from events.verdicts import ShapeRefused
from services.decider.largest_requests import largest_requests
from services.kube.pods import WirePod
from services.policies.spare import parse_headroom
from services.sandbox import manifests
from services.watcher import shapes
from services.watcher.tables import Table
from tests.unit.builders import Cluster, minutes, reloaded, seconds

LIKE_WEB = "2 like default/app=web"


class Watched(Cluster):
    """A cluster whose pods and shapes are logged as the watcher logs them."""

    def __init__(self, headroom="0"):
        super().__init__()
        self.group(tags={"headroom": headroom})
        self.restart()

    def restart(self):
        self._tables = [Table(k, self.state, lambda: None) for k in (ShapesChanged, PodsChanged)]
        self._shapes = shapes.Shapes(self.state, *self._tables)

    def start(self, name, app=None, millicores=100, job=None):
        labels = {"app": app or name, "job": job or name}
        manifest = manifests.pod(name, cpu=f"{millicores}m", labels=labels)
        self._tables[1].put(self._shapes.pod_of(msgspec.convert(manifest, WirePod)))

    def end(self, name):
        self._tables[1].drop(f"default/{name}")

    def log(self, meanwhile=lambda: None):
        batch = [(table, dict(table.pending)) for table in self._tables]
        meanwhile()
        for table, taken in batch:
            for event, _ in table.events(taken):
                self.append(event)
                assert {pod.shape for pod in self.state.pods.values()} <= self.state.shapes.keys()
        for table, taken in batch:
            table.settle(taken)
        self._shapes.forget_unused(self.now, sum(len(taken) for _, taken in batch))

    def run_once(self, *names, **options):
        for name in names:
            self.start(name, **options)
        self.log()
        for name in names:
            self.end(name)
        self.log()
        self.idle(seconds(10))

    def idle(self, span):
        self.now += span
        self.confirm()
        self.log()
        self.log()

    def headroom_cpu(self):
        return largest_requests(self.state, parse_headroom(LIKE_WEB)).get("cpu")


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    monkeypatch.setattr(shapes, "MOST_UNUSED_BYTES", 1000)


def wave(number):
    return [f"job-{number}-{each:02}" for each in range(60)]


@pytest.mark.parametrize("restarts", [False, True])
def test_waves_of_one_off_pods_leave_no_more_shapes_than_one_wave(restarts):
    cluster, kept = Watched(), []
    for number in range(8):
        cluster.run_once(*wave(number))
        kept.append(len(cluster.state.shapes))
        if restarts:
            cluster.restart()

    assert len(set(kept)) == 1
    assert 0 < kept[0] < 10


def test_an_unused_shape_stays_for_an_hour_after_its_last_pod():
    cluster = Watched()
    for _ in range(3):
        cluster.run_once("web")
        cluster.idle(minutes(59))
        assert cluster.state.shapes

    cluster.idle(minutes(11))
    assert not cluster.state.shapes


def refuse_wave(cluster, mismatch):
    for name in wave(0):
        cluster.start(name)
    cluster.log()
    cluster.append(
        *(ShapeRefused("a", each, "n", minutes(5), mismatch) for each in cluster.state.shapes)
    )
    for name in wave(0):
        cluster.end(name)
    cluster.log()
    cluster.idle(seconds(10))


@pytest.mark.parametrize(
    ("mismatch", "kept"), [(None, 0), (Mismatch(Filter.TAINT, "late"), 1)], ids=["unknown", "taint"]
)
def test_refusals_and_their_shapes_go_together_once_no_back_off_would_double(mismatch, kept):
    cluster = Watched()
    refuse_wave(cluster, mismatch)

    cluster.idle(minutes(170))
    assert len(cluster.state.shapes) == len(cluster.state.verdicts.of("a").refusals) == 60

    cluster.idle(minutes(11))
    assert not cluster.state.shapes
    assert len(cluster.state.verdicts.of("a").refusals) == kept


def test_a_watcher_that_restarts_every_few_minutes_still_forgets():
    cluster = Watched()
    cluster.run_once("web")
    for _ in range(18):
        cluster.restart()
        cluster.idle(minutes(7))

    assert not cluster.state.shapes


@pytest.mark.parametrize("restarts", [False, True])
def test_headroom_remembers_a_workload_for_an_hour_whatever_else_runs(restarts):
    cluster = Watched(LIKE_WEB)
    cluster.idle(minutes(25))
    cluster.run_once("large", app="web", millicores=3000)
    cluster.idle(minutes(30))
    cluster.run_once("medium", app="web", millicores=2000)
    cluster.run_once(*wave(0), app="web")
    if restarts:
        cluster.restart()
    cluster.run_once(*wave(1))

    cluster.idle(minutes(28))
    assert cluster.headroom_cpu() == 3000
    assert len(cluster.state.shapes) < 15
    cluster.idle(minutes(20))
    assert cluster.headroom_cpu() == (3000 if restarts else 2000)
    cluster.idle(minutes(30))
    assert cluster.headroom_cpu() is None


@pytest.mark.parametrize("seed", range(10))
def test_no_pod_is_ever_logged_without_its_shape_and_headroom_is_the_same_when_cold(seed):
    rng, cluster = random.Random(seed), Watched(("0", LIKE_WEB)[seed % 2])

    def churn():
        for _ in range(rng.randrange(4)):
            name, job = f"pod-{rng.randrange(4)}", rng.randrange(8)
            if rng.random() < 0.5:
                cluster.start(name, ("web", "other")[job % 2], 100 * (job + 1), str(job))
            else:
                cluster.end(name)

    for _ in range(150):
        churn()
        cluster.now += rng.choice([seconds(1), seconds(10), minutes(80)])
        cluster.log(meanwhile=churn)
        if rng.random() < 0.05:
            cluster.restart()
        if rng.random() < 0.5:
            logged = (named.shape for named in reloaded(cluster.state).shapes.values())
            sizes = [each.requests["cpu"] for each in logged if each.labels["app"] == "web"]
            assert cluster.headroom_cpu() == max(sizes, default=None)
