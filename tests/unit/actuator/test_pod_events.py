"""How many Events pending pods get, and how soon, on a virtual clock."""

import itertools
import json
from types import SimpleNamespace

import pytest

from events.verdicts import PodsJudged, Unplaceable
from services.actuator.reports import pod_events
from services.kube.client import Kube, Response
from tests.sim.loop import VirtualLoop
from tests.unit.builders import Cluster, shape


class Reported(Cluster):
    def __init__(self):
        self._reporter = None
        super().__init__()
        self.told, self._jobs, self._loop = [], itertools.count(), VirtualLoop()
        session = SimpleNamespace(state=self.state, now=lambda: self.now)
        self._reporter = pod_events.PendingPodEvents(session, Kube(self))
        self._loop.spawn(self._reporter.run())

    async def request(self, method, path, query, body):
        if method == "POST":
            subject = json.loads(body)["involvedObject"]
            self.told.append(f"{subject['namespace']}/{subject['name']}")
        *_, namespace, _, name = ["", *path.split("/")]
        meta = {"name": name, "namespace": namespace, "uid": name}
        return Response(200, json.dumps({"metadata": meta}).encode())

    def pend(self, count, namespace="ci", cause=None):
        """Pods of distinct shapes. Each has a cause of its own unless one is given."""
        jobs = [f"job-{next(self._jobs)}" for _ in range(count)]
        shapes = [shape(app=job, namespace=namespace) for job in jobs]
        pods = [self.pods(each)[0] for each in shapes]
        verdicts = (Unplaceable(each.name, volume_claim=cause or each.name) for each in shapes)
        self.judge(*verdicts)
        return pods

    def judge(self, *verdicts):
        self.append(event := PodsJudged(verdicts))
        self._reporter.notice(SimpleNamespace(event=event))

    def run(self, seconds):
        self._loop.run_until(self._loop.now + seconds)


@pytest.fixture
def cluster():
    yield (reported := Reported())
    reported._loop.close()


def test_a_few_pods_each_get_one_event_promptly_and_another_for_a_new_cause(cluster):
    pods = cluster.pend(5)
    cluster.run(3)
    assert sorted(cluster.told) == sorted(pods)

    cluster.judge(Unplaceable(cluster.state.pods[pods[0]].shape))
    cluster.run(600)
    assert cluster.told[5:] == [pods[0]]


@pytest.mark.parametrize(("cause", "events"), [("same", 50), (None, 200)])
def test_pods_of_distinct_shapes_share_one_cap(cluster, cause, events):
    cluster.pend(300, cause=cause)
    cluster.run(3600)

    assert len(cluster.told) == len(set(cluster.told)) == events


def test_many_namespaces_share_one_cap(cluster, monkeypatch):
    monkeypatch.setattr(pod_events, "MOST_PODS", 30)
    for number in range(20):
        cluster.pend(3, namespace=f"team-{number}")
    cluster.run(3600)

    assert len(cluster.told) == 30


@pytest.mark.parametrize("namespace", ["ci", "shop"])
def test_pods_that_come_and_go_get_events_at_a_low_rate_and_hide_no_other_pod(cluster, namespace):
    for _ in range(20):
        cluster.drop("pods", *cluster.state.pods)
        cluster.pend(60, cause="same")
        cluster.run(10)
    assert len(cluster.told) <= 100 + 200 / 5

    [pod] = cluster.pend(1, namespace)
    cluster.pend(60, cause="same")
    cluster.run(6)
    assert pod in cluster.told
    assert len(cluster._reporter._told) < 10
