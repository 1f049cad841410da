"""From a plain pod to its resize, at 1,000 nodes and 30,000 pods, behind ever worse backlogs.

`tidemark run` is on SQLite, against the stand-in API server. These are wall times.
"""

import asyncio
import json
import random
import sqlite3
import statistics
from contextlib import closing

import aiohttp

from events.shapes import MOST_POD_RULES
from services.common.tasks import race
from services.sandbox.autoscaler import Autoscaler
from services.sandbox.cluster import until
from services.sandbox.processes import HOST as LOOPBACK
from services.sandbox.processes import Processes, free_ports
from tests.bench.figures import Figure
from tests.bench.fleet import HOST, Fleet, encode, pending_pod
from tests.bench.process import has_judged
from tests.bench.rig import DEFAULT_COMMAND, PATIENCE_S
from tests.bench.server import Server

NODES, SAMPLES = 1000, 9
PLAIN_GROUP = 9
"""Its machines have 32 cores. The backlogs are for the 16-core groups."""
REPLACED_A_SECOND = 20


class DistinctFleet(Fleet):
    """Each running pod has a label of its own."""

    def pod(self, number, generation=0):
        own = b'"labels":{"job":"job-%d-%d",' % (number, generation)
        return super().pod(number, generation).replace(b'"labels":{', own, 1)


def pod_for(group_label, name, millicores, **spec):
    made = json.loads(pending_pod(1, 0))
    made["metadata"] |= {"name": name, "labels": {"job": name}}
    made["spec"]["containers"][0]["resources"]["requests"] = {"cpu": f"{millicores}m"}
    made["spec"] |= {"nodeSelector": group_label, **spec}
    return encode(made)


def apart(*expressions):
    terms = [{"topologyKey": HOST, "labelSelector": {"matchExpressions": e}} for e in expressions]
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def huge_pod():
    terms = ([{"key": "job", "operator": "NotIn", "values": [f"job-{n}"]}] for n in range(2000))
    return [pod_for({"type": "c16m64"}, "huge", 1000, affinity=apart(*terms))]


def broad_pod():
    """It is within the limits of size, but each rule would be tried against every running pod."""
    rules = apart(*[[{"key": "job", "operator": "Exists"}]] * MOST_POD_RULES)
    [terms] = rules["podAntiAffinity"].values()
    for number, term in enumerate(terms):
        term |= {"topologyKey": f"rack-{number}", "namespaceSelector": {}}
    return [pod_for({"type": "c16m64"}, "broad", 1000, affinity=rules)]


def own_sizes(least_millicores):
    return [pod_for({"type": "c16m64"}, f"job-{n}", least_millicores + n) for n in range(10_000)]


def own_nodes():
    def rule(name):
        others = {"key": "job", "operator": "NotIn", "values": [name]}
        return apart([{"key": "job", "operator": "Exists"}, others])

    names = (f"job-{number}" for number in range(10_000))
    return [pod_for({"type": "c16m64"}, name, 100, affinity=rule(name)) for name in names]


BACKLOGS = {
    "one pod with 2,000 anti-affinity terms": huge_pod,
    "one pod with 50 terms that select every pod": broad_pod,
    "10,000 pods of their own sizes": lambda: own_sizes(100),
    "10,000 pods that no group can take": lambda: own_sizes(17_000),
    "10,000 jobs that share no node": own_nodes,
}


def figures():
    delays_s, _, _ = asyncio.run(measure([]))
    found = [Figure("pod to resize under churn, median", statistics.median(delays_s), "s", 0.15)]
    delays_s, _, _ = asyncio.run(measure([], DistinctFleet))
    found += [Figure("  with 30,000 different pods", statistics.median(delays_s), "s", 0.15)]
    for work, backlog in BACKLOGS.items():
        pods = backlog()
        fleet = DistinctFleet if len(pods) == 1 else Fleet
        delays_s, health_s, leases_lost = asyncio.run(measure(pods, fleet))
        found += [
            Figure(f"behind {work}: the slowest resize", max(delays_s), "s", 2),
            Figure("  the slowest health check", health_s, "s", 1),
            Figure("  leases lost", leases_lost, "", 0),
        ]
    return found


async def measure(backlog, make_fleet=Fleet):
    fleet, [port] = make_fleet(NODES), free_ports(1)
    server, delays_s, health_s = Server(fleet), [], []
    with Processes() as processes:
        kubeconfig = processes.folder / "kubeconfig"
        command = [part.replace("{kubeconfig}", str(kubeconfig)) for part in DEFAULT_COMMAND]
        command += [f"--address={LOOPBACK}:{port}"]
        tidemark = Autoscaler(processes, processes.folder, {"tidemark": command})
        async with server.running(kubeconfig):
            tidemark.start()
            await until(lambda: tidemark.crashed or has_judged(tidemark.folder), PATIENCE_S)
            assert not tidemark.crashed, tidemark.children[0].last_words()
            await race(
                _time_resizes(server, backlog, delays_s),
                _replace_pods(server, fleet),
                _time_health(port, health_s),
            )
            with closing(sqlite3.connect(tidemark.folder / "tidemark.db")) as database:
                [(leases_lost,)] = database.execute("select sum(epoch - 1) from leases")
            tidemark.stop()
    return delays_s, max(health_s), leases_lost


async def _time_resizes(server, backlog, delays_s):
    """The backlog comes at 2,000 pods a second, and the first plain pod right behind it."""
    clock, rng = asyncio.get_running_loop().time, random.Random(0)
    for start in range(0, len(backlog), 200):
        server.pod_changes.put_nowait([(b"ADDED", pod) for pod in backlog[start : start + 200]])
        await asyncio.sleep(0.1)
    for number in range(SAMPLES):
        pod, began = pod_for({"pool": f"group-{PLAIN_GROUP}"}, f"plain-{number}", 30_000), clock()
        server.pod_changes.put_nowait([(b"ADDED", pod)])
        async with asyncio.timeout(PATIENCE_S):
            while server.resized_at.get(PLAIN_GROUP, 0) < began:
                server.resized.clear()
                await server.resized.wait()
        delays_s.append(server.resized_at[PLAIN_GROUP] - began)
        await asyncio.sleep(rng.uniform(0.2, 1.2))


async def _replace_pods(server, fleet):
    for number in range(fleet.pod_count):
        new = fleet.pod(number, generation=1)
        server.pod_changes.put_nowait([(b"DELETED", fleet.pod(number)), (b"ADDED", new)])
        await asyncio.sleep(1 / REPLACED_A_SECOND)


async def _time_health(port, health_s):
    clock = asyncio.get_running_loop().time
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while True:
            began = clock()
            async with session.get(f"http://{LOOPBACK}:{port}/health-check"):
                health_s.append(clock() - began)
            await asyncio.sleep(0.05)
