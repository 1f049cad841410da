"""Doctor's checks of real stores, and of an autoscaler's pod. Its other stories are in
`test_cluster_autoscaler.py`."""

import random

import pytest

from services.doctor.autoscalers import check_autoscalers
from services.doctor.checks import Doctor
from services.doctor.storage import check_database
from services.sandbox import manifests
from services.sandbox.cluster import now
from store.database import open_database
from store.errors import Misconfigured
from store.log import Log
from tests.e2e.harness import add_running_group, eventually
from tests.unit.cli.test_flags import parse


async def examine(flags):
    found = await Doctor(parse(f"run decider {flags}")[0]).run()
    assert "hunter2" not in repr(found)
    return {each.check: (each.level, each.fix) for each in found}


async def test_the_database_and_the_bus_are_checked_and_left_as_they_were(
    postgres_url, nats_server
):
    stores = f"--database={postgres_url} --nats={nats_server.url}"
    for _ in range(2):
        assert await examine(stores) == {
            "database": ("error", "Run `tidemark db upgrade`."),
            "bus": ("ok", ""),
        }

    async with open_database(postgres_url, upgrade=True) as database:
        await Log(database, "default", random.Random()).bind("one")
    assert (await examine(stores))["database"] == ("ok", "")
    with pytest.raises(Misconfigured, match="another cluster"):
        await check_database(parse(stores)[0], "two")

    down = await examine(
        "--database=postgres://me:hunter2@127.0.0.1:1/x --nats=me:hunter2@127.0.0.1:1"
    )
    assert [level for level, _ in down.values()] == ["error", "error"]


async def test_an_autoscaler_that_holds_no_lease_is_found_by_its_pod(sandbox):
    await add_running_group(sandbox, "workers", 1)
    pod = manifests.pod("old")
    pod["spec"]["containers"][0] |= {
        "image": "example.test/autoscaling/cluster-autoscaler:v1.34.0",
        "command": ["./cluster-autoscaler", "--namespace", "default", "--leader-elect=false"],
    }
    await sandbox.create(pod)
    await eventually(lambda: sandbox.running("old"))

    launch = parse("--namespace=default")[0]
    [found] = await check_autoscalers(launch, sandbox.workload, ["workers"], now())

    assert found.level == "error"
    assert "runs as the pod default/old" in found.message
