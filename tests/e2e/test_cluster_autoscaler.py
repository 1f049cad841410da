"""The way in from Cluster Autoscaler, and the way back."""

import asyncio
import json
import os
import secrets
import signal
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from unittest.mock import patch

import pytest
import yaml

from services.cli.commands.shadow import _compare
from services.common.errors import SetupError
from services.doctor.checks import Doctor
from services.kube.objects import CONFIG_MAPS, LEASES, NAMESPACES, NODES, Resource
from services.sandbox.aws.account import QUICK, open_account
from services.sandbox.cluster import POOL_LABEL, now
from services.sandbox.processes import Processes
from services.sandbox.tools import find_tool
from store.errors import Misconfigured
from tests import autoscaler
from tests.autoscaler import DOOMED, HARD, SOFT
from tests.e2e.forks import run_tidemark
from tests.e2e.harness import HASTY, PATIENCE_S, add_running_group, eventually, work
from tests.unit.cli.test_flags import parse

RBAC = "rbac.authorization.k8s.io"
CHARTS_FLAGS = ("--logtostderr=true", "--stderrthreshold=info", "--v=4", "--scan-interval", "10s")
LOCAL = "--address=127.0.0.1:0"
POOLS = ("ours", "theirs")


@pytest.fixture
async def home(sandbox):
    """A namespace of this test's own, for the Lease and the status."""
    name = f"autoscaler-{secrets.token_hex(4)}"
    await sandbox.workload.create(NAMESPACES.path(), {"metadata": {"name": name}})
    yield name
    for each in (LEASES, CONFIG_MAPS):
        await sandbox.workload.delete(each.path(f"{name}/"))


async def soon(ask):
    async with asyncio.timeout(PATIENCE_S):
        while not (found := await ask()):
            await asyncio.sleep(0.1)
    return found


async def command(folder, *arguments):
    done = await run_tidemark(*arguments, cwd=folder)
    assert not done.stderr, done.stderr
    return done


async def doctor(folder, *flags):
    done = await command(folder, "doctor", "--json", *flags)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    assert all(each["fix"] for each in report["findings"] if each["level"] in ("warning", "error"))
    return [f"{each['level']} {each['check']}: {each['message']}" for each in report["findings"]]


async def errors(folder, *flags):
    """Doctor's, found without starting a process."""
    launch = parse(" ".join([*flags, f"--database=sqlite:///{folder}/tidemark.db"]))[0]
    return [each.message for each in await Doctor(launch).run() if each.level == "error"]


async def compared(folder):
    return await _compare(f"sqlite:///{folder}/tidemark.db", "default", None, None)


async def wished(folder, change):
    """Whether a shadow's report has an open wish for this."""
    with suppress(SetupError, Misconfigured):
        found = (await compared(folder)).differences
        return any((each.outcome, each.change) == ("open", change) for each in found)


def starting(findings, start):
    return [each for each in findings if each.startswith(start)]


def contend(processes, sandbox, home):
    """client-go's own election on Cluster Autoscaler's Lease, by a scheduler that has no pods."""
    config = processes.folder / "contender.json"
    election = {"resourceName": "cluster-autoscaler", "resourceNamespace": home}
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(sandbox.kubeconfig)},
        "leaderElection": {"leaderElect": True, "retryPeriod": "500ms", **election},
        "profiles": [{"schedulerName": "idle"}],
    }
    config.write_text(json.dumps(settings))
    line = [find_tool("kube-scheduler"), f"--config={config}", "--secure-port=0"]
    return processes.start("contender", line, log=processes.folder / f"{secrets.token_hex(4)}.log")


async def test_the_lease_passes_from_client_go_to_tidemark_and_back(sandbox, launcher, home):
    kube = sandbox.workload

    async def lease():
        found = await kube.find(LEASES.path(f"{home}/cluster-autoscaler"), dict)
        return found["spec"] if found else {}

    async def held_by(is_tidemark):
        holder = (await lease()).get("holderIdentity")
        return holder and ("@" in holder) == is_tidemark

    async def status():
        found = await kube.find(CONFIG_MAPS.path(f"{home}/cluster-autoscaler-status"), dict)
        return yaml.safe_load(found["data"]["status"])["nodeGroups"] if found else []

    async def renewed_since(before):
        return (await lease())["renewTime"] != before["renewTime"]

    await add_running_group(sandbox, "workers", 2)
    await eventually(lambda: sum("nodeRef" in each.status for each in sandbox.machines()) == 2)
    machine, other = sandbox.machines("workers")
    left, cordoned = (each.status["nodeRef"]["name"] for each in (machine, other))
    path = sandbox.api.machines.path(machine.metadata.key)
    await kube.patch(
        path, {"metadata": {"annotations": {DOOMED: autoscaler.go_time(now())}}}, version=None
    )
    await kube.patch(
        NODES.path(cordoned), {"spec": {"unschedulable": True}}, version=None, manager="kubectl"
    )
    for node in (left, cordoned):
        marks = autoscaler.marks(now(), HARD, SOFT)
        if node == cordoned:
            del marks["spec"]["unschedulable"]
        await kube.patch(NODES.path(node), marks, version=None, manager="cluster-autoscaler")
    with Processes() as processes:
        holder = contend(processes, sandbox, home)
        await soon(lambda: held_by(is_tidemark=False))
        await sandbox.create(work("web", 2, "workers", cpu="3"))
        tidemark = launcher.exactly(
            *CHARTS_FLAGS, f"--namespace={home}", f"--kubeconfig={sandbox.kubeconfig}", LOCAL
        )
        await tidemark.logged("floor_raised")
        for _ in range(3):
            await soon(partial(renewed_since, await lease()))
        assert await held_by(is_tidemark=False)
        assert (sandbox.replicas("workers"), await status()) == (2, [])
        assert f"it holds the Lease {home}/cluster-autoscaler" in await tidemark.cli("status")
        assert all(node.has_taint(HARD) for node in sandbox.nodes())

        await asyncio.to_thread(holder.stop, signal.SIGTERM)
        await eventually(lambda: len(sandbox.running("web")) == 2)
        await eventually(lambda: not any(node.spec.taints for node in sandbox.nodes()))
        assert [node.metadata.name for node in sandbox.nodes() if node.spec.unschedulable] == [
            cordoned
        ]
        assert DOOMED not in (await kube.get(path, dict))["metadata"].get("annotations", {})
        assert (await soon(status))[0]["name"] == "MachineDeployment/default/workers"

        waiting = contend(processes, sandbox, home)
        await eventually(lambda: "acquire leader lease" in waiting.log.read_text())
        await soon(partial(renewed_since, await lease()))
        assert await held_by(is_tidemark=True)
        assert tidemark.stop(signal.SIGTERM) == [0]
        await soon(lambda: held_by(is_tidemark=False))
    assert (tidemark.folder / "tidemark.log").read_text().count("flag not needed") == 3


@pytest.fixture
async def reader(sandbox, home, tmp_path):
    """The kubeconfig of an account that may read everything, and write nothing."""
    kube, meta = sandbox.workload, {"metadata": {"name": home}}
    accounts = Resource("v1", "serviceaccounts")
    roles, bindings = (
        Resource(f"{RBAC}/v1", each) for each in ("clusterroles", "clusterrolebindings")
    )
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    await kube.create(accounts.path(f"{home}/"), meta)
    await kube.create(roles.path(), meta | {"rules": [rule]})
    subject = {"kind": "ServiceAccount", "name": home, "namespace": home}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": home}
    await kube.create(bindings.path(), meta | {"roleRef": role, "subjects": [subject]})
    issued = await kube.ask(f"{accounts.path(f'{home}/{home}')}/token", {"spec": {}}, dict)
    config = json.loads(sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": issued["status"]["token"]}
    (tmp_path / "reader").write_text(json.dumps(config))
    yield tmp_path / "reader"
    for each in (bindings, roles):
        await kube.delete(each.path(home))


async def test_a_shadow_runs_on_read_only_credentials_and_reports_where_the_two_differed(
    sandbox, launcher, home, reader, tmp_path
):
    workers = await add_running_group(sandbox, "workers", 1)
    declared = {"capacity.cluster-autoscaler.kubernetes.io/cpu": "16", "tidemark.dev/roll": "maybe"}
    await sandbox.patch(workers, {"metadata": {"annotations": declared}})
    path = sandbox.api.deployments.path("default/workers")
    await sandbox.workload.patch(
        path, {"spec": {"replicas": 2}}, version=None, manager="argocd-controller"
    )
    await eventually(lambda: sum(not node.spec.taints for node in sandbox.nodes()) == 2)
    flags = (*CHARTS_FLAGS, f"--namespace={home}", f"--kubeconfig={reader}", LOCAL)

    found = await doctor(tmp_path, *flags)
    assert "error permissions: In the cluster, Tidemark may not patch nodes." in found
    assert "patch, delete machines" in " ".join(starting(found, "error permissions"))
    assert "declares 16 cpu" in starting(found, "warning templates")[0]
    assert "maybe" in starting(found, "error tags")[0]
    assert "argocd-controller" in starting(found, "warning rivals")[0]
    assert not (tmp_path / "tidemark.db").exists()
    await sandbox.patch(workers, {"metadata": {"annotations": {"tidemark.dev/roll": None}}})
    assert await errors(tmp_path, *flags, "--shadow") == []

    web = work("web", 3, "workers", cpu="3")
    await sandbox.create(web)
    shadow = launcher.exactly("run", "--shadow", *flags, *HASTY, "--max-node-provision-time=1s")
    shadow.store_flags = ["--cluster=default-shadow"]
    await eventually(lambda: "started" in (tmp_path / "tidemark.log").read_text())
    await soon(lambda: wished(tmp_path, 1))
    await sandbox.scale(workers, 3)
    await eventually(lambda: len(sandbox.running("web")) == 3)
    await sandbox.scale(web, 2)
    await soon(lambda: wished(tmp_path, -1))
    report = await compared(tmp_path)
    printed = (await command(tmp_path, "shadow", "report")).stdout

    assert [(each.outcome, each.change) for each in report.differences] == [
        ("tidemark_first", 1),
        ("open", -1),
    ]
    assert report.purchases.cost > 0
    assert "Bought: 1 Tidemark first" in printed
    assert not shadow.crashed
    assert "403" not in [
        word.strip(":") for word in (tmp_path / "tidemark.log").read_text().split()
    ]


@pytest.fixture(params=["clusterapi", "aws"])
async def two_groups(request, sandbox, launcher):
    """Each group's name by its pool, and how to read its count."""
    if request.param == "clusterapi":
        await add_running_group(sandbox, "theirs", 1)
        await add_running_group(sandbox, "ours", 1, size=None)
        yield {pool: f"MachineDeployment/default/{pool}" for pool in POOLS}, sandbox.replicas
        return
    async with open_account(sandbox, replace(QUICK, join_s=0.7)) as account:
        launcher.provider_flags, launcher.environment = (
            ["--cloud-provider=aws"],
            account.environment,
        )
        groups = {
            pool: account.cloud.add_group(pool, 1, "m5.xlarge", labels={POOL_LABEL: pool})
            for pool in POOLS
        }
        await eventually(lambda: sum(not node.spec.taints for node in sandbox.nodes()) == 2)
        yield {pool: pool for pool in POOLS}, lambda pool: groups[pool].desired


async def test_under_another_lease_one_group_is_taken_over_and_the_rest_left_alone(
    sandbox, launcher, home, two_groups, tmp_path
):
    kube, (names, count) = sandbox.workload, two_groups
    theirs = autoscaler.status_map(now(), [names["theirs"]], home)
    await kube.create(CONFIG_MAPS.path(f"{home}/"), theirs)
    for node in sandbox.nodes():
        marks = autoscaler.marks(now(), SOFT, ago=timedelta(hours=1))
        await kube.patch(NODES.path(node.metadata.name), marks, version=None)
    flags = [
        *launcher.provider_flags,
        *(f"--namespace={home}", f"--kubeconfig={sandbox.kubeconfig}", LOCAL),
        *("--leader-elect-resource-name=tidemark", f"--nodes=0:5:{names['ours']}"),
    ]
    both = f"--nodes=0:5:{names['theirs']}"
    with patch.dict(os.environ, launcher.environment or {}, clear=bool(launcher.environment)):
        [shared] = await errors(tmp_path, *flags, both)
    assert shared.startswith(f"Tidemark writes nothing to {names['theirs']} while")

    await sandbox.create(*(work(pool, 2, pool, cpu="3") for pool in POOLS))
    launcher.exactly(*flags)
    await eventually(lambda: len(sandbox.running("ours")) == 2)
    await eventually(lambda: not any(node.has_taint(SOFT) for node in sandbox.nodes("ours")))

    own = await soon(lambda: kube.find(CONFIG_MAPS.path(f"{home}/tidemark-status"), dict))
    assert names["theirs"] not in own["data"]["status"]
    kept = await kube.get(CONFIG_MAPS.path(f"{home}/cluster-autoscaler-status"), dict)
    assert kept["data"] == theirs["data"]
    assert (count("ours"), count("theirs")) == (2, 1)
    assert [node.has_taint(SOFT) for node in sandbox.nodes("theirs")] == [True]


async def test_tidemark_stands_by_for_one_that_starts_later_in_another_namespace(
    sandbox, embedded, home
):
    await add_running_group(sandbox, "workers", 1)
    tidemark, group = embedded(), "MachineDeployment/default/workers"
    await tidemark.status_when(lambda found: found["groups"])

    status = autoscaler.status_map(now(), [group], home)
    await sandbox.workload.create(CONFIG_MAPS.path(f"{home}/"), status)
    await tidemark.logged("hold_placed")
    await sandbox.create(work("web", 2, "workers", cpu="3"))
    await tidemark.logged("pods_judged")

    why = f"writes nothing while Cluster Autoscaler in {home} is live"
    assert why in await tidemark.cli("status")
    assert why in await tidemark.cli("why", "group", "workers")
    assert why in tidemark.said("standing by")[0]["why"]
    assert sandbox.replicas("workers") == 1

    others = autoscaler.status_map(now(), ["MachineDeployment/another/workers"], home)
    path = CONFIG_MAPS.path(f"{home}/cluster-autoscaler-status")
    await sandbox.workload.patch(path, others, version=None)
    await eventually(lambda: len(sandbox.running("web")) == 2)
