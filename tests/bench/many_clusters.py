"""Many clusters of 100 nodes and 3,000 pods on one PostgreSQL and one NATS: pod to resize.

Tidemark's processes, PostgreSQL and NATS are real. The API servers are made up, so a real
scheduler's and etcd's time is not in the figures. Most clusters run as one process, to fit in
memory; the others run as four, and only their reaction crosses NATS.
"""

import argparse
import asyncio
import itertools
import json
import random
import statistics
import sys
import time
from contextlib import AsyncExitStack

from aiohttp import web

from services.sandbox.autoscaler import SERVICES, TIDEMARK, Autoscaler
from services.sandbox.processes import Processes
from store.database import open_database
from tests.bench.figures import Figure, report
from tests.bench.fleet import Fleet, encode, pending_pod
from tests.bench.process import Accounts
from tests.bench.rig import PATIENCE_S
from tests.bench.server import Server
from tests.fakes import servers

NODES = 100
TARGET_S = 0.5
SAMPLES = 40
CHURN_S = 10
"""Between two replacements of a pod, in each cluster."""
STARTING_AT_ONCE = 2
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"


class GrowingFleet(Fleet):
    def __init__(self):
        super().__init__(NODES)
        self.counts = {}

    def machine_set(self, group):
        made = json.loads(super().machine_set(group))
        made["spec"]["replicas"] = self.counts.get(f"group-{group}", made["spec"]["replicas"])
        return encode(made)


class Cluster(Server):
    """It takes every write, and remembers counts. No machine ever comes."""

    def __init__(self):
        super().__init__(GrowingFleet())
        self._numbers = itertools.count()

    async def churn(self):
        for number in itertools.count():
            await asyncio.sleep(random.uniform(0, 2 * CHURN_S))
            old, new = self._fleet.pod(number), self._fleet.pod(number, generation=1)
            self.pod_changes.put_nowait([(b"DELETED", old), (b"ADDED", new)])

    async def react(self):
        self.resized.clear()
        began = time.perf_counter()
        self.pod_changes.put_nowait([(b"ADDED", pending_pod(1, next(self._numbers), cores=15))])
        await asyncio.wait_for(self.resized.wait(), PATIENCE_S)
        return time.perf_counter() - began

    async def _answer(self, request):
        if request.method == "GET":
            return await super()._answer(request)
        if "/machinesets/" in request.path:
            name = request.path.rpartition("/")[2]
            self._fleet.counts[name] = (await request.json())["spec"]["replicas"]
            self.resized.set()
        return web.json_response({"metadata": {"resourceVersion": "1"}})


def figures(clusters=50, split=2):
    with servers.postgres() as postgres, servers.nats() as nats, Processes() as processes:
        return asyncio.run(_measure(postgres, nats, processes, clusters, split))


async def _measure(postgres, nats, processes, count, split):
    url, clusters = await postgres.create_database(), [Cluster() for _ in range(count)]
    flags = [f"--database={url}", f"--nats={nats.url}", "--address=127.0.0.1:0"]
    turn = asyncio.Semaphore(STARTING_AT_ONCE)
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(open_database(url, upgrade=True))
        for number, cluster in enumerate(clusters):
            kubeconfig = processes.folder / f"kubeconfig-{number}"
            await stack.enter_async_context(cluster.running(kubeconfig))

        async def start(number, cluster):
            own = [*flags, f"--cluster=c{number}", f"--kubeconfig=kubeconfig-{number}"]
            async with turn:
                children = _launch(processes, number, own, is_split=number < split)
                await cluster.react()
            stack.callback(asyncio.create_task(cluster.churn()).cancel)
            return children

        started = await asyncio.gather(*itertools.starmap(start, enumerate(clusters)))
        children = [child for each in started for child in each]
        await asyncio.sleep(CHURN_S)
        accounts = [Accounts(child.popen.pid) for child in children]
        began, spent_s = time.monotonic(), sum(each.cpu_s() for each in accounts)
        whole_s, split_s = await _sample(clusters[split:]), await _sample(clusters[:split])
        cores = (sum(each.cpu_s() for each in accounts) - spent_s) / (time.monotonic() - began)
        connections = await database.read(lambda sql: sql.exec_driver_sql(CONNECTIONS).scalar())
        memory = sum(each.mib("VmRSS") for each in accounts)
        for child in children:
            child.popen.kill()
    return [
        Figure(
            f"{count} clusters, median reaction: one process",
            statistics.median(whole_s),
            "s",
            TARGET_S,
        ),
        Figure("the same: four processes", statistics.median(split_s), "s", TARGET_S),
        Figure(f"the slowest of those {2 * SAMPLES}", max(whole_s + split_s), "s"),
        Figure(f"CPU of Tidemark's {len(children)} processes", cores, "cores"),
        Figure("their resident memory, summed", memory, "MiB"),
        Figure("their connections to PostgreSQL", connections - 1, ""),
    ]


def _launch(processes, number, flags, is_split):
    services = [[each] for each in SERVICES] if is_split else [[]]
    commands = {f"c{number}{''.join(each)}": [*TIDEMARK, "run", *each, *flags] for each in services}
    autoscaler = Autoscaler(processes, processes.folder, commands)
    autoscaler.start()
    return autoscaler.children


async def _sample(clusters):
    delays_s = []
    for cluster in itertools.islice(itertools.cycle(clusters), SAMPLES):
        await asyncio.sleep(random.uniform(0.2, 0.6))
        delays_s.append(await cluster.react())
    return delays_s


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=50)
    parser.add_argument("--split", type=int, default=2, help="How many run as four processes.")
    options = parser.parse_args()
    if not 0 < options.split < options.clusters:
        parser.error("--split must be at least 1, and fewer than --clusters")
    sys.exit(not report(figures(options.clusters, options.split)))
