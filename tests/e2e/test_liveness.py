"""/health-check, and databases that fail without closing their connections."""

import asyncio
import random
from functools import partial

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

from services.runtime.health import health_app, serve_app
from services.runtime.watchdog import Watchdog
from store import heads
from store.database import open_database, open_for_service
from store.errors import DatabaseDown
from store.log import Log
from tests.e2e.relay import relayed


async def test_the_health_check_fails_for_as_long_as_some_work_is_stuck():
    watchdog = Watchdog()
    async with (
        serve_app(
            "127.0.0.1:0", health_app(CollectorRegistry(), partial(watchdog.stuck, 0))
        ) as address,
        aiohttp.ClientSession(f"http://{address}") as session,
    ):
        with watchdog.expecting("watching"):
            stuck = await session.get("/health-check")
            assert (stuck.status, await stuck.text()) == (500, "Stuck: watching")
        assert (await session.get("/health-check")).status == 200


async def test_connections_to_a_host_that_vanished_are_given_up(postgres_url, monkeypatch):
    async with (
        open_database(postgres_url, upgrade=True),
        relayed(postgres_url) as relay,
        open_for_service(relay.url) as database,
    ):
        await asyncio.gather(*(database.read(heads.clusters) for _ in range(2)))
        relay.strand()
        with monkeypatch.context() as patch, pytest.raises(DatabaseDown, match="did not answer"):
            patch.setattr("store.database.SILENCE_S", 0.2)
            await database.read(heads.clusters)

        assert await database.read(heads.clusters) == []
        relay.cut()


async def test_a_probe_leaves_nothing_behind_and_fails_where_only_appends_do(postgres_url):
    async with open_database(postgres_url, upgrade=True) as database:

        def execute(statement):
            return database.write(lambda sql: sql.exec_driver_sql(statement).rowcount)

        log = Log(database, "prod", random.Random())
        await log.probe()
        assert await execute("SELECT FROM events") == 0

        await execute("ALTER TABLE events ADD CHECK (false)")
        with pytest.raises(DatabaseDown):
            await log.probe()
