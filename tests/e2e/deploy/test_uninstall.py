"""Real `helm uninstall` on a real API server, with the chart's pods and its hook as processes."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from events.workloads import Ref
from services.common.tasks import stop
from services.kube.objects import LEASES, Resource, WireLease
from services.kube.workloads.marks import SleepAnnotation, marked
from services.sandbox import manifests
from services.sandbox.cluster import now
from services.sandbox.metrics_api import serve_metrics
from services.sandbox.wire import timestamp
from tests.autoscaler import lease as foreign_lease
from tests.e2e.deploy.test_chart import HASTY, SLOW_S, complaints, leads
from tests.e2e.harness import add_running_group, eventually, leftovers
from tests.e2e.sleepers import Sleeper, so

JOBS = Resource("batch/v1", "jobs")
# A tainted node waits for its drain for longer than any test takes.
LINGERING = HASTY | {"node-delete-delay-after-taint": "10m", "metric-poll-interval": "200ms"}


@pytest.fixture
def values(namespace):
    return {"lease": {"name": namespace.name}, "extraArgs": LINGERING}


@pytest.fixture
def uninstall(sandbox, namespace, start):
    async def uninstall(before_deletion=None):
        """Returns the hook's pod, and whether Helm succeeded. The sandbox has no Job controller."""
        helm = asyncio.create_task(namespace.helm("uninstall", "tidemark"))
        while not (jobs := await namespace.get("jobs")):
            assert not helm.done()
        hook = await start(jobs, "uninstall")
        await eventually(lambda: not hook.process.running, SLOW_S)
        if before_deletion:
            await before_deletion()
        path = JOBS.path(f"{namespace.name}/tidemark-uninstall")
        status = job_status(hook.process.popen.returncode == 0)
        await sandbox.workload.patch(f"{path}/status", {"status": status}, version=None)
        await asyncio.wait([helm])
        return hook, helm.exception() is None

    return uninstall


@pytest.fixture
def holder(sandbox, namespace):
    async def holder():
        lease = await sandbox.workload.find(LEASES.path(f"kube-system/{namespace.name}"), WireLease)
        return lease.spec.holder_identity if lease else ""

    return holder


def job_status(succeeded):
    at = timestamp(now())
    kinds = ("SuccessCriteriaMet", "Complete") if succeeded else ("FailureTarget", "Failed")
    conditions = [{"type": kind, "status": "True"} for kind in kinds]
    return {"startTime": at, "completionTime": at if succeeded else None, "conditions": conditions}


@asynccontextmanager
async def renewing(kube, name, holder):
    """Another program holds a Lease. Gives a task that ends if someone else writes the Lease."""

    def body():
        lease = foreign_lease(now(), "kube-system", name, holder)
        return lease | {"spec": lease["spec"] | {"leaseDurationSeconds": 5}}

    async def renew(meta):
        while True:
            await asyncio.sleep(0.3)
            meta = await kube.patch(path, {"spec": body()["spec"]}, version=meta.resource_version)

    path = LEASES.path(f"kube-system/{name}")
    task = asyncio.create_task(renew(await kube.create(LEASES.path("kube-system/"), body())))
    try:
        yield task
    finally:
        await stop(task)
        await kube.delete(path)


async def test_an_uninstall_wakes_and_unmarks_and_the_running_actuator_marks_nothing_again(
    sandbox, namespace, start, values, uninstall, holder
):
    actuator = await start(await namespace.install(values), "all")
    await add_running_group(sandbox, "workers", 1)
    async with serve_metrics(sandbox) as metrics:
        worker = Sleeper(sandbox, metrics, manifests.deployment("worker", 1, cpu="64"))
        worker.queue(0)
        await worker.create()
        await so(worker.standing, "Asleep")
        await eventually(lambda: sandbox.nodes()[0].is_being_removed, SLOW_S)

        async def stays_released():
            # The node is still unneeded and the queue still empty, for many times their waits.
            await worker.outlasts(polls=25)
            assert actuator.process.running
            assert (await worker.replicas(), await worker.is_marked()) == (1, False)
            assert await worker.condition() == {}
            assert leftovers(sandbox) == []
            assert await holder() == "release@tidemark"

        hook, uninstalled = await uninstall(stays_released)
        await sandbox.delete(worker.hpa)

    assert uninstalled
    assert "Woke " in hook.process.output()
    assert complaints([hook]) == []
    assert sandbox.replicas("workers") == len(sandbox.nodes()) == 1
    assert await namespace.get("deployments,jobs,serviceaccounts") == []


async def test_if_a_workload_cannot_be_woken_nothing_is_deleted_and_the_actuator_goes_on(
    sandbox, namespace, start, values, uninstall, holder
):
    values["workloads"] = {"enabled": False}
    actuator = await start(await namespace.install(values), "all")
    asleep = manifests.deployment("worker", 0)
    asleep["metadata"] |= marked(Ref("apps", "Deployment", "default", "worker"), SleepAnnotation())
    await namespace.apply([asleep])
    await leads(actuator)
    before = await holder()

    hook, uninstalled = await uninstall()

    assert not uninstalled
    assert "worker may still be asleep" in hook.process.output()
    assert await namespace.get("deployments")
    async with asyncio.timeout(30):  # Half the time for which the hook took the Lease.
        await so(holder, before)


async def test_another_tidemarks_marks_stop_an_uninstall_before_the_lease_is_touched(
    sandbox, namespace, values, uninstall, holder
):
    await namespace.install(values)

    async with renewing(sandbox.workload, "another", "host-0123abcd@"):
        hook, uninstalled = await uninstall()

    assert not uninstalled
    assert "kube-system/another, and needs its marks" in hook.process.output()
    assert await holder() == ""


async def test_a_cluster_autoscaler_keeps_its_lease_through_an_uninstall(
    sandbox, namespace, values, uninstall
):
    await namespace.install(values)

    async with renewing(sandbox.workload, namespace.name, "autoscalers-host") as renewal:
        _, uninstalled = await uninstall()
        assert not renewal.done()

    assert uninstalled


async def test_an_install_that_never_ran_is_uninstalled(sandbox, namespace, values, uninstall):
    await namespace.install(values)

    _, uninstalled = await uninstall()

    assert uninstalled
