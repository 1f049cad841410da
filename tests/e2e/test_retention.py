"""Old events go, even from a calm log; history stays, and what remains replays."""

import asyncio
import json
import random
from datetime import timedelta

import pytest
import sqlalchemy as sa

from events import observations as seen
from events.cluster import Pod, PodPhase
from events.groups import Group, Template
from events.workloads import WorkloadSlept
from services.app.assembly import Assembly
from services.common.roles import Role
from services.common.tasks import stop
from services.history.cost.recorder import record_costs
from services.history.replay import replay
from services.runtime.follower import Follower
from services.runtime.leading import LeaderElector
from services.runtime.pace import Pace
from services.runtime.upkeep import keep_checkpoints
from store import checkpoints, past
from store.bus import LocalBus
from store.database import open_database
from store.history import steps
from store.log import Log, Signature
from tests.e2e.harness import PATIENCE_S, eventually
from tests.e2e.story import Scribe, tell
from tests.unit.builders import NOON, SOURCES, minutes, resources, shape

WHOLE_NODE = shape(cpu=4)


@pytest.fixture(params=["sqlite", "postgresql"])
async def database(request, tmp_path, postgres_server):
    is_sqlite = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/log.db" if is_sqlite else await postgres_server.create_database()
    async with open_database(url, create=True, upgrade=True) as opened:
        yield opened


async def follower_of(log):
    follower = Follower(log, LocalBus(), random.Random())
    await follower.catch_up()
    return follower


async def test_a_calm_log_is_pruned_and_the_rest_replays(database):
    async def observe(*events):
        confirmed = seen.ViewConfirmed(dict.fromkeys(SOURCES, follower.now()))
        head = (await log.tail(0, most=0)).head
        await follower.append(log.draft([*events, confirmed], Signature("watcher"), head))

    async def a_pod_gets_a_node(number):
        pod = Pod(f"a/{number}", WHOLE_NODE.name, NOON, phase=PodPhase.UNSCHEDULABLE)
        await observe(seen.PodsChanged((pod,)))
        await eventually(lambda: any(it.floor == number for it in follower.state.intents.values()))
        return follower.state.position

    async def pruned_past(position):
        async with asyncio.timeout(60):
            while (await past.extent(log)).first < position:
                await asyncio.sleep(0.05)

    log, rng = Log(database, "default", random.Random()), random.Random()
    follower = await follower_of(log)
    await observe(
        seen.WatcherStarted(SOURCES),
        seen.GroupsChanged((Group("a", 0, 9, 0, Template(resources(4, 16, pods=110))),)),
        seen.ShapesChanged((seen.NamedShape(WHOLE_NODE.name, WHOLE_NODE),)),
    )
    decider = asyncio.create_task(Assembly(follower, "one", rng).run([Role.DECIDER]))
    upkeep = asyncio.create_task(
        LeaderElector(follower, "one", Pace(), rng).lead(
            "watcher", lambda term: keep_checkpoints(term, timedelta(seconds=0.4)), alone=True
        )
    )
    try:
        await pruned_past(await a_pod_gets_a_node(1))
        await stop(upkeep)
        await a_pod_gets_a_node(2)
    finally:
        await stop(upkeep)
        await stop(decider)

    report = await replay(log)
    assert (report.ok, report.from_checkpoint) == (True, True)
    assert report.same > 0
    history = await database.read(lambda sql: steps.latest(sql, 10))
    assert [step.to_size for step in history] == [0, 1, 2]


async def test_pruning_keeps_what_is_young_and_every_view(database):
    def views(connection):
        names = sa.inspect(connection).get_view_names()
        return {
            name: set(map(str, connection.exec_driver_sql(f"SELECT * FROM {name}")))
            for name in names
        }

    scribe = await tell(database)
    await scribe.say("decider", WorkloadSlept("Deployment/video/encoder", False, 1, 3.0))
    await scribe.log.save_checkpoint(old := (await follower_of(scribe.log)).state)
    await scribe.at(300).see(seen.ViewConfirmed({}))
    await scribe.log.save_checkpoint((await follower_of(scribe.log)).state)
    await record_costs(scribe.log)
    before = await database.read(views)

    await scribe.log.prune(NOON + minutes(299))

    assert [each.position for each in (await scribe.log.tail(0)).entries] == [old.position + 1]
    assert await database.read(views) == before
    assert all(before.values())
    assert (await past.extent(Log(database, "staging", random.Random()))).first == 0


async def test_appends_go_on_while_a_long_log_is_pruned(database, monkeypatch):
    monkeypatch.setattr(checkpoints, "PRUNE_STEP", 10)
    scribe = Scribe(database)
    await scribe.see(*[seen.ViewConfirmed({})] * 200)
    await scribe.log.save_checkpoint((await follower_of(scribe.log)).state)

    pruning, oldest = asyncio.create_task(scribe.log.prune(NOON + minutes(1))), []
    while not pruning.done():
        await scribe.see(seen.ViewConfirmed({}))
        oldest.append((await scribe.log.tail(0, most=1)).entries[0].position)

    await pruning
    assert any(1 < position <= 200 for position in oldest)
    assert (await past.extent(scribe.log)).first == 200


async def test_a_running_tidemark_forgets_its_first_events_and_not_its_history(sandbox, embedded):
    await sandbox.add_group("workers")
    tidemark = embedded("--retention=2s")
    await tidemark.status_when(lambda found: found["groups"])
    adopted = (
        "SELECT position FROM scaling_history WHERE position NOT IN (SELECT position FROM events)"
    )

    async with asyncio.timeout(PATIENCE_S):
        while not json.loads(await tidemark.cli("sql", adopted, "--json")):
            assert not tidemark.crashed
            await asyncio.sleep(0.5)

    assert "first sight" in await tidemark.cli("history", "workers")
