"""The longest time for which the watcher or the store holds the event loop, in CPU time.

A lease, a watch or the health check waits that long for its turn. The watcher runs on SQLite, and
reads made-up pods with no socket in between.
"""

import asyncio
import random
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta

import msgspec

from services.app.garbage_collection import ease_collector
from services.common.tasks import race
from services.kube.client import Kube, Response
from services.runtime.follower import Follower
from services.runtime.leading import LeaderSession
from services.runtime.pace import Pace
from services.watcher.service import Watcher
from store.bus import LocalBus
from store.database import open_database
from store.log import Log
from tests.bench.figures import Figure
from tests.bench.fleet import HOST, Fleet, encode, pending_pod

NODES = 5000
MOST_MS = 500
"""Half of the time in which the health check must answer."""


def figures():
    ease_collector()
    found = []
    for label, pod in (("like", Fleet(NODES).pod), ("distinct", one_off_pod)):
        with tempfile.TemporaryDirectory() as folder:
            stalls = asyncio.run(measure(f"sqlite:///{folder}/log.db", pod))
        found += [
            Figure(f"longest stall, 150,000 {label} pods: {work}", ms, "ms", MOST_MS)
            for work, ms in stalls.items()
        ]
    return found


def one_off_pod(number):
    """Pending, with a label and so a shape of its own."""
    return pending_pod(1, number).replace(b"5d8f7c9b6d", b"%010d" % number)


def huge_pod(number):
    """About 1.5 MB, nearly all of it in 2,000 anti-affinity terms."""
    pod = msgspec.json.decode(pending_pod(1, f"huge-{number}"))
    values = range(10)
    expressions = (
        [
            {
                "key": "job",
                "operator": "In",
                "values": [f"{number}-{term}-{n:050}" for n in values],
            }
        ]
        for term in range(2000)
    )
    terms = [{"topologyKey": HOST, "labelSelector": {"matchExpressions": e}} for e in expressions]
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    pod["spec"]["affinity"] = {"podAntiAffinity": apart}
    return encode(pod)


class Pods:
    """A transport to a cluster that has pods and nothing else."""

    def __init__(self, count, pod):
        self.count, self.lines, self._pod = count, asyncio.Queue(), pod

    async def request(self, method, path, query, body):
        await asyncio.sleep(0.001)
        count, start = self.count if path.endswith("/pods") else 0, int(query.get("continue", 0))
        end = min(count, start + int(query.get("limit", 0)))
        meta = encode({"resourceVersion": "1", "continue": str(end) if end < count else ""})
        items = b",".join(map(self._pod, range(start, end)))
        return Response(200, b'{"metadata":%b,"items":[%b]}' % (meta, items))

    async def watch(self, path, query, on_line):
        lines = self.lines if path.endswith("/pods") else asyncio.Queue()
        try:
            async with asyncio.timeout(int(query["timeoutSeconds"])):
                while True:
                    on_line(await lines.get())
                    await asyncio.sleep(0)
        except TimeoutError:
            return Response(200)


class NoGroups:
    def current_at(self):
        return asyncio.get_running_loop().time()

    async def watch(self, sink):
        await asyncio.Event().wait()


class Stopwatch:
    def __init__(self):
        self.stalls_ms, self._longest_s, self._ticked = {}, 0, time.thread_time()

    async def run(self):
        while True:
            await asyncio.sleep(0.001)
            self._tick()

    def _tick(self):
        before, self._ticked = self._ticked, time.thread_time()
        self._longest_s = max(self._longest_s, self._ticked - before)

    @contextmanager
    def timing(self, work):
        self._longest_s, self._ticked = 0, time.thread_time()
        yield
        self._tick()
        self.stalls_ms[work] = self._longest_s * 1000


async def measure(url, pod):
    watch, pods = Stopwatch(), Pods(Fleet(NODES).pod_count, pod)
    async with open_database(url, create=True, upgrade=True) as database:
        await race(watch.run(), _work(Log(database, "default", random.Random(0)), pods, watch))
    return watch.stalls_ms


async def _work(log, pods, watch):
    rng = random.Random(1)
    follower, standby = Follower(log, LocalBus(), rng), Follower(log, LocalBus(), rng)
    await follower.catch_up()
    await standby.catch_up()
    lease = await log.take_lease("watcher", "bench", timedelta(hours=1))
    session = LeaderSession(follower, follower.state, lease, Pace(), rng)
    state = session.state

    async def watch_until(condition):
        await race(Watcher(session, Kube(pods), NoGroups()).run(), session.until(condition))

    async def huge_pods():
        await session.until(lambda: len(state.pods) == pods.count and state.view.synced)
        for line in lines:
            pods.lines.put_nowait(line)
        await session.until(lambda: len(state.pods) == pods.count + len(lines))

    lines = [b'{"type":"ADDED","object":%b}' % huge_pod(number) for number in range(5)]
    with watch.timing("a first list, and five pods of 1.5 MB"):
        await race(Watcher(session, Kube(pods), NoGroups()).run(), huge_pods())
    with watch.timing("a standby reads them from SQL"):
        await standby.catch_up()
    del standby
    with watch.timing("a checkpoint is saved"):
        await log.save_checkpoint(state)
    with watch.timing("the checkpoint is loaded"):
        loaded = await log.latest_checkpoint()
    del loaded
    pods.count = 0
    with watch.timing("all go in one batch"):
        await watch_until(lambda: not state.pods and len(state.shapes) < 1000)
