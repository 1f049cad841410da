"""Each part goes down under real processes. NATS and a malformed group are in test_scale_up.py."""

import asyncio
import signal
import subprocess
from contextlib import ExitStack

import aiohttp
import asyncpg
import nats
import pytest

from services.sandbox import servers
from services.sandbox.metrics_api import serve_metrics
from services.sandbox.processes import HOST, free_ports
from services.sandbox.stage import open_stage, until
from services.sandbox.tools import find_tool
from store.database import open_database
from tests.e2e.conftest import QUICK
from tests.e2e.harness import (
    HASTY,
    PATIENCE_S,
    add_running_group,
    deleted_by_name,
    empty,
    eventually,
    leftovers,
    names,
    record_marks,
    work,
)
from tests.e2e.relay import relayed, relayed_cluster
from tests.e2e.sleepers import Sleeper, so
from tests.e2e.test_operating import status, status_when
from tests.e2e.tripwire import tripwire

BRIEF = (
    "--leader-elect-lease-duration=4s",
    "--leader-elect-retry-period=500ms",
    "--grow-only-after=5s",
    "--scale-down-delay-after-failure=0s",
    "--unremovable-node-recheck-timeout=1s",
)
LONG_ENOUGH_TO_REMOVE_S = 3


@pytest.fixture
async def database(postgres_url):
    await migrate(postgres_url)
    return postgres_url


@pytest.fixture
async def sleeper(stage):
    """An idle workload that may sleep. No group could take its pod."""
    async with serve_metrics(stage) as metrics:
        made = Sleeper(stage, metrics, work("sleeper", 1, "nowhere"))
        made.queue(0)
        yield await made.create()
        await stage.delete(made.hpa)


async def migrate(url):
    async with open_database(url, upgrade=True):
        pass


async def get(address, path):
    async with aiohttp.ClientSession() as session, session.get(f"http://{address}{path}") as answer:
        assert answer.status == 200
        return await answer.text()


async def test_postgresql_is_down_at_the_start_and_pending_pods_still_get_nodes(
    stage, launcher, database, nats_url, sleeper
):
    for group in ("workers", "frozen"):
        await stage.add_group(group)
    marked, web = record_marks(stage), work("web", 2, "workers", cpu="3")
    async with relayed(database) as relay:
        flags = (*HASTY, *BRIEF, "--metric-poll-interval=500ms", f"--database={relay.url}")
        tidemark = launcher.distributed(database, nats_url, *flags)
        await status_when(tidemark, lambda found: len(found["groups"]) == 2)
        await tidemark.cli("pause", "frozen", "--hands-off")
        await remembered(stage, "hands_off")
        await so(sleeper.replicas, 0)

        relay.cut()
        tidemark.kill()
        tidemark.start()
        await stage.create(web, work("stuck", 1, "frozen"))
        await eventually(lambda: len(stage.running("web")) == 2)
        sleeper.queue(5)
        await so(sleeper.replicas, 1)
        sleeper.queue(0)
        await stage.scale(web, 1)
        assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)
        assert await sleeper.replicas() == 1
        addresses = [each["address"] for each in tidemark.said("started")[1::2]]
        assert [await get(each, "/health-check") for each in addresses] == ["OK"] * 4
        assert "tidemark_grow_only 1" in await get(addresses[-1], "/metrics")

        relay.mend()
        await eventually(lambda: stage.replicas("workers") == len(stage.machines()) == 1)

    raised = await tidemark.events("floor_raised")
    assert (raised[-1]["after"], stage.replicas("frozen")) == (2, 0)
    assert await tidemark.events("foreign_write_seen") == []
    assert len(deleted_by_name(stage)) == 1


async def remembered(stage, text):
    path = "/api/v1/namespaces/kube-system/configmaps/tidemark-memory"
    async with asyncio.timeout(PATIENCE_S):
        while text not in str(await stage.workload.find(path, dict)):
            await asyncio.sleep(0.1)


async def test_a_standby_replaces_a_frozen_leader_which_does_no_harm_and_then_replaces_it(
    stage, launcher, database, nats_url, tmp_path
):
    await add_running_group(stage, "workers", 1)
    [idle], frozen = names(stage.nodes()), []
    flags = (*HASTY, *BRIEF, f"--nats={nats_url}")

    def freeze_as_it_marks_the_machine(moment, _method, path, _body):
        if moment == "after" and "/machines/" in path and not frozen:
            frozen.append(first.children[0].popen)
            frozen[0].send_signal(signal.SIGSTOP)  # Its next write would delete the machine.

    async with tripwire(stage.kubeconfig, tmp_path, freeze_as_it_marks_the_machine) as kubeconfig:
        first = launcher.replica("first", database, *flags, kubeconfig=kubeconfig)
        await eventually(lambda: frozen)
        await first.cli("pause")
        second = launcher.replica("second", database, *flags)
        await eventually(lambda: second.said("leading", role="actuator") and not leftovers(stage))
        web = work("web", 2, "workers", cpu="3")
        await stage.create(web)
        await eventually(lambda: len(stage.running("web")) == 2)

        frozen[0].send_signal(signal.SIGCONT)
        await eventually(lambda: first.said("not holding the Lease"))
        second.kill()
        await stage.scale(web, 3)
        await eventually(lambda: len(stage.running("web")) == 3)

    assert idle in names(stage.nodes())
    assert (deleted_by_name(stage), leftovers(stage), stage.replicas("workers")) == ([], [], 3)


async def test_a_database_that_is_restored_or_emptied_removes_nothing_and_keeps_its_pause(
    stage, launcher, database
):
    await add_running_group(stage, "workers", 1)
    [idle] = names(stage.nodes())
    slow = launcher.replica("slow", database, *HASTY, *BRIEF, "--node-delete-delay-after-taint=1h")
    await eventually(lambda: leftovers(stage))
    backup = subprocess.check_output([find_tool("pg_dump"), "--clean", database])
    await slow.cli("pause", "--why=an incident")
    await eventually(lambda: not leftovers(stage))
    await remembered(stage, "an incident")
    slow.stop()

    marked = record_marks(stage)
    subprocess.run([find_tool("psql"), "-q", database], input=backup, check=True)
    assert (await status(slow))["groups"][0]["removals"]
    tidemark = launcher.replica("tidemark", database, *HASTY, *BRIEF)
    restored = await status_when(tidemark, lambda found: found["rewound_at"] and found["groups"])
    assert (restored["pauses"][0]["why"], restored["groups"][0]["removals"]) == ("an incident", [])

    connection = await asyncpg.connect(database)
    await connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    await connection.close()
    web = work("web", 2, "workers", cpu="3")
    await stage.create(web)
    await eventually(lambda: len(stage.running("web")) == 2)
    assert any("db upgrade" in each["error"] for each in tidemark.said("cannot follow the log"))
    await stage.scale(web, 0)
    await migrate(database)
    emptied = await status_when(tidemark, lambda found: found["pauses"] and found["groups"])
    assert emptied["rewound_at"] > restored["rewound_at"]
    assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)

    await tidemark.cli("resume")
    await eventually(lambda: not stage.machines())
    assert idle in deleted_by_name(stage)


@pytest.mark.parametrize("layout", ["v1beta1"])
async def test_the_api_server_and_then_the_provider_are_lost_and_nothing_is_removed_meanwhile(
    stage, launcher, tmp_path
):
    await add_running_group(stage, "workers", 1)
    web, marked = work("web", 1, "workers", cpu="3"), record_marks(stage)
    await stage.create(web)
    await eventually(lambda: stage.running("web"))
    own, management = tmp_path / "own", tmp_path / "management"
    async with (
        relayed_cluster(stage.kubeconfig, own) as api,
        relayed_cluster(stage.management_kubeconfig, management) as provider,
    ):
        flags = (*HASTY, *BRIEF, f"--cloud-config={management}")
        tidemark = launcher.embedded(*flags, kubeconfig=own)
        await eventually(lambda: tidemark.said("leading", role="watcher"))
        await status_when(tidemark, lambda found: found["view_fresh"])

        api.cut()
        await stage.scale(web, 2)
        await eventually(lambda: tidemark.said("watch failed"))
        assert await get(tidemark.said("started")[0]["address"], "/health-check") == "OK"
        api.mend()
        await eventually(lambda: len(stage.running("web")) == 2)
        await status_when(tidemark, lambda found: found["groups"][0]["ready"] == 2)

        provider.cut()
        await stage.scale(web, 1)
        assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)
        provider.mend()
        await eventually(lambda: len(stage.machines()) == stage.replicas("workers") == 1)


@pytest.fixture
def nats_members():
    """Three that form one cluster, each with the address of its monitor."""
    ports = free_ports(6)
    routes = [f"nats://{HOST}:{port}" for port in ports[:3]]
    shared = ("--cluster_name=three", f"--routes={','.join(routes)}")
    with ExitStack() as stack:
        yield {
            stack.enter_context(
                servers.nats(*shared, f"--cluster={route}", f"--http_port={port}")
            ): f"{HOST}:{port}"
            for route, port in zip(routes, ports[3:], strict=True)
        }


@pytest.fixture
async def other_stage(management_kubeconfig, real_crds):
    """A second cluster. It has no scheduler, so only orders make it grow."""
    crds = real_crds.get("v1beta1")
    async with open_stage(
        management_kubeconfig, version="v1beta1", crds=crds, behaviour=QUICK
    ) as up:
        yield up
    await empty(up)


async def test_two_clusters_share_a_database_and_a_nats_cluster_that_loses_a_member(
    stage, other_stage, launcher, database, nats_members
):
    for each in (stage, other_stage):
        await each.add_group("workers")
    flags = (*HASTY, f"--nats={','.join(each.url for each in nats_members)}")
    east = launcher.replica("east", database, *flags, cluster="east")
    west = launcher.replica(
        "west", database, *flags, cluster="west", kubeconfig=other_stage.kubeconfig
    )
    await eventually(lambda: east.said("leading") and west.said("leading"))
    await status_when(west, lambda found: found["groups"])

    clients = {each: await get(monitor, "/connz") for each, monitor in nats_members.items()}
    lost = max(clients, key=lambda each: clients[each].count('"tidemark"'))
    lost.stop()
    listener = await nats.connect(next(each.url for each in nats_members if each is not lost))
    heard = set()

    async def hear(message):
        heard.add(message.subject)

    await listener.subscribe("tidemark.>", cb=hear)
    await eventually(lambda: {each.split(".")[1] for each in heard} == {"east", "west"})
    await stage.create(work("web", 1, "workers"))
    await west.cli("scale", "workers", "--at-least=2", "--for=2h")
    await eventually(lambda: stage.running("web") and len(other_stage.nodes()) == 2)
    await eventually(lambda: {"tidemark.east.resize_sent", "tidemark.west.resize_sent"} <= heard)
    await listener.close()

    assert (await east.cli("pause", "--all-clusters")).count("is paused") == 2
    await east.cli("resume")
    seen = [await status(each) for each in (east, west)]
    assert [(each["nodes"], len(each["pauses"])) for each in seen] == [(1, 0), (2, 1)]
    mixed_up = await west.attempt(
        "run", f"--kubeconfig={stage.kubeconfig}", "--address=127.0.0.1:0", *west.store_flags
    )
    assert "belongs to another cluster" in mixed_up.stderr
