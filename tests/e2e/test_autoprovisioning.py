"""A group's whole life on a real control plane, and what the cluster costs meanwhile."""

import asyncio
import json
import signal

import pytest

from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL
from tests.e2e.harness import HASTY, add_running_group, deleted_by_name, eventually, work
from tests.fakes import builders

POLICY = {"tidemark.dev/autoprovision": "true", "tidemark.dev/autoprovision-empty-time": "3s"}
CLAIMS = {"topology.cluster.x-k8s.io/owned": "", "app.kubernetes.io/instance": "prod"}
PINNED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


async def add_type(sandbox, name, cpu, price):
    hardware = {"cpu": cpu, "labels": {POOL_LABEL: "base"}, "publish_capacity": True}
    template = manifests.machine_template(name, version=sandbox.api.version, **hardware)
    template["metadata"]["labels"] = {"tidemark.dev/catalogue": "base"}
    template["metadata"]["annotations"] = {"tidemark.dev/price": price}
    await sandbox.create(template)


def created(sandbox):
    groups = sandbox.controllers.manager.deployments.items.values()
    return {g.template_name: g for g in groups if g.metadata.name != "base"}


@pytest.mark.parametrize("layout", ["v1beta2", "v1beta1"])
async def test_a_group_is_created_for_a_pod_survives_the_log_and_goes_when_empty(
    sandbox, embedded, tmp_path
):
    notes = manifests.capacity_annotations(labels={POOL_LABEL: "base"}) | POLICY
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}
    labels = CLAIMS | {"team": "a"}
    await sandbox.add_group("base", annotations=notes, labels=labels, strategy=strategy)
    await add_type(sandbox, "large", "16", "0.6")
    await add_type(sandbox, "huge", "64", "2.4")
    flags = *HASTY, "--node-group-auto-discovery=clusterapi:team=a,app.kubernetes.io/instance=prod"
    first = embedded(*flags)
    await sandbox.create(whale := work("whale", 1, "base", cpu="10"))

    await eventually(lambda: sandbox.running("whale"))
    [(machine_type, group)] = created(sandbox).items()
    assert (machine_type, group.strategy) == ("large", strategy)
    assert not CLAIMS.keys() & group.metadata.labels.keys()
    said = await first.cli("why", "group", group.metadata.name)
    assert "chose to create it for 1 pod, as no other group could add a node" in said

    first.stop(signal.SIGKILL)
    embedded(*flags, f"--database=sqlite:///{tmp_path}/another.db")
    await sandbox.scale(whale, 2)
    await eventually(lambda: len(sandbox.running("whale")) == 2)
    assert [each.metadata.uid for each in created(sandbox).values()] == [group.metadata.uid]

    await sandbox.scale(whale, 0)
    await eventually(lambda: not created(sandbox))
    assert len(deleted_by_name(sandbox)) == 2
    assert sandbox.replicas("base") == 0


async def test_savings_names_what_keeps_the_cluster_idle(sandbox, embedded):
    for name, size in (("floored", (1, 3)), ("pets", (0, 3)), ("guarded", (0, 3))):
        await add_running_group(sandbox, name, 1, size=size)
    await sandbox.create(
        work("pet", 1, "pets", annotations=PINNED),
        work("db", 1, "guarded"),
        builders.disruption_budget("db"),
    )
    await eventually(lambda: sandbox.running("pet") and sandbox.running("db"))
    prices = {"floored": 1, "pets": 4, "guarded": 2}
    tidemark = embedded(
        *(f"--group-price=MachineDeployment/default/{g}={p}" for g, p in prices.items())
    )
    await tidemark.logged("nodes_judged")

    text, as_json = await asyncio.gather(tidemark.cli("savings"), tidemark.cli("savings", "--json"))

    report = json.loads(as_json)
    assert [(each["reason"], each["subject"]) for each in report["findings"]] == [
        ("not_safe_to_evict", "default/pet"),
        ("budget_blocks", "default/db"),
        ("group_minimum", "MachineDeployment/default/floored"),
    ]
    assert report["total"]["hourly_cost"] == 7
    assert sum(f["bill"]["hourly_idle_cost"] for f in report["findings"]) == pytest.approx(
        report["total"]["hourly_idle_cost"]
    )
    assert "3 machines: 7.000 an hour (5,110 a month)" in text
    assert "kubectl -n default describe pdb db" in text
