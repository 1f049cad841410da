"""The store on PostgreSQL and NATS as people really set them up, and as they really fail."""

import asyncio
import random

import asyncpg
import pytest
import structlog

from store import heads, postgres
from store.database import open_database
from store.errors import DatabaseDown, Misconfigured
from store.log import Log
from store.nats_bus import open_nats
from tests.e2e.relay import relayed
from tests.e2e.test_log import ALICE, START, append, note, until


async def execute(url, statement):
    connection = await asyncpg.connect(url)
    await connection.execute(statement.format(name=url.rpartition("/")[2]))
    await connection.close()


async def opens(url):
    async with open_database(url, upgrade=True) as database:
        return await database.read(heads.clusters) == []


async def test_behind_a_pooler_no_statement_is_left_on_a_server_connection(
    postgres_url, monkeypatch
):
    def prepared(connection):
        return connection.exec_driver_sql("SELECT count(*) FROM pg_prepared_statements").scalar()

    async with open_database(postgres_url, upgrade=True) as direct:
        assert await direct.read(prepared) > 0

    monkeypatch.setattr(asyncpg.Connection, "get_server_pid", lambda _: 0)
    async with open_database(postgres_url) as pooled:
        await append(Log(pooled, "default", random.Random()), note(), note())
        assert await pooled.read(prepared) == 0


async def test_connections_to_a_server_that_only_reads_are_given_up(postgres_url, postgres_server):
    admin, name = f"{postgres_server.server_url}/postgres", postgres_url.rpartition("/")[2]
    assert await opens(postgres_url)
    await execute(admin, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    async with open_database(postgres_url) as database:
        log = Log(database, "default", random.Random())
        await asyncio.gather(*(database.read(heads.clusters) for _ in range(2)))
        await execute(admin, f"ALTER DATABASE {name} RESET ALL")

        with pytest.raises(DatabaseDown, match="read-only"):
            await append(log, note())
        assert await append(log, note())


async def test_appends_wait_their_turn_whatever_the_default_isolation(postgres_url):
    strict = "ALTER DATABASE {name} SET default_transaction_isolation = 'serializable'"
    await execute(postgres_url, strict)
    async with open_database(postgres_url, upgrade=True) as database:
        log = Log(database, "default", random.Random())
        await asyncio.gather(*(append(log, note(), seen=START) for _ in range(12)))

        assert (await log.tail(0)).head.position == 12


async def test_a_silent_first_host_does_not_hide_the_second(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "CONNECT_TIMEOUT_S", 1)
    held = []
    async with await asyncio.start_server(lambda _, end: held.append(end), "127.0.0.1") as silent:
        first = "@127.0.0.1:{1},".format(*silent.sockets[0].getsockname())
        assert await opens(postgres_url.replace("@", first) + "?target_session_attrs=read-write")

    assert held


async def test_libpqs_own_parameters_are_passed_over_unless_they_ask_for_security(postgres_url):
    assert await opens(f"{postgres_url}?connect_timeout=10&sslmode=disable&keepalives_idle=5")
    with pytest.raises(DatabaseDown, match="channel_binding"):
        await opens(f"{postgres_url}?channel_binding=require")


async def test_a_database_that_cannot_hold_every_character_is_refused(postgres_url):
    await execute(postgres_url, "CREATE DATABASE {name}_1 ENCODING 'LATIN1' TEMPLATE template0")

    with pytest.raises(Misconfigured, match="encoding is LATIN1"):
        await opens(f"{postgres_url}_1")


@pytest.fixture
async def entry_of(tmp_path):
    async def make(size):
        return (await log.append(log.draft([note("x" * (size // 2))], ALICE, START)))[0]

    async with open_database(f"sqlite:///{tmp_path}/log.db", create=True) as database:
        log = Log(database, "default", random.Random())
        yield make


async def test_an_entry_that_nats_would_refuse_is_told_of_once(nats_url, entry_of):
    large, small, received = await entry_of(2**20), await entry_of(2), []
    async with open_nats(nats_url) as sending, open_nats(nats_url) as receiving:
        await until(lambda: sending.is_connected and receiving.is_connected)
        await receiving.subscribe("default", received.append)
        with structlog.testing.capture_logs() as said:
            for entry in (large, large, small):
                await sending.publish("default", entry)
        await until(lambda: received)

    assert received == [small]
    assert [each["max_payload"] for each in said] == [2**20]


async def test_a_service_can_be_stopped_while_nats_has_ceased_to_read(nats_url, entry_of):
    async def publish():
        for number in range(100):
            sent.append(number)
            if number == 60:
                asyncio.current_task().cancel()
            await bus.publish("default", entry)
            await asyncio.sleep(0)

    entry, sent = await entry_of(500_000), []
    async with relayed(nats_url) as relay, open_nats(relay.url) as bus:
        await until(lambda: bus.is_connected)
        relay.strand()
        await asyncio.wait([asyncio.create_task(publish())])
        relay.cut()

    assert sent[-1] == 60
