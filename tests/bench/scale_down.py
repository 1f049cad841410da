"""How fast scale-down gets on: with many nodes, under short pods, and beside a denied drain.

Tidemark has its default flags, but for the two long waits before a node may go. `empty` needs
Cluster API's real controllers, as tests/upstream does, and so runs only when it is named.
"""

import argparse
import asyncio
import itertools
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress

from services.common.errors import SetupError
from services.common.tasks import stop
from services.kube.client import NotFound
from services.kube.http import connect
from services.kube.objects import PODS, Resource
from services.sandbox import manifests
from services.sandbox.autoscaler import Autoscaler
from services.sandbox.cluster import open_sandbox, until
from services.sandbox.clusterapi import Behaviour
from services.sandbox.control_plane import CONTROLLERS, control_plane
from services.sandbox.processes import Processes
from tests.bench.figures import Figure, report
from tests.bench.rig import DEFAULT_COMMAND
from tests.e2e.admission import denying_evictions
from tests.e2e.harness import add_running_group, eventually, is_marked, work
from tests.upstream.clusterapi.infrastructure import Infrastructure
from tests.upstream.clusterapi.manager import real_manager, watching_sandbox
from tests.upstream.programs import real_programs

JOBS = Resource("batch/v1", "jobs")
SAFE_TO_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
UNNEEDED_S, PATIENCE_S = 10, 150
PODS_A_SECOND, POD_LIFE_S = 5, 4


def figures():
    return [figure for name in ("churn", "jobs", "denied") for figure in PARTS[name]()]


@contextmanager
def tidemark_on(kubeconfig):
    command = [part.replace("{kubeconfig}", str(kubeconfig)) for part in DEFAULT_COMMAND]
    command += [f"--scale-down-unneeded-time={UNNEEDED_S}s", "--scale-down-delay-after-add=0s"]
    with Processes() as processes:
        tidemark = Autoscaler(processes, processes.folder, {"tidemark": command})
        tidemark.start()
        yield
        if tidemark.crashed:
            raise SetupError(f"Tidemark stopped: {tidemark.crashed.last_words()}")


async def seconds_until(sandbox, is_done):
    """From the first taint, which comes as soon as a node has been unneeded for long enough."""
    await until(lambda: any(map(is_marked, sandbox.nodes())), PATIENCE_S)
    began = time.monotonic()
    await until(is_done, PATIENCE_S)
    return time.monotonic() - began


def empty_nodes():
    programs = real_programs()
    with control_plane() as kubeconfig, real_manager(programs, kubeconfig):
        return asyncio.run(_empty_nodes(kubeconfig))


async def _empty_nodes(kubeconfig, nodes=40):
    async with connect(str(kubeconfig)) as kube, watching_sandbox(kubeconfig, kube) as sandbox:
        infrastructure = Infrastructure(kube)
        async with running(infrastructure.run()):
            await add_running_group(sandbox, "workers", nodes, size=(0, nodes))
            with tidemark_on(kubeconfig):
                took_s = await seconds_until(sandbox, lambda: not sandbox.machines())
    return [
        Figure(f"{nodes} empty nodes of one group go, on the real controllers", took_s, "s", 30),
        Figure("machines launched again", len(infrastructure.launched) - nodes, "", 0),
    ]


def on_the_sandbox(measure, *arguments):
    async def run(kubeconfig):
        async with open_sandbox(kubeconfig, behaviour=Behaviour(boot_s=0.3)) as sandbox:
            return await measure(sandbox, *arguments)

    with control_plane(controllers=f"{CONTROLLERS},job") as kubeconfig:
        return asyncio.run(run(kubeconfig))


async def under_short_pods(sandbox, may_be_evicted):
    """Ten nodes of four cores, each with one replica of a service. Two would hold everything."""
    await add_running_group(sandbox, "workers", 10)
    await sandbox.create(work("web", 10, "workers", cpu="300m"))
    await eventually(lambda: len(sandbox.running("web")) == 10)
    evicted = set()

    def note_eviction(pod):
        if pod.metadata.deletion_timestamp and pod.status.phase != "Succeeded":
            evicted.add(pod.metadata.name)

    sandbox.kubelet.pods.on_change.append(note_eviction)
    jobs = _start_jobs(sandbox, SAFE_TO_EVICT if may_be_evicted else {})
    async with running(jobs), running(_complete_jobs(sandbox)):
        with tidemark_on(sandbox.kubeconfig):
            took_s = await seconds_until(sandbox, lambda: len(sandbox.nodes()) <= 4)
    which = "may be evicted" if may_be_evicted else "must finish"
    found = [
        Figure(f"ten nodes become four, under short Jobs that {which}", took_s, "s", 60),
        Figure("nodes left by then", len(sandbox.nodes()), "", 4),
    ]
    lost = sum(name.startswith("short") for name in evicted)
    return found if may_be_evicted else [*found, Figure("Jobs evicted", lost, "", 0)]


async def _start_jobs(sandbox, annotations):
    pod = manifests.pod("short", cpu="100m", annotations=annotations, restartPolicy="Never")
    meta = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    spec, began = {"template": {"metadata": meta, "spec": pod["spec"]}}, time.monotonic()
    for number in itertools.count():
        await asyncio.sleep(began + number / PODS_A_SECOND - time.monotonic())
        job = {"metadata": {"name": f"short-{number}"}, "spec": spec}
        await sandbox.workload.create(JOBS.path("default/"), job)


async def _complete_jobs(sandbox):
    started_at, done = {}, {"status": {"phase": "Succeeded"}}
    while True:
        await asyncio.sleep(0.1)
        for key in [pod.metadata.key for pod in sandbox.running("short")]:
            if time.monotonic() - started_at.setdefault(key, time.monotonic()) > POD_LIFE_S:
                with suppress(NotFound):
                    await sandbox.workload.patch(f"{PODS.path(key)}/status", done, version=None)


async def beside_a_denial(sandbox):
    """The denied group's nodes are emptier, so their drains are the first in line."""
    for group, cpu in (("denied", "200m"), ("free", "500m")):
        await add_running_group(sandbox, group, 3)
        await sandbox.create(work(group, 3, group, cpu=cpu))
        await eventually(lambda group=group: len(sandbox.running(group)) == 3)
    async with denying_evictions(sandbox, "denied"):
        with tidemark_on(sandbox.kubeconfig):
            await until(lambda: any(map(is_marked, sandbox.nodes())), PATIENCE_S)
            waited_s, took_s = await asyncio.gather(
                seconds_until(sandbox, lambda: any(map(is_marked, sandbox.nodes("free")))),
                seconds_until(sandbox, lambda: len(sandbox.nodes("free")) == 1),
            )
    return [
        Figure("a group's first drain waits for another's, which is denied", waited_s, "s", 1),
        Figure("that group goes from three nodes to one", took_s, "s", 20),
    ]


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
        if task.done():
            task.result()
    finally:
        await stop(task)


PARTS = {
    "empty": empty_nodes,
    "churn": lambda: on_the_sandbox(under_short_pods, True),
    "jobs": lambda: on_the_sandbox(under_short_pods, False),
    "denied": lambda: on_the_sandbox(beside_a_denial),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="Repeats.")
    chosen = parser.parse_args().only
    try:
        found = [each for name in chosen for each in PARTS[name]()] if chosen else figures()
    except SetupError as error:
        sys.exit(str(error))
    sys.exit(not report(found))
