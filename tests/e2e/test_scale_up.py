"""A pod that fits nowhere gets a node."""

import pytest

from services.sandbox import manifests
from services.sandbox.clusterapi.api import MAX_SIZE, PAUSED
from tests.e2e.harness import (
    HASTY,
    add_running_group,
    deleted_by_name,
    eventually,
    names,
    record_marks,
    work,
)
from tests.fakes import builders


async def test_400_pods_for_ten_empty_groups_get_exactly_100_nodes(sandbox, distributed):
    groups = [f"group-{number}" for number in range(10)]
    sandbox.controllers.configure(boot_s=3)
    for group in groups:
        await sandbox.add_group(group, size=(0, 50))
    tidemark = distributed()
    await tidemark.logged("group_adopted")

    await sandbox.create(*(work(group, 40, group) for group in groups))

    await eventually(lambda: len(sandbox.running()) == 400, timeout_s=240)
    assert [sandbox.replicas(group) for group in groups] == [10] * 10
    assert len(sandbox.nodes()) == 100
    assert max(event["after"] for event in await tidemark.events("floor_raised")) == 10
    assert tidemark.stop() == [0, 0, 0, 0]


async def test_cluster_autoscalers_command_line_works_as_typed(sandbox, launcher, tmp_path):
    await sandbox.add_group("workers")
    await sandbox.create(work("app", 5, "workers"))

    tidemark = launcher.exactly(
        "run",
        f"--kubeconfig={sandbox.kubeconfig}",
        "--cloud-provider=clusterapi",
        "--node-group-auto-discovery=clusterapi:namespace=default",
        "--address=127.0.0.1:0",
        "--leader-elect=false",
        "--scale-down-unneeded-time=20s",
        "--scale-down-delay-after-add=0s",
    )

    await eventually(lambda: len(sandbox.running("app")) == 5)
    assert sandbox.replicas("workers") == 2
    assert (tmp_path / "tidemark.db").exists()
    assert "MachineDeployment/default/workers" in await tidemark.cli("status", "--json")
    assert tidemark.stop() == [0]


@pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])
async def test_every_kind_of_group_grows_and_those_that_can_name_a_machine_shrink(
    sandbox, embedded
):
    await sandbox.add_group("deployment")
    await sandbox.add_group("set", "MachineSet")
    await sandbox.add_group("pool", "MachinePool", hardware={"pool_machines": True})
    await sandbox.add_group("opaque-pool", "MachinePool")
    groups = ["deployment", "set", "pool", "opaque-pool"]
    apps = [work(group, 5, group) for group in groups]
    await sandbox.create(*apps)
    embedded(*HASTY)

    await eventually(lambda: len(sandbox.running()) == 20)
    assert [sandbox.replicas(group) for group in groups] == [2, 2, 2, 2]

    for app in apps:
        await sandbox.scale(app, 0)

    await eventually(lambda: not sandbox.machines())
    assert [sandbox.replicas(group) for group in groups] == [0, 0, 0, 2]
    assert len(deleted_by_name(sandbox)) == 6


@pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])
async def test_a_listed_group_grows_from_zero_by_its_templates_status(sandbox, embedded):
    bare = {"size": None, "annotations": {}, "hardware": {"publish_capacity": True}}
    await sandbox.add_group("listed", cpu="8", **bare)
    await sandbox.add_group("unlisted", cpu="8", **bare)
    await sandbox.create(manifests.deployment("app", 4, cpu="6"))

    embedded("--nodes=0:3:MachineDeployment/default/listed")

    await eventually(lambda: len(sandbox.running("app")) == 3)
    assert (sandbox.replicas("listed"), sandbox.replicas("unlisted")) == (3, 0)


async def test_a_daemon_sets_share_of_each_node_is_allowed_for_at_once(sandbox, embedded):
    await sandbox.add_group("workers")
    await sandbox.create(builders.daemon_set("agent", cpu="2"), work("app", 6, "workers"))
    await eventually(lambda: len(sandbox.pods("app")) == 6)

    tidemark = embedded()

    await eventually(lambda: sandbox.replicas("workers"))
    assert (await tidemark.logged("floor_raised"))["after"] == 3


async def test_a_malformed_annotation_sets_aside_only_its_own_group(sandbox, embedded):
    broken = await sandbox.add_group("broken")
    await sandbox.patch(broken, {"metadata": {"annotations": {MAX_SIZE: "lots"}}})
    await sandbox.add_group("sound")
    await sandbox.create(work("stuck", 1, "broken"), work("app", 1, "sound"))

    tidemark = embedded()

    await eventually(lambda: sandbox.running("app"))
    assert sandbox.replicas("broken") == 0
    assert "lots" in await tidemark.cli("status", "--json")

    await sandbox.patch(broken, {"metadata": {"annotations": {MAX_SIZE: "5"}}})
    await eventually(lambda: sandbox.running("stuck"))


async def test_demand_goes_round_a_paused_group_whose_idle_nodes_stay(sandbox, embedded):
    paused = await add_running_group(sandbox, "paused", 2)
    await sandbox.patch(paused, {"metadata": {"annotations": {PAUSED: ""}}})
    await sandbox.add_group("spare", cpu="16")
    await add_running_group(sandbox, "idle", 1, cpu="1", size=(0, 1))
    await sandbox.create(manifests.deployment("app", 3, cpu="4"))
    await eventually(lambda: len(sandbox.running("app")) == 2)
    marked = record_marks(sandbox)

    embedded(*HASTY)

    await eventually(lambda: len(sandbox.running("app")) == 3)
    assert (sandbox.replicas("paused"), sandbox.replicas("spare")) == (2, 1)
    await sandbox.scale(manifests.deployment("app"), 0)
    await eventually(lambda: not sandbox.nodes("idle") and not sandbox.nodes("spare"))
    assert sandbox.replicas("paused") == 2
    assert marked.isdisjoint(names(sandbox.nodes("paused")))

    await sandbox.patch(paused, {"metadata": {"annotations": {PAUSED: None}}})
    await eventually(lambda: not sandbox.machines())


@pytest.mark.parametrize(
    ("layout", "fault"),
    [("v1beta1", {"failure_message": "out of capacity"}), ("v1beta2", {"never_boots": True})],
)
async def test_the_demand_of_a_group_that_fails_moves_to_another(sandbox, embedded, fault):
    groups = ["one", "two"]
    made = {group: await sandbox.add_group(group) for group in groups}
    sandbox.controllers.configure(**fault)
    await sandbox.create(manifests.deployment("app", 1))

    embedded(*HASTY)

    await eventually(lambda: any(map(sandbox.replicas, groups)))
    other, failing = sorted(groups, key=sandbox.replicas)
    sandbox.controllers.configure(f"default/{other}", failure_message=None, never_boots=False)
    if "never_boots" in fault:
        notes = {"cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime": "3s"}
        await sandbox.patch(made[failing], {"metadata": {"annotations": notes}})
    await eventually(lambda: sandbox.running("app") and not sandbox.machines(failing))
    assert (sandbox.replicas(failing), sandbox.replicas(other)) == (0, 1)


async def test_scaling_goes_on_while_nats_is_stopped(sandbox, distributed, nats_server):
    await sandbox.add_group("workers")
    app = work("app", 1, "workers")
    await sandbox.create(app)
    distributed(*HASTY)
    await eventually(lambda: sandbox.running("app"))

    nats_server.stop()

    await sandbox.scale(app, 9)
    await eventually(lambda: len(sandbox.running("app")) == 9)
    assert sandbox.replicas("workers") == 3
    await sandbox.scale(app, 0)
    await eventually(lambda: not sandbox.machines())
    assert len(deleted_by_name(sandbox)) == 3

    nats_server.start()

    await sandbox.scale(app, 1)
    await eventually(lambda: sandbox.running("app"))


async def test_a_shape_that_the_scheduler_keeps_off_its_new_node_buys_no_more(sandbox, embedded):
    undeclared = [{"key": "dedicated", "value": "others", "effect": "NoSchedule"}]
    await sandbox.add_group("liar", hardware={"taints": undeclared})
    await sandbox.create(work("app", 1, "liar"))
    tidemark = embedded()

    refusal = await tidemark.logged("shape_refused")
    await tidemark.logged("pods_judged")

    assert refusal["mismatch"]["detail"].startswith("dedicated")
    assert (sandbox.replicas("liar"), sandbox.running("app")) == (1, [])
