"""Runs the real Tidemark on the stage, and observes it only as a user could."""

import asyncio
import json
import signal
import subprocess
from contextlib import suppress

from services.errors import Unavailable
from services.kube.client import NotFound
from services.kube.http import connect
from services.kube.objects import (
    BUDGETS,
    DAEMON_SETS,
    LEASES,
    NAMESPACES,
    NODES,
    PODS,
    Object,
    Resource,
)
from services.kube.policies import CONFIG_MAPS
from services.sandbox import manifests
from services.sandbox.autoscaler import MARKS, SERVICES, TIDEMARK, Autoscaler, clean_environment
from services.sandbox.clusterapi import Cause
from services.sandbox.stage import POOL_LABEL, until
from tests.e2e.replays import replay_logs

PATIENCE_S = 90
HASTY = (
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=200ms",
)
WORKLOADS = (Resource("apps/v1", "deployments"), Resource("apps/v1", "replicasets"), DAEMON_SETS)


async def eventually(condition, timeout_s=PATIENCE_S):
    __tracebackhide__ = True
    assert await until(condition, timeout_s), f"still not so after {timeout_s} s"


def work(name, replicas, group, **options):
    return manifests.deployment(name, replicas, node_selector={POOL_LABEL: group}, **options)


async def add_running_group(stage, name, replicas, kind="MachineDeployment", **options):
    group = await stage.add_group(name, kind, replicas=replicas, **options)
    await eventually(lambda: sum(not node.spec.taints for node in stage.nodes(name)) == replicas)
    return group


async def occupy(stage, name, node, cpu="1", **options):
    """One movable pod that starts out on this very node."""
    others = [each.metadata.name for each in stage.nodes() if each.metadata.name != node]
    for other in others:
        await _cordon(stage, other, True)
    await eventually(lambda: sum(each.spec.unschedulable for each in stage.nodes()) == len(others))
    prefer = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    terms = [{"weight": 100, "preference": {"matchExpressions": [prefer]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    await stage.create(manifests.deployment(name, 1, cpu=cpu, affinity=affinity, **options))
    await eventually(lambda: [pod.spec.node_name for pod in stage.running(name)] == [node])
    for other in others:
        await _cordon(stage, other, False)
    await eventually(lambda: not any(each.spec.unschedulable for each in stage.nodes()))


async def _cordon(stage, node, cordoned):
    await stage.workload.patch(
        NODES.path(node), {"spec": {"unschedulable": cordoned}}, version=None
    )


def names(objects):
    return sorted(each.metadata.name for each in objects)


def is_marked(node):
    return node.spec.unschedulable or any(map(node.has_taint, MARKS))


def record_marks(stage):
    """A set that from now on gains every node that is tainted or cordoned, however briefly."""
    marked = set()
    watchers = stage.controllers.manager.nodes.on_change
    watchers.append(lambda node: is_marked(node) and marked.add(node.metadata.name))
    return marked


def leftovers(stage):
    """Every node and Machine that bears a mark of a removal."""
    nodes = [node for node in stage.nodes() if is_marked(node) or _has_our_metadata(node)]
    return names(nodes + [machine for machine in stage.machines() if _has_our_metadata(machine)])


def _has_our_metadata(item):
    keys = (*item.metadata.finalizers, *item.metadata.annotations)
    return any(key.startswith("tidemark.dev/") or "delete-machine" in key for key in keys)


def deleted_by_name(stage):
    """The nodes that went, given that Cluster API chose none and none had a pod on it."""
    deletions = stage.controllers.deletions
    assert [each for each in deletions if each.cause != Cause.API or each.pods] == []
    return sorted(each.node for each in deletions)


class Tidemark(Autoscaler):
    def __init__(self, processes, folder, commands, store_flags=(), environment=None):
        super().__init__(processes, folder, commands, environment)
        self.store_flags = store_flags

    async def cli(self, *arguments):
        done = await self.attempt(*arguments, *self.store_flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def attempt(self, *arguments):
        options = {"cwd": self.folder, "env": clean_environment(), "text": True}
        command = [*TIDEMARK, *arguments]
        return await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)

    def said(self, event, **fields):
        """The lines of its processes' own logs that tell of this."""
        lines = (line for child in self.children for line in child.output().splitlines())
        records = (json.loads(line) for line in lines if line.endswith("}"))
        return [
            each for each in records if event in each["event"] and fields.items() <= each.items()
        ]

    async def events(self, kind, **fields):
        entries = map(json.loads, (await self.cli("events", "--json")).splitlines())
        wanted = {"kind": kind, **fields}.items()
        return [entry["event"] for entry in entries if wanted <= entry["event"].items()]

    async def logged(self, kind, **fields):
        """Waits for such an event, and returns the first."""
        command = [*TIDEMARK, "events", "--json", "--follow", *self.store_flags]
        options = {"cwd": self.folder, "env": clean_environment(), "limit": 2**21}
        wanted = {"kind": kind, **fields}.items()
        async with asyncio.timeout(PATIENCE_S):
            # It ends at once while the log is yet to be made.
            while not self.crashed:
                tail = await asyncio.create_subprocess_exec(
                    *command, stdout=subprocess.PIPE, **options
                )
                try:
                    async for line in tail.stdout:
                        if wanted <= (event := json.loads(line)["event"]).items():
                            return event
                finally:
                    with suppress(ProcessLookupError):
                        tail.kill()
                    await tail.communicate()
        raise AssertionError(self.crashed.last_words())


class Launcher:
    def __init__(self, stage, processes, folder):
        self._stage = stage
        self._processes = processes
        self._folder = folder
        self._launched = []
        self.provider_flags = ["--cloud-provider=clusterapi"]
        self.environment = None

    def embedded(self, *flags, kubeconfig=None):
        flags = [*self._cluster_flags(kubeconfig), "--leader-elect=false", *flags]
        return self.exactly("run", *flags)

    def exactly(self, *arguments):
        return self._start({"tidemark": [*TIDEMARK, *arguments]})

    def distributed(self, database, nats, *flags):
        store = [f"--database={database}"]
        subprocess.run([*TIDEMARK, "db", "upgrade", *store], check=True, env=clean_environment())
        flags = [*self._cluster_flags(), *store, f"--nats={nats}", *flags]
        return self._start({name: [*TIDEMARK, "run", name, *flags] for name in SERVICES}, store)

    def replica(self, name, database, *flags, cluster="default", kubeconfig=None):
        """All four services in one process, on a database that others may share."""
        store = [f"--database={database}", f"--cluster={cluster}"]
        command = [*TIDEMARK, "run", *self._cluster_flags(kubeconfig), *store, *flags]
        return self._start({name: command}, store)

    def close(self):
        crashed = [each.crashed.name for each in self._launched if each.crashed]
        for each in self._launched:
            each.stop(signal.SIGKILL)
        for log in sorted(self._folder.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-60:], sep="\n")
        assert not crashed
        replay_logs(self._folder, [each.store_flags for each in self._launched])

    def _cluster_flags(self, kubeconfig=None):
        stage = self._stage
        flags = [f"--kubeconfig={kubeconfig or stage.kubeconfig}", *self.provider_flags]
        if stage.management_kubeconfig != stage.kubeconfig:
            flags.append(f"--cloud-config={stage.management_kubeconfig}")
        return [*flags, "--address=127.0.0.1:0"]

    def _start(self, commands, store_flags=()):
        tidemark = Tidemark(self._processes, self._folder, commands, store_flags, self.environment)
        self._launched.append(tidemark)
        tidemark.start()
        return tidemark


async def empty(stage):
    """Delete all that a test can have made. The simulated controllers must have stopped."""
    api = stage.api
    async with connect(str(stage.management_kubeconfig)) as kube:
        for machine in await kube.list(api.machines.path(), Object):
            with suppress(NotFound):
                path = api.machines.path(machine.metadata.key)
                await kube.patch(path, {"metadata": {"finalizers": None}}, version=None)
        for each in (
            api.deployments,
            api.sets,
            api.pools,
            api.machines,
            api.templates,
            api.clusters,
        ):
            await kube.delete(each.path("default/"))
    async with connect(str(stage.kubeconfig)) as kube:
        at_once = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        namespaced = (*WORKLOADS, BUDGETS, PODS)
        # A controller that has yet to see its object go may make one more pod.
        while any([await kube.list(each.path("default/"), Object) for each in namespaced]):
            for each in namespaced:
                # On a busy computer, hundreds of pods outlast one request.
                with suppress(Unavailable):
                    await kube.delete(each.path("default/"), at_once)
        await kube.delete(NODES.path())
        for kept in await kube.list(CONFIG_MAPS.path("kube-system/"), Object):
            if kept.metadata.name.startswith("tidemark-memory"):
                await kube.delete(CONFIG_MAPS.path(kept.metadata.key))
        unpaused = {"metadata": {"annotations": {"tidemark.dev/paused": None}}}
        await kube.patch(NAMESPACES.path("kube-system"), unpaused, version=None)
        for lease in await kube.list(LEASES.path(), Object):
            if "tidemark" in lease.metadata.name or lease.metadata.name == "cluster-autoscaler":
                await kube.delete(LEASES.path(lease.metadata.key))
