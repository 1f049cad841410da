"""Every release's databases and exports still open, and still say what they said."""

import json
import lzma
import random
import subprocess
from datetime import timedelta

import asyncpg
import pytest
import sqlalchemy as sa

from events import State
from events.intents import GroupAdopted
from services.common.clock import EPOCH
from services.history.cost.recorder import record_costs
from services.history.cost.report import cost_report
from services.runtime.follower import Follower, log_position_of
from store import archive, past, schema, tables, transfer
from store.bus import LocalBus
from store.database import open_database
from store.errors import Misconfigured
from store.log import Log
from tests.fakes.programs import find_program
from tests.fixtures import ANSWERS, EXPORT, POSTGRES, RELEASES, SQLITE
from tests.fixtures.answers import as_saved, view_rows


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def answers(release):
    answers = json.loads(unpacked(release / ANSWERS))
    for state in answers["states"].values():
        # `checkpoints.upgraded` migrates these away. They are empty, so nothing goes uncompared.
        assert not state.pop("stray_lost_at", None)
        assert not state["verdicts"]["moves"].pop("current", None)
        for record in state["verdicts"]["groups"].values():
            # An abort backs off only its machine, whose own record has the time.
            record.pop("aborted_at", None)
    return answers


@pytest.fixture(params=["sqlite", "postgresql"])
def dialect(request):
    return request.param


@pytest.fixture
async def empty(dialect, tmp_path, postgres_server):
    url = f"{tmp_path}/new.db" if dialect == "sqlite" else await postgres_server.create_database()
    async with open_database(url, create=True, upgrade=True) as database:
        yield database


@pytest.fixture
async def restored(dialect, release, tmp_path, postgres_server):
    if dialect == "sqlite":
        (url := tmp_path / "old.db").write_bytes(unpacked(release / SQLITE))
    else:
        url = await postgres_server.create_database()
        restore = [find_program("psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]
        subprocess.run(restore, input=unpacked(release / POSTGRES), check=True)
    return str(url)


@pytest.fixture
async def upgraded(restored):
    async with open_database(restored, upgrade=True) as database:
        yield database


def unpacked(path):
    return lzma.decompress(path.read_bytes())


async def following(database, cluster):
    follower = Follower(Log(database, cluster, random.Random()), LocalBus(), random.Random())
    await follower.catch_up()
    return follower


async def fold_from_the_start(log):
    """A reader passes over a field that it does not know, so each event is compared whole."""
    column = tables.events.c
    query = sa.select(column.event).where(column.cluster == log.cluster).order_by(column.position)
    stored = await log.database.read(lambda sql: list(map(json.loads, sql.scalars(query))))
    state = State()
    async for entry in past.entries(log, 0, len(stored), ""):
        assert as_saved(entry.event, stored[state.position]) == stored[state.position]
        state.apply(entry)
    return state


async def check_views(database, saved_views, but=()):
    def in_order(rows, columns):
        cells = [[row[name] for name in columns] for row in rows]
        return sorted(cells, key=lambda row: [each for each in row if isinstance(each, str)])

    found = await view_rows(database)
    for view, saved in saved_views.items():
        columns = [name for name in saved[0] if name not in but] if saved else []
        # SQLite works out spans of time to the millisecond.
        expected = [pytest.approx(row, abs=0.002) for row in in_order(saved, columns)]
        assert in_order(found[view], columns) == expected, view


def schema_of(connection):
    def described(name):
        indexes = [(each["name"], each["column_names"]) for each in inspector.get_indexes(name)]
        columns = [(c["name"], str(c["type"]), c["nullable"]) for c in inspector.get_columns(name)]
        return sorted(columns), sorted(indexes), inspector.get_pk_constraint(name)

    inspector = sa.inspect(connection)
    views = {name: inspector.get_view_definition(name) for name in inspector.get_view_names()}
    return views, {name: described(name) for name in inspector.get_table_names()}


async def test_an_old_database_reads_as_it_did_and_takes_new_entries(upgraded, answers):
    await check_views(upgraded, answers["views"])
    for cluster, saved in answers["states"].items():
        follower = await following(upgraded, cluster)
        log = follower.log
        assert (await log.latest_checkpoint()).position > 0
        assert as_saved(follower.state, saved) == saved
        assert as_saved(await fold_from_the_start(log), saved) == saved

        lease = await log.take_lease("decider", "new", timedelta(minutes=1))
        await follower.append(
            log.draft([GroupAdopted("new", 2)], lease, log_position_of(follower.state))
        )
        assert (lease.epoch, follower.state.intents["new"].floor) == (2, 2)


@pytest.mark.parametrize("dialect", ["postgresql"])
@pytest.mark.parametrize("release", RELEASES[:1], ids=["the first schema"])
async def test_an_upgrade_gives_way_to_a_long_query_and_succeeds_after_it(restored):
    reader = await asyncpg.connect(restored)
    async with reader.transaction():
        await reader.fetch("SELECT * FROM machine_lifetimes")
        with pytest.raises(Misconfigured, match="run this again"):
            async with open_database(restored, upgrade=True):
                pass
    await reader.close()

    async with open_database(restored, upgrade=True) as database:
        assert await database.read(schema.version) == schema.VERSION


async def test_an_upgraded_schema_is_a_new_ones_so_no_migration_was_edited(upgraded, empty):
    assert await upgraded.read(schema_of) == await empty.read(schema_of)


async def test_an_old_export_loads_and_reads_as_it_did(release, empty, answers):
    def load(sql):
        for cluster in answers["states"]:
            with archive.read(release / EXPORT.format(cluster=cluster)) as file:
                transfer.load(sql, cluster, file, lambda *_: None)

    await empty.write(load)

    # An import words each cause afresh, and wording may improve.
    await check_views(empty, answers["views"], but=["why"])
    for cluster, saved in answers["states"].items():
        assert as_saved((await following(empty, cluster)).state, saved) == saved


async def test_an_old_databases_machines_are_divided_among_teams_to_the_last_cent(upgraded):
    bills = "SELECT cluster, sum(cost) FROM machine_lifetimes GROUP BY 1 HAVING sum(cost) > 0"
    bills = await upgraded.read(lambda sql: sql.execute(sa.text(bills)).all())
    assert bills
    for cluster, bill in bills:
        log = Log(upgraded, cluster, random.Random())
        for _ in ("from the events", "from the tables"):
            teams, groups = [await cost_report(log, by, EPOCH) for by in ("namespace", "group")]
            assert teams.cost == pytest.approx(groups.cost)
            assert teams.cost == pytest.approx(float(bill), rel=1e-4)
            await record_costs(log)
