"""From a sleeping workload's metric changing to the write of its replicas, at the worst moment."""

import argparse
import asyncio
import random
import statistics
import sys
import time

from events.settings import Settings
from events.workloads import Ref
from services.kube.objects import Object, Resource
from services.kube.workloads.marks import LABEL, SleepAnnotation, marked
from services.sandbox import manifests
from services.sandbox.autoscaler import Autoscaler
from services.sandbox.cluster import open_sandbox, until
from services.sandbox.control_plane import control_plane
from services.sandbox.informer import Informer
from services.sandbox.metrics_api import serve_metrics
from services.sandbox.processes import Processes
from tests.bench.figures import Figure, report
from tests.bench.rig import DEFAULT_COMMAND, PATIENCE_S

SIZES = (200, 2000)
SAMPLES = 20
MARGIN_S = 0.25
SETTLE_S = 15
"""With thousands, Tidemark is then still writing each HPA its first condition."""
RATE_SPAN_S = 10
HPA_SYNC_S = 60
"""At zero the HPA controller has no part in a wake, and its syncs would fill a core."""
DEPLOYMENTS = Resource("apps/v1", "deployments")


def figures(sizes=SIZES):
    return [figure for size in sizes for figure in asyncio.run(measure(size))]


async def measure(size):
    with control_plane(hpa_sync_s=HPA_SYNC_S) as kubeconfig, Processes() as processes:
        async with open_sandbox(kubeconfig) as sandbox, serve_metrics(sandbox) as metrics:
            names = await _populate(sandbox, metrics, size)
            command = [part.replace("{kubeconfig}", str(kubeconfig)) for part in DEFAULT_COMMAND]
            Autoscaler(processes, processes.folder, {"tidemark": command}).start()
            assert await until(lambda: len(metrics.requests) == size, PATIENCE_S), "never polled"
            await asyncio.sleep(SETTLE_S)
            before = metrics.requests.total()
            await asyncio.sleep(RATE_SPAN_S)
            rate = (metrics.requests.total() - before) / RATE_SPAN_S
            delays_s = await _wake(sandbox, metrics, random.sample(names, SAMPLES))
    settings, work = Settings(), f"{size:,} asleep"
    cap = settings.metric_requests_per_second
    interval_s = max(settings.metric_poll_interval.total_seconds(), size / cap)
    return [
        Figure(f"{work}: metric to replica write, median", statistics.median(delays_s), "s"),
        Figure(f"{work}: the slowest of {SAMPLES}", max(delays_s), "s", interval_s + MARGIN_S),
        Figure(f"{work}: metric requests", rate, "/s", at_most=cap * 1.01),
    ]


async def _populate(sandbox, metrics, size):
    """Each has a metric of its own, and bears the mark of an earlier Tidemark."""
    names = [f"worker-{number}" for number in range(size)]
    await sandbox.add_group("workers", cpu="64", replicas=1, size=(1, 1))
    for name in names:
        target = manifests.deployment(name, 0, cpu="100m")
        target["metadata"] |= marked(Ref("apps", "Deployment", "default", name), SleepAnnotation())
        metrics.set(name, 0)
        await sandbox.create(target, manifests.hpa(target, manifests.metric(name)))
    return names


async def _wake(sandbox, metrics, names):
    woke_at, targets = {}, Informer(sandbox.workload, DEPLOYMENTS, Object)
    targets.on_change.append(
        lambda target: (
            LABEL in target.metadata.labels
            or woke_at.setdefault(target.metadata.name, time.perf_counter())
        )
    )
    watching = asyncio.create_task(targets.run(random.Random(), 3600))
    await asyncio.sleep(2)

    async def sample(turn, name):
        await asyncio.sleep(turn * 0.7)
        # Just after a poll, so that the change waits for a whole interval.
        polls = metrics.requests[name]
        while metrics.requests[name] == polls:
            await asyncio.sleep(0.005)
        metrics.set(name, 10)
        changed_at = time.perf_counter()
        assert await until(lambda: name in woke_at, PATIENCE_S), f"{name} never woke"
        return woke_at[name] - changed_at

    try:
        return await asyncio.gather(*(sample(*each) for each in enumerate(names)))
    finally:
        watching.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, action="append", help="Repeats.")
    sys.exit(not report(figures(parser.parse_args().workloads or SIZES)))
