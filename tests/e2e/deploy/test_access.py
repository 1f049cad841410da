"""TLS, credentials and the docs' own permissions, on real servers."""

import asyncio
import json
import random
import ssl
import subprocess
from urllib.parse import quote

import asyncpg
import nats
import pytest
from structlog.testing import capture_logs

from events.intents import GroupAdopted
from services.sandbox.autoscaler import TIDEMARK, clean_environment
from store.database import open_database
from store.errors import DatabaseDown, Misconfigured
from store.heads import LogPosition
from store.log import Log, Signature
from store.nats_bus import open_nats
from tests.e2e.deploy import stores
from tests.e2e.deploy.certificates import Authority, write_files
from tests.e2e.deploy.manual import example
from tests.e2e.deploy.tools import run
from tests.e2e.forks import run_tidemark
from tests.e2e.harness import eventually


def secured(url, files, password=stores.OWNER_PASSWORD, **changes):
    given = {"sslmode": "verify-full", "sslrootcert": files / "ca.crt"}
    given |= {"sslcert": files / "tls.crt", "sslkey": files / "tls.key", **changes}
    query = "&".join(f"{name}={value}" for name, value in given.items() if value)
    return url.replace("@", f":{quote(password, safe='')}@") + f"?{query}"


async def write_an_event(url):
    async with open_database(url, create=True, upgrade=True) as database:
        log = Log(database, "prod", random.Random())
        draft = log.draft([GroupAdopted("workers", 3)], Signature("test"), LogPosition(0, ""))
        [entry] = await log.append(draft)
        return entry


async def test_each_mistake_in_reaching_postgresql_is_named_and_shows_no_password(
    strict_postgres, client_files, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    _, url = await stores.owned_database(strict_postgres)
    other = write_files(tmp_path / "other", Authority("other").issue("tidemark"))
    mistakes = {
        "certificate verify failed": {"sslrootcert": other / "ca.crt"},
        "valid client certificate": {"sslcert": None, "sslkey": None},
        "password authentication failed": {"password": "wrong-p@ss"},
        "no encryption": {"sslmode": "disable"},
        "Check the files that sslrootcert": {"sslrootcert": tmp_path / "missing"},
        "Name that file with sslrootcert": {"sslrootcert": None},
    }

    for complaint, changes in mistakes.items():
        with pytest.raises((DatabaseDown, Misconfigured), match=complaint) as raised:
            await write_an_event(secured(url, client_files, **changes))
        assert "p@ss" not in str(raised.value)
        assert "p%40ss" not in str(raised.value)
    assert (await write_an_event(secured(url, client_files))).position == 1


async def test_a_migration_waits_for_a_database_that_is_yet_to_be_made(postgres_url):
    late = f"{postgres_url}_late"
    command = [*TIDEMARK, "db", "upgrade", f"--database={late}", "--wait=2m"]
    job = await asyncio.create_subprocess_exec(
        *command, env=clean_environment(), stderr=subprocess.PIPE
    )
    assert b"Waiting, since" in await job.stderr.readline()

    await stores.run_sql(postgres_url, f"CREATE DATABASE {late.rpartition('/')[2]}")

    assert await job.wait() == 0
    async with open_database(late):
        pass


async def test_the_documented_role_reads_everything_and_writes_nothing(
    strict_postgres, client_files
):
    administrator, owner = await stores.owned_database(strict_postgres)
    await write_an_event(administrator)
    await stores.run_sql(
        administrator, example("reference/security", "A read-only SQL role", "sql")
    )
    await stores.run_sql(administrator, "CREATE TABLE of_a_later_version (n int)")
    reader = f"postgresql://tidemark_reader@{owner.partition('@')[2]}"
    reader = secured(reader, client_files, "CHANGE-ME")
    flags = [f"--database={reader}", "--cluster=prod"]

    answer = await run_tidemark(
        "sql", "SELECT group_name, floor FROM current_intents", "--json", *flags
    )
    assert json.loads(answer.stdout) == [{"group_name": "workers", "floor": 3}]
    for command in (["status"], ["replay"], ["export", client_files / "log.jsonl.gz"]):
        done = await run_tidemark(*command, *flags)
        assert done.returncode == 0, done.stderr
    assert "permission denied" in (await run_tidemark("pause", "--why=test", *flags)).stderr

    connection = await asyncpg.connect(reader)
    listed = await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    tables = [row["tablename"] for row in listed]
    assert {"events", "heads", "of_a_later_version"} < set(tables)
    writes = ("INSERT INTO {} DEFAULT VALUES", "DELETE FROM {}", "TRUNCATE {}", "LOCK {}")
    for table in tables:
        await connection.fetch(f"SELECT * FROM {table}")
        for write in (*writes, "DROP TABLE {}", "SELECT 1 FROM {} FOR UPDATE"):
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                async with connection.transaction():
                    await connection.execute(write.format(table))
    await connection.close()


@pytest.fixture
def nats_tls(client_files, monkeypatch):
    for name, file in {"CA": "ca.crt", "CERT": "tls.crt", "KEY": "tls.key"}.items():
        monkeypatch.setenv(f"TIDEMARK_NATS_{name}", str(client_files / file))
    context = ssl.create_default_context(cafile=client_files / "ca.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(client_files / "tls.crt", client_files / "tls.key")
    return context


def login(server, user, password=stores.NATS_PASSWORD):
    return server.url.replace("nats://", f"tls://{user}:{password.replace('-', '%2D')}@")


async def test_the_documented_permissions_keep_clusters_apart_and_let_a_tool_only_claim(
    strict_nats, nats_tls, tmp_path
):
    entry = await write_an_event(f"sqlite:///{tmp_path}/log.db")
    heard, overheard, followed, refusals = [], [], [], []

    async def answer(data):
        return data.upper()

    async def refused(error):
        refusals.append(str(error))

    async def follow(message):
        followed.append(message.subject)

    tool = await nats.connect(
        strict_nats.url,
        user="prod-tool",
        password=stores.TOOL_PASSWORD,
        tls=nats_tls,
        inbox_prefix="_INBOX_prod",
        error_cb=refused,
    )
    await tool.subscribe("tidemark.prod.*", cb=follow)
    async with (
        open_nats(login(strict_nats, "prod")) as sender,
        open_nats(login(strict_nats, "prod")) as receiver,
        open_nats(login(strict_nats, "test")) as neighbour,
    ):
        await eventually(lambda: all(bus.is_connected for bus in (sender, receiver, neighbour)))
        await receiver.subscribe("prod", heard.append)
        await receiver.serve("prod", "claim", answer)
        with capture_logs() as logs:
            await neighbour.publish("prod", entry)
            await eventually(lambda: "violation for publish" in str(logs))
        await neighbour.subscribe("prod", overheard.append)
        await tool.publish("tidemark.prod.group_adopted", b"{}")
        await tool.publish("tidemark.test.request.claim", b"{}")
        await tool.subscribe("tidemark.test.*")
        await eventually(lambda: len(refusals) == 3)

        await sender.publish("prod", entry)
        await eventually(lambda: heard and followed)
        reply = await tool.request("tidemark.prod.request.claim", b"take", timeout=30)
        await neighbour.subscribe("test", overheard.append)  # A round trip, after the delivery.

    await tool.close()
    assert (heard, overheard, followed) == ([entry], [], ["tidemark.prod.group_adopted"])
    assert reply.data == b"TAKE"


async def complaint_of(url):
    with capture_logs() as logs:
        async with open_nats(url) as bus:
            await eventually(lambda: logs)
            assert not bus.is_connected
    return str(logs)


async def test_a_wrong_password_is_reported_and_not_shown(strict_nats, nats_tls):
    complaint = await complaint_of(login(strict_nats, "prod", "hunter2"))

    assert "Authorization Violation" in complaint
    assert "hunter2" not in complaint


async def test_no_password_goes_to_a_nats_server_that_has_no_tls(nats_url, nats_tls):
    assert "secure connection" in await complaint_of(nats_url)


async def test_certificates_that_are_replaced_are_taken_up_with_no_restart(
    strict_nats, nats_tls, authority, client_files
):
    write_files(client_files, Authority("other").issue("tidemark"))
    with capture_logs() as logs:
        async with open_nats(login(strict_nats, "prod")) as bus:
            await eventually(lambda: "certificate verify failed" in str(logs))

            write_files(client_files, authority.issue("tidemark"))

            await eventually(lambda: bus.is_connected)


async def test_the_documented_backup_restores_into_a_new_database(postgres_server, tmp_path):
    old, new = await postgres_server.create_database(), await postgres_server.create_database()
    entry = await write_an_event(old)

    for heading in ("Backup", "Restore"):
        line = next(x for x in example("tasks/back-up", heading, "sh").splitlines() if "pg_" in x)
        line = line.replace('"$TIDEMARK_DATABASE"', old).replace('"$NEW_DATABASE"', new)
        run(*line.replace("tidemark.dump", f"{tmp_path}/tidemark.dump").split())

    async with open_database(new) as database:
        assert (await Log(database, "prod", random.Random()).tail(0)).entries == [entry]
