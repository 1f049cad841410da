"""The whole watcher, on a log in memory and a cluster that has only pods."""

import asyncio
import random
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from events.entries import encode
from services.common.tasks import stop
from services.kube.client import Kube
from services.runtime.follower import Follower
from services.runtime.leading import LeaderSession
from services.runtime.pace import Pace
from services.sandbox import manifests
from services.watcher import log_writer, service, tables
from store.bus import LocalBus
from store.log import Log
from store.scratch import scratch_database
from tests.bench.stalls import NoGroups, Pods


def job(number, **spec):
    return encode(manifests.pod(f"job-{number}", **spec))


@asynccontextmanager
async def watching(pods):
    rng = random.Random(0)
    with scratch_database(lambda: datetime.now(UTC)) as database:
        follower = Follower(Log(database, "default", rng), LocalBus(), rng)
        await follower.catch_up()
        lease = await follower.log.take_lease("watcher", "test", timedelta(hours=1))
        session = LeaderSession(follower, follower.state, lease, Pace(confirm_s=3600), rng)
        watcher = asyncio.create_task(service.Watcher(session, Kube(pods), NoGroups()).run())
        try:
            async with asyncio.timeout(60):
                await session.until(lambda: session.state.view.synced)
                yield session
        finally:
            await stop(watcher)


async def test_a_large_batch_is_logged_in_small_appends(monkeypatch):
    async def measured(log, draft, append=Log.append):
        sizes.append(len(encode(draft.events)))
        return await append(log, draft)

    sizes = []
    monkeypatch.setattr(Log, "append", measured)
    monkeypatch.setattr(tables, "MOST_BYTES", 2000)
    monkeypatch.setattr(log_writer, "BYTES_AN_APPEND", 1000)

    async with watching(Pods(200, job)) as session:
        assert len(session.state.pods) == len(session.state.shapes) == 200

    assert max(sizes) < 3500


async def test_new_shapes_start_a_source_without_a_scan_of_the_old_ones(monkeypatch):
    def counting(on_demand):
        def is_needed(state):
            scanned.append(len(state.shapes))
            return on_demand.is_needed(state)

        return replace(on_demand, is_needed=is_needed)

    scanned, pods, usual = [], Pods(50, job), service.on_demand_sources
    monkeypatch.setattr(service, "on_demand_sources", lambda it: list(map(counting, usual(it))))
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}

    async with watching(pods) as session:
        for number in range(50, 55):
            pods.lines.put_nowait(b'{"type":"ADDED","object":%b}' % job(number))
            await session.until(lambda name=f"default/job-{number}": name in session.state.pods)
            if number == 50:
                scanned.clear()
        assert set(scanned) == {1}

        pods.lines.put_nowait(b'{"type":"ADDED","object":%b}' % job(55, volumes=[claim]))
        await session.until(lambda: "volume_claims" in session.state.view.sources)
