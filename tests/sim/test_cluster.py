"""The simulated cluster behaves as a real one does, where Tidemark's safety rests on it."""

import asyncio
import random

import pytest

from services.common.errors import Unavailable
from services.kube.client import Conflict, Kube, TooManyRequests
from services.kube.objects import NODES, PODS, Object
from services.kube.watch import Cache, Watch
from services.sandbox.kubelet import register_node
from tests.sim.cluster import Cluster
from tests.sim.demand import Demand
from tests.sim.loop import VirtualLoop
from tests.sim.network import FaultyTransport
from tests.sim.process import Process, Trap, Traps


class Bench:
    """One node with three pods, of which one may be disrupted, and a process to talk to them."""

    def __init__(self):
        self.loop, self.traps = VirtualLoop(), Traps()
        self.cluster = cluster = Cluster(self.loop, random.Random(1))
        self.process = Process("client", (), self.loop, self.traps, seed=1)
        self.kube = Kube(FaultyTransport(cluster.network, self.process))
        Demand(cluster, random.Random(1)).add("web", 3, stop_s=20, max_unavailable=1)
        capacity, now = {"cpu": "3", "memory": "1Gi"}, cluster.now()
        self.run(register_node(self.kube, "n", provider_id="n", capacity=capacity, now=now))

    def run(self, coroutine, seconds=10):
        task = self.loop.spawn(coroutine, self.process)
        self.loop.run_until(self.loop.now + seconds)
        return task.result() if task.done() and not task.cancelled() else None

    def cordon(self):
        return self.kube.patch(NODES.path("n"), {"spec": {"unschedulable": True}}, version=None)

    def is_cordoned(self):
        return "unschedulable" in self.cluster.storage["nodes"]["n"]["spec"]


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.loop.close()


def test_a_write_on_an_old_version_is_refused(bench):
    async def write_twice():
        version = (await bench.kube.get(NODES.path("n"), Object)).metadata.resource_version
        for owner in "ab":
            await bench.kube.patch(NODES.path("n"), {"spec": {"owner": owner}}, version=version)

    with pytest.raises(Conflict):
        bench.run(write_twice())


def test_an_evicted_pod_lingers_and_its_budget_protects_the_next(bench):
    first, second, _ = bench.cluster.storage["pods"]

    bench.run(bench.kube.create(f"{PODS.path(first)}/eviction", {}))

    assert "deletionTimestamp" in bench.cluster.storage["pods"][first]["metadata"]
    with pytest.raises(TooManyRequests):
        bench.run(bench.kube.create(f"{PODS.path(second)}/eviction", {}))


def test_a_watch_whose_history_is_gone_lists_again(bench):
    cache = Cache(lambda _: None)
    bench.run(Watch(bench.kube, NODES.path(), Object, cache, random.Random(1), span_s=8).run())

    bench.cluster.network.break_watches("cut")
    bench.cluster.storage.delete("nodes", "n")
    bench.cluster.storage.compact()
    assert list(cache.items) == ["n"]
    bench.run(asyncio.sleep(0))

    assert not cache.items


@pytest.mark.parametrize(("when", "lands"), [("before", False), ("after", True)])
def test_a_process_can_die_on_either_side_of_a_write(bench, when, lands):
    bench.traps.append(Trap(when, "PATCH nodes", lambda call: call.process.kill()))

    assert bench.run(bench.cordon()) is None
    assert bench.is_cordoned() == lands


def test_a_write_can_land_while_its_answer_is_lost(bench):
    bench.cluster.network.link.loss = 1

    with pytest.raises(Unavailable):
        bench.run(bench.cordon())
    assert bench.is_cordoned()


def test_a_frozen_process_sends_its_prepared_write_when_it_thaws(bench):
    bench.traps.append(Trap("before", "PATCH nodes", lambda call: call.process.freeze(12)))

    bench.run(bench.cordon())
    assert not bench.is_cordoned()

    bench.loop.run_until(bench.loop.now + 3)
    assert bench.is_cordoned()
