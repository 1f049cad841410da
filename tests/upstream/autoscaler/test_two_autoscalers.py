"""Beside the real Cluster Autoscaler, in a namespace of its own, as its chart installs it."""

import secrets
import signal

import pytest

from services.kube.objects import CONFIG_MAPS, LEASES, NAMESPACES
from services.sandbox.autoscaler import clean_environment
from services.sandbox.processes import Processes
from tests.e2e.harness import add_running_group, eventually, work

SLOW_S = 180


@pytest.fixture
async def start_autoscaler(programs, sandbox):
    home = f"autoscaler-{secrets.token_hex(4)}"
    await sandbox.workload.create(NAMESPACES.path(), {"metadata": {"name": home}})

    def start(*more):
        flags = [f"--kubeconfig={sandbox.kubeconfig}", f"--namespace={home}", "--scan-interval=2s"]
        command = [programs("cluster-autoscaler"), "--cloud-provider=clusterapi", *flags, *more]
        return processes.start("ca", [*command, "--address=127.0.0.1:0"], env=clean_environment())

    with Processes() as processes:
        yield start
    for each in (LEASES, CONFIG_MAPS):
        await sandbox.workload.delete(each.path(f"{home}/"))


async def start_tidemark(sandbox, launcher):
    await add_running_group(sandbox, "workers", 1)
    flags = (f"--kubeconfig={sandbox.kubeconfig}", "--address=127.0.0.1:0")
    tidemark = launcher.exactly("run", *flags)
    await tidemark.status_when(lambda found: found["groups"] and "actuator" in found["leaders"])
    return tidemark


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "flag",
    [
        "--v=1",
        "--leader-elect=false",
        "--write-status-configmap=false --leader-elect-resource-name=renamed",
    ],
)
async def test_only_it_buys_while_it_runs_and_tidemark_goes_on_afterwards(
    sandbox, launcher, start_autoscaler, flag
):
    tidemark = await start_tidemark(sandbox, launcher)
    other = start_autoscaler(*flag.split())
    await tidemark.status_when(lambda found: found["other_autoscalers"])
    await sandbox.create(web := work("web", 3, "workers", cpu="3"))
    await eventually(lambda: len(sandbox.running("web")) == 3, SLOW_S)
    assert await tidemark.events("resize_sent") == []

    other.stop(signal.SIGTERM)
    await sandbox.scale(web, 4)
    await eventually(lambda: len(sandbox.running("web")) == 4, SLOW_S)
    writes = await tidemark.events("resize_sent")
    assert [(each["before"], each["after"]) for each in writes] == [(3, 4)]


@pytest.mark.timeout(600)
async def test_one_that_has_another_clusters_groups_stops_nothing(
    sandbox, launcher, start_autoscaler
):
    tidemark = await start_tidemark(sandbox, launcher)
    other = start_autoscaler("--node-group-auto-discovery=clusterapi:clusterName=another")
    await tidemark.logged("other_autoscalers_seen")  # Until its first loop, it lists no groups.
    await sandbox.create(work("web", 2, "workers", cpu="3"))

    await eventually(lambda: len(sandbox.running("web")) == 2, SLOW_S)
    assert other.running
    assert len(await tidemark.events("resize_sent")) == 1
