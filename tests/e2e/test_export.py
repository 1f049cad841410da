"""An export stands in for the database, and moves a history between databases."""

import gzip
import json
import random
from datetime import UTC, datetime
from itertools import pairwise

import pytest
import sqlalchemy as sa

from services.history.cost.recorder import record_costs
from services.history.export.exporter import export
from services.history.replay import replay
from store import archive, past, tables, transfer
from store.database import open_database
from store.errors import Misconfigured
from store.log import Log, Signature
from tests.e2e.forks import run_tidemark
from tests.unit.history.recorded import SECRET, SMALL, afternoon, packed


async def tidemark(folder, *arguments, status=0):
    done = await run_tidemark(*arguments, cwd=folder)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


async def load(database, path):
    with archive.read(path) as file:
        await database.write(lambda sql: transfer.load(sql, SECRET, file, lambda *_: None))


async def contents(database):
    def read(sql):
        compared = {**transfer.history_tables(), "events": tables.events}
        return {name: set(sql.execute(sa.select(table))) for name, table in compared.items()}

    return await database.read(read)


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "log.jsonl.gz").write_bytes(packed())
    return path


@pytest.fixture
async def log(file, tmp_path):
    """The afternoon, in the default SQLite database of the test's folder."""
    async with open_database(str(tmp_path / "tidemark.db"), create=True) as database:
        await load(database, file)
        yield Log(database, SECRET, random.Random(0))


async def test_a_pruned_history_moves_whole_from_sqlite_to_postgresql(log, tmp_path, postgres_url):
    await log.bind("uid-1")
    await record_costs(log)
    await log.save_checkpoint(await past.state_at(log, 60))
    await log.prune(datetime.max.replace(tzinfo=UTC))
    before = await contents(log.database)
    assert min(row.position for row in before["history"]) < 60
    assert min(row.position for row in before["events"]) == 61

    await tidemark(tmp_path, "export", "all.gz", f"--cluster={SECRET}")
    await tidemark(tmp_path, "import", "all.gz", f"--database={postgres_url}")

    async with open_database(postgres_url) as database:
        moved = Log(database, SECRET, random.Random(1))
        assert await contents(database) == before
        assert await moved.bind("uid-1") == await log.bind("uid-1")
        with pytest.raises(Misconfigured, match="belongs to another cluster"):
            await moved.bind("uid-2")
        with (tmp_path / "back.gz").open("wb") as back:
            await export(moved, back)
        head = (await log.tail(0, most=0)).head
        [entry] = await moved.append(
            moved.draft([afternoon().entries[0].event], Signature("test"), head)
        )
        assert entry.position == head.position + 1
    async with transfer.open_file(tmp_path / "back.gz", lambda *_: None) as copy:
        assert await contents(copy) == before


async def test_a_redacted_stretch_replays_alone_and_holds_no_name(log, tmp_path):
    flags = ["--from=40", "--redact", f"--cluster={SECRET}", "--json"]
    told = json.loads(await tidemark(tmp_path, "export", "bug.gz", *flags))
    report = json.loads(await tidemark(tmp_path, "replay", "--database=bug.gz", "--json"))

    assert (told["after"], told["last"]) == (40, afternoon().state.position)
    assert report["ok"]
    assert report["same"] == (await replay(log, 40)).same > 5
    assert SECRET.encode() not in gzip.decompress((tmp_path / "bug.gz").read_bytes())


@pytest.mark.parametrize("redact", [False, True])
async def test_an_export_survives_the_pruning_of_its_oldest_events(
    log, tmp_path, monkeypatch, redact
):
    async def prune_to(position):
        await log.save_checkpoint(await past.state_at(log, position))
        await log.prune(datetime.max.replace(tzinfo=UTC))

    async def read_and_prune(*arguments):
        async for entry in read(*arguments):
            yield entry
        if arguments[2] == afternoon().state.position:
            await prune_to(60)

    await prune_to(40)
    read = past.entries
    monkeypatch.setattr(past, "entries", read_and_prune)
    with (tmp_path / "all.gz").open("wb") as file:
        await export(log, file, redact=redact)

    with archive.read(tmp_path / "all.gz") as reader:
        assert len(list(reader.entries())) == afternoon().state.position - 40
    assert (await past.extent(log)).first == 60


async def test_a_range_never_ends_in_the_middle_of_a_decision(log, tmp_path):
    entries = afternoon().entries
    first = next(a for a, b in pairwise(entries) if a.basis and a.basis == b.basis)

    with (tmp_path / "part.gz").open("wb") as part:
        header = await export(log, part, last=first.position)

    assert header.last == max(each.position for each in entries if each.basis == first.basis)


async def test_a_file_can_be_read_but_not_written(file, tmp_path):
    status = json.loads(await tidemark(tmp_path, "status", f"--database={file}", "--json"))
    refusal = await tidemark(tmp_path, "claim", SMALL, "--owner=me", f"--database={file}", status=1)

    assert len(status["groups"]) == 3
    assert "log.jsonl.gz is an exported file, which can only be read" in refusal


async def test_an_export_does_not_overwrite_the_database(log, tmp_path):
    refusal = await tidemark(tmp_path, "export", "tidemark.db", f"--cluster={SECRET}", status=1)

    assert "tidemark.db exists and is not an export" in refusal


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-20], "cut short"),
        (lambda text: text.replace(b'"before":0,', b'"before":7,'), "does not add up"),
    ],
)
async def test_a_bad_file_leaves_nothing_behind(spoil, cause, file, tmp_path, postgres_url):
    (bad := tmp_path / "bad.jsonl").write_bytes(spoil(gzip.decompress(packed())))

    async with open_database(postgres_url, upgrade=True) as database:
        with pytest.raises(archive.BadArchive, match=f"bad.jsonl .*{cause}"):
            await load(database, bad)
        assert not any((await contents(database)).values())

        await load(database, file)
        with pytest.raises(Misconfigured, match="already has a log for the cluster"):
            await load(database, file)
