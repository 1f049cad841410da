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


async def test_400_pods_for_ten_empty_groups_get_exactly_100_nodes(stage, distributed):
    groups = [f"group-{number}" for number in range(10)]
    stage.controllers.configure(boot_s=3)
    for group in groups:
        await stage.add_group(group, size=(0, 50))
    tidemark = distributed()
    await tidemark.logged("group_adopted")

    await stage.create(*(work(group, 40, group) for group in groups))

    await eventually(lambda: len(stage.running()) == 400, timeout_s=240)
    assert [stage.replicas(group) for group in groups] == [10] * 10
    assert len(stage.nodes()) == 100
    assert max(event["after"] for event in await tidemark.events("floor_raised")) == 10
    assert tidemark.stop() == [0, 0, 0, 0]


async def test_cluster_autoscalers_command_line_works_as_typed(stage, launcher, tmp_path):
    await stage.add_group("workers")
    await stage.create(work("app", 5, "workers"))

    tidemark = launcher.exactly(
        "run",
        f"--kubeconfig={stage.kubeconfig}",
        "--cloud-provider=clusterapi",
        "--node-group-auto-discovery=clusterapi:namespace=default",
        "--address=127.0.0.1:0",
        "--leader-elect=false",
        "--scale-down-unneeded-time=20s",
        "--scale-down-delay-after-add=0s",
    )

    await eventually(lambda: len(stage.running("app")) == 5)
    assert stage.replicas("workers") == 2
    assert (tmp_path / "tidemark.db").exists()
    assert "MachineDeployment/default/workers" in await tidemark.cli("status", "--json")
    assert tidemark.stop() == [0]


@pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])
async def test_every_kind_of_group_grows_and_those_that_can_name_a_machine_shrink(stage, embedded):
    await stage.add_group("deployment")
    await stage.add_group("set", "MachineSet")
    await stage.add_group("pool", "MachinePool", hardware={"pool_machines": True})
    await stage.add_group("opaque-pool", "MachinePool")
    groups = ["deployment", "set", "pool", "opaque-pool"]
    apps = [work(group, 5, group) for group in groups]
    await stage.create(*apps)
    embedded(*HASTY)

    await eventually(lambda: len(stage.running()) == 20)
    assert [stage.replicas(group) for group in groups] == [2, 2, 2, 2]

    for app in apps:
        await stage.scale(app, 0)

    await eventually(lambda: not stage.machines())
    assert [stage.replicas(group) for group in groups] == [0, 0, 0, 2]
    assert len(deleted_by_name(stage)) == 6


@pytest.mark.parametrize("layout", ["v1beta1", "v1beta2"])
async def test_a_listed_group_grows_from_zero_by_its_templates_status(stage, embedded):
    bare = {"size": None, "annotations": {}, "hardware": {"publish_capacity": True}}
    await stage.add_group("listed", cpu="8", **bare)
    await stage.add_group("unlisted", cpu="8", **bare)
    await stage.create(manifests.deployment("app", 4, cpu="6"))

    embedded("--nodes=0:3:MachineDeployment/default/listed")

    await eventually(lambda: len(stage.running("app")) == 3)
    assert (stage.replicas("listed"), stage.replicas("unlisted")) == (3, 0)


async def test_a_daemon_sets_share_of_each_node_is_allowed_for_at_once(stage, embedded):
    await stage.add_group("workers")
    await stage.create(manifests.daemon_set("agent", cpu="2"), work("app", 6, "workers"))
    await eventually(lambda: len(stage.pods("app")) == 6)

    tidemark = embedded()

    await eventually(lambda: stage.replicas("workers"))
    assert (await tidemark.logged("floor_raised"))["after"] == 3


async def test_a_malformed_annotation_sets_aside_only_its_own_group(stage, embedded):
    broken = await stage.add_group("broken")
    await stage.patch(broken, {"metadata": {"annotations": {MAX_SIZE: "lots"}}})
    await stage.add_group("sound")
    await stage.create(work("stuck", 1, "broken"), work("app", 1, "sound"))

    tidemark = embedded()

    await eventually(lambda: stage.running("app"))
    assert stage.replicas("broken") == 0
    assert "lots" in await tidemark.cli("status", "--json")

    await stage.patch(broken, {"metadata": {"annotations": {MAX_SIZE: "5"}}})
    await eventually(lambda: stage.running("stuck"))


async def test_demand_goes_round_a_paused_group_whose_idle_nodes_stay(stage, embedded):
    paused = await add_running_group(stage, "paused", 2)
    await stage.patch(paused, {"metadata": {"annotations": {PAUSED: ""}}})
    await stage.add_group("spare", cpu="16")
    await add_running_group(stage, "idle", 1, cpu="1", size=(0, 1))
    await stage.create(manifests.deployment("app", 3, cpu="4"))
    await eventually(lambda: len(stage.running("app")) == 2)
    marked = record_marks(stage)

    embedded(*HASTY)

    await eventually(lambda: len(stage.running("app")) == 3)
    assert (stage.replicas("paused"), stage.replicas("spare")) == (2, 1)
    await stage.scale(manifests.deployment("app"), 0)
    await eventually(lambda: not stage.nodes("idle") and not stage.nodes("spare"))
    assert stage.replicas("paused") == 2
    assert marked.isdisjoint(names(stage.nodes("paused")))

    await stage.patch(paused, {"metadata": {"annotations": {PAUSED: None}}})
    await eventually(lambda: not stage.machines())


@pytest.mark.parametrize(
    ("layout", "fault"),
    [("v1beta1", {"failure_message": "out of capacity"}), ("v1beta2", {"never_boots": True})],
)
async def test_the_demand_of_a_group_that_fails_moves_to_another(stage, embedded, fault):
    groups = ["one", "two"]
    for group in groups:
        await stage.add_group(group)
    stage.controllers.configure(**fault)
    await stage.create(manifests.deployment("app", 1))

    embedded(*HASTY, f"--max-node-provision-time={'3s' if 'never_boots' in fault else '15m'}")

    await eventually(lambda: any(map(stage.replicas, groups)))
    other, failing = sorted(groups, key=stage.replicas)
    stage.controllers.configure(f"default/{other}", failure_message=None, never_boots=False)
    await eventually(lambda: stage.running("app") and not stage.machines(failing))
    assert (stage.replicas(failing), stage.replicas(other)) == (0, 1)


async def test_scaling_goes_on_while_nats_is_stopped(stage, distributed, nats_server):
    await stage.add_group("workers")
    app = work("app", 1, "workers")
    await stage.create(app)
    distributed(*HASTY)
    await eventually(lambda: stage.running("app"))

    nats_server.stop()

    await stage.scale(app, 9)
    await eventually(lambda: len(stage.running("app")) == 9)
    assert stage.replicas("workers") == 3
    await stage.scale(app, 0)
    await eventually(lambda: not stage.machines())
    assert len(deleted_by_name(stage)) == 3

    nats_server.start()

    await stage.scale(app, 1)
    await eventually(lambda: stage.running("app"))


async def test_a_shape_that_the_scheduler_keeps_off_its_new_node_buys_no_more(stage, embedded):
    undeclared = [{"key": "dedicated", "value": "others", "effect": "NoSchedule"}]
    await stage.add_group("liar", hardware={"taints": undeclared})
    await stage.create(work("app", 1, "liar"))
    tidemark = embedded()

    refusal = await tidemark.logged("shape_refused")
    await tidemark.logged("pods_judged")

    assert refusal["mismatch"]["detail"].startswith("dedicated")
    assert (stage.replicas("liar"), stage.running("app")) == (1, [])
