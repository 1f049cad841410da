"""The management cluster's kubeconfig, given where the workload cluster's was meant."""

import json

import pytest

from tests.e2e.harness import HASTY, add_running_group, eventually, leftovers


@pytest.mark.parametrize("layout", ["v1beta1"])
async def test_a_group_whose_nodes_are_elsewhere_is_set_aside_and_untouched(sandbox, launcher):
    await add_running_group(sandbox, "workers", 6, size=(4, 10))
    await eventually(lambda: all("nodeRef" in each.status for each in sandbox.machines()))
    group = "MachineDeployment/default/workers"

    tidemark = launcher.embedded(
        *HASTY, "--max-node-provision-time=1s", kubeconfig=sandbox.management_kubeconfig
    )

    status = await tidemark.status_when(lambda found: found["set_aside"])
    assert "--kubeconfig" in status["set_aside"][f"groups:{group}"]
    await eventually(lambda: tidemark.said("set aside", name=group))
    answer = json.loads(await tidemark.cli("why", "group", "workers", "--json"))
    assert answer["status"] == "set_aside"
    assert await tidemark.events("group_adopted") == []
    assert (sandbox.replicas("workers"), sandbox.controllers.deletions) == (6, [])
    assert leftovers(sandbox) == []
