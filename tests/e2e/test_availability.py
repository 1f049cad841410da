"""Each part goes down under real processes. NATS and a malformed group are in test_scale_up.py."""

import asyncio
import signal
import subprocess
from contextlib import ExitStack, suppress

import aiohttp
import asyncpg
import nats
import pytest

from services.sandbox.cluster import open_sandbox, until
from services.sandbox.metrics_api import serve_metrics
from services.sandbox.processes import HOST, free_ports
from store.database import open_database
from tests.e2e.cleanup import empty
from tests.e2e.conftest import QUICK
from tests.e2e.harness import (
    BRIEF,
    HASTY,
    LONG_ENOUGH_TO_REMOVE_S,
    PATIENCE_S,
    add_running_group,
    deleted_by_name,
    eventually,
    leftovers,
    names,
    record_marks,
    work,
)
from tests.e2e.relay import relayed, relayed_cluster
from tests.e2e.sleepers import Sleeper, so
from tests.e2e.tripwire import tripwire
from tests.fakes import servers
from tests.fakes.programs import find_program


@pytest.fixture
async def database(postgres_url):
    await migrate(postgres_url)
    return postgres_url


@pytest.fixture
async def sleeper(sandbox):
    """An idle workload that may sleep. No group could take its pod."""
    async with serve_metrics(sandbox) as metrics:
        made = Sleeper(sandbox, metrics, work("sleeper", 1, "nowhere"))
        made.queue(0)
        yield await made.create()
        await sandbox.delete(made.hpa)


async def migrate(url):
    async with open_database(url, upgrade=True):
        pass


async def get(address, path):
    async with aiohttp.ClientSession() as session, session.get(f"http://{address}{path}") as answer:
        assert answer.status == 200
        return await answer.text()


async def test_postgresql_is_down_at_the_start_and_pending_pods_still_get_nodes(
    sandbox, launcher, database, nats_url, sleeper
):
    for group in ("workers", "frozen"):
        await sandbox.add_group(group)
    marked, web = record_marks(sandbox), work("web", 2, "workers", cpu="3")
    async with relayed(database) as relay:
        flags = (*HASTY, *BRIEF, "--metric-poll-interval=500ms", f"--database={relay.url}")
        tidemark = launcher.distributed(database, nats_url, *flags)
        await tidemark.status_when(lambda found: len(found["groups"]) == 2)
        await tidemark.cli("pause", "frozen", "--hands-off")
        await remembered(sandbox, "hands_off")
        await so(sleeper.replicas, 0)

        relay.cut()
        tidemark.kill()
        tidemark.start()
        await sandbox.create(web, work("stuck", 1, "frozen"))
        await eventually(lambda: len(sandbox.running("web")) == 2)
        sleeper.queue(5)
        await so(sleeper.replicas, 1)
        sleeper.queue(0)
        await sandbox.scale(web, 1)
        assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)
        assert await sleeper.replicas() == 1
        addresses = [each["address"] for each in tidemark.said("started")[1::2]]
        assert [await get(each, "/health-check") for each in addresses] == ["OK"] * 4
        assert "tidemark_grow_only 1" in await get(addresses[-1], "/metrics")

        relay.mend()
        await eventually(lambda: sandbox.replicas("workers") == len(sandbox.machines()) == 1)

    raised = await tidemark.events("floor_raised")
    assert (raised[-1]["after"], sandbox.replicas("frozen")) == (2, 0)
    assert await tidemark.events("foreign_write_seen") == []
    assert len(deleted_by_name(sandbox)) == 1


async def remembered(sandbox, text):
    path = "/api/v1/namespaces/kube-system/configmaps/tidemark-memory"
    async with asyncio.timeout(PATIENCE_S):
        while text not in str(await sandbox.workload.find(path, dict)):
            await asyncio.sleep(0.1)


async def test_a_standby_replaces_a_frozen_leader_which_does_no_harm_and_then_replaces_it(
    sandbox, launcher, database, nats_url, tmp_path
):
    await add_running_group(sandbox, "workers", 1)
    [idle], frozen = names(sandbox.nodes()), []
    flags = (*HASTY, *BRIEF, f"--nats={nats_url}")

    def freeze_as_it_marks_the_machine(moment, _method, path, _body):
        if moment == "after" and "/machines/" in path and not frozen:
            frozen.append(first.children[0].popen)
            frozen[0].send_signal(signal.SIGSTOP)  # Its next write would delete the machine.

    async with tripwire(sandbox.kubeconfig, tmp_path, freeze_as_it_marks_the_machine) as kubeconfig:
        first = launcher.replica("first", database, *flags, kubeconfig=kubeconfig)
        await eventually(lambda: frozen)
        await first.cli("pause")
        second = launcher.replica("second", database, *flags)
        await eventually(lambda: second.said("leading", role="actuator") and not leftovers(sandbox))
        web = work("web", 2, "workers", cpu="3")
        await sandbox.create(web)
        await eventually(lambda: len(sandbox.running("web")) == 2)

        frozen[0].send_signal(signal.SIGCONT)
        await eventually(lambda: first.said("not holding the Lease"))
        second.kill()
        await sandbox.scale(web, 3)
        await eventually(lambda: len(sandbox.running("web")) == 3)

    assert idle in names(sandbox.nodes())
    assert (deleted_by_name(sandbox), leftovers(sandbox), sandbox.replicas("workers")) == (
        [],
        [],
        3,
    )


async def test_a_database_that_is_restored_or_emptied_removes_nothing_and_keeps_its_pause(
    sandbox, launcher, database
):
    await add_running_group(sandbox, "workers", 1)
    [idle] = names(sandbox.nodes())
    slow = launcher.replica("slow", database, *HASTY, *BRIEF, "--node-delete-delay-after-taint=1h")
    await eventually(lambda: leftovers(sandbox))
    backup = subprocess.check_output([find_program("pg_dump"), "--clean", database])
    await slow.cli("pause", "--why=an incident")
    await eventually(lambda: not leftovers(sandbox))
    await remembered(sandbox, "an incident")
    slow.stop()

    marked = record_marks(sandbox)
    subprocess.run([find_program("psql"), "-q", database], input=backup, check=True)
    assert (await slow.status())["groups"][0]["removals"]
    tidemark = launcher.replica("tidemark", database, *HASTY, *BRIEF)
    restored = await tidemark.status_when(lambda found: found["rewound_at"] and found["groups"])
    assert (restored["pauses"][0]["why"], restored["groups"][0]["removals"]) == ("an incident", [])

    connection = await asyncpg.connect(database)
    while True:
        with suppress(asyncpg.DeadlockDetectedError):  # An append locks in another order.
            await connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            break
    await connection.close()
    web = work("web", 2, "workers", cpu="3")
    await sandbox.create(web)
    await eventually(lambda: len(sandbox.running("web")) == 2)
    assert any("db upgrade" in each["error"] for each in tidemark.said("cannot follow the log"))
    await sandbox.scale(web, 0)
    await migrate(database)
    emptied = await tidemark.status_when(lambda found: found["pauses"] and found["groups"])
    assert emptied["rewound_at"] > restored["rewound_at"]
    assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)

    await tidemark.cli("resume")
    await eventually(lambda: not sandbox.machines())
    assert idle in deleted_by_name(sandbox)


@pytest.mark.parametrize("layout", ["v1beta1"])
async def test_the_api_server_and_then_the_provider_are_lost_and_nothing_is_removed_meanwhile(
    sandbox, launcher, tmp_path
):
    await add_running_group(sandbox, "workers", 1)
    web, marked = work("web", 1, "workers", cpu="3"), record_marks(sandbox)
    await sandbox.create(web)
    await eventually(lambda: sandbox.running("web"))
    own, management = tmp_path / "own", tmp_path / "management"
    async with (
        relayed_cluster(sandbox.kubeconfig, own) as api,
        relayed_cluster(sandbox.management_kubeconfig, management) as provider,
    ):
        flags = (*HASTY, *BRIEF, f"--cloud-config={management}")
        tidemark = launcher.embedded(*flags, kubeconfig=own)
        await eventually(lambda: tidemark.said("leading", role="watcher"))
        await tidemark.status_when(lambda found: found["view_fresh"])

        api.cut()
        await sandbox.scale(web, 2)
        await eventually(lambda: tidemark.said("watch failed"))
        assert await get(tidemark.said("started")[0]["address"], "/health-check") == "OK"
        api.mend()
        await eventually(lambda: len(sandbox.running("web")) == 2)
        await tidemark.status_when(lambda found: found["groups"][0]["ready"] == 2)

        provider.cut()
        await sandbox.scale(web, 1)
        assert not await until(lambda: marked, LONG_ENOUGH_TO_REMOVE_S)
        provider.mend()
        await eventually(lambda: len(sandbox.machines()) == sandbox.replicas("workers") == 1)


@pytest.fixture
def nats_members():
    """Three that form one cluster, each with the address of its monitor."""
    ports = free_ports(9)
    routes = [f"nats://{HOST}:{port}" for port in ports[:3]]
    shared = ("--cluster_name=three", f"--routes={','.join(routes)}")
    with ExitStack() as stack:
        yield {
            stack.enter_context(
                servers.nats(*shared, f"--cluster={route}", f"--http_port={port}", port=own)
            ): f"{HOST}:{port}"
            for route, port, own in zip(routes, ports[3:6], ports[6:], strict=True)
        }


@pytest.fixture
async def other_sandbox(management_kubeconfig, real_crds):
    """A second cluster. It has no scheduler, so only orders make it grow."""
    crds = real_crds.get("v1beta1")
    async with open_sandbox(
        management_kubeconfig, version="v1beta1", crds=crds, behaviour=QUICK
    ) as up:
        yield up
    await empty(up)


async def test_two_clusters_share_a_database_and_a_nats_cluster_that_loses_a_member(
    sandbox, other_sandbox, launcher, database, nats_members
):
    for each in (sandbox, other_sandbox):
        await each.add_group("workers")
    flags = (*HASTY, f"--nats={','.join(each.url for each in nats_members)}")
    east = launcher.replica("east", database, *flags, cluster="east")
    west = launcher.replica(
        "west", database, *flags, cluster="west", kubeconfig=other_sandbox.kubeconfig
    )
    await eventually(lambda: east.said("leading") and west.said("leading"))
    await west.status_when(lambda found: found["groups"])

    clients = {each: await get(monitor, "/connz") for each, monitor in nats_members.items()}
    lost = max(clients, key=lambda each: clients[each].count('"tidemark"'))
    lost.stop()
    listener = await nats.connect(next(each.url for each in nats_members if each is not lost))
    heard = set()

    async def hear(message):
        heard.add(message.subject)

    await listener.subscribe("tidemark.>", cb=hear)
    await eventually(lambda: {each.split(".")[1] for each in heard} == {"east", "west"})
    await sandbox.create(work("web", 1, "workers"))
    await west.cli("scale", "workers", "--at-least=2", "--for=2h")
    await eventually(lambda: sandbox.running("web") and len(other_sandbox.nodes()) == 2)
    await eventually(lambda: {"tidemark.east.resize_sent", "tidemark.west.resize_sent"} <= heard)
    await listener.close()

    assert (await east.cli("pause", "--all-clusters")).count("is paused") == 2
    await east.cli("resume")
    seen = [await each.status() for each in (east, west)]
    assert [(each["nodes"], len(each["pauses"])) for each in seen] == [(1, 0), (2, 1)]
    mixed_up = await west.attempt(
        "run", f"--kubeconfig={sandbox.kubeconfig}", "--address=127.0.0.1:0", *west.store_flags
    )
    assert "belongs to another cluster" in mixed_up.stderr
