"""The log's rules, on SQLite and on PostgreSQL."""

import asyncio
import random
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta

import msgspec
import nats
import pytest
import sqlalchemy as sa

from events.entries import Basis, Skipped, UnreadableEvent
from events.intents import (
    FLOOR,
    FloorRaised,
    GroupAdopted,
    Hold,
    HoldLifted,
    HoldPlaced,
    LogRewound,
    RemovalRequested,
)
from events.ledger import Intent
from events.observations import Problem, ProblemsChanged
from events.outcomes import RemovalConfirmed
from events.reasons import Unneeded
from events.rolls import AbortedRoll, RollCause, RollPaused, RollStarted
from events.state import State
from services.common.tasks import stop
from services.runtime.follower import Follower, log_position_of
from services.sandbox.autoscaler import TIDEMARK, clean_environment
from store import schema, tables
from store.bus import LocalBus
from store.database import open_database
from store.errors import Conflict, DatabaseDown, Deposed, Diverged, Misconfigured
from store.heads import LogPosition
from store.log import Log, Signature
from store.nats_bus import open_nats

ALICE = Signature("operator:alice", "a test")
START = LogPosition(0, "")
MINUTE = timedelta(minutes=1)
NEVER = 3600


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/log.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
async def database(url):
    async with open_database(url, create=True, upgrade=True) as opened:
        yield opened


@pytest.fixture
def log(database):
    return Log(database, "default", random.Random())


def note(text="note"):
    return ProblemsChanged((Problem(text, text),))


def raised(group, before, after):
    return FloorRaised(group, before, after, ())


def removal(name, group="a"):
    return RemovalRequested(group, name, f"machine-{name}", "", "node", FLOOR, Unneeded(0))


async def head(log):
    return (await log.tail(0, most=0)).head


async def append(log, *events, author=ALICE, seen=None):
    return await log.append(log.draft(events, author, seen or await head(log)))


async def run_sql(log, *statements):
    await log.database.write(lambda connection: [connection.execute(each) for each in statements])


async def rows(log, statement):
    return await log.database.read(lambda connection: connection.execute(statement).all())


async def caught_up(log, bus=None):
    follower = Follower(log, bus or LocalBus(), random.Random())
    await follower.catch_up()
    return follower


@asynccontextmanager
async def following(log, bus, poll_s):
    follower = await caught_up(log, bus)
    task = asyncio.create_task(follower.run(poll_s))
    try:
        yield follower
    finally:
        await stop(task)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def rewind(log, to):
    await run_sql(
        log,
        sa.delete(tables.events).where(tables.events.c.position > to.position),
        sa.delete(tables.history).where(tables.history.c.position > to.position),
        sa.update(tables.heads).values(position=to.position, token=to.token, disrupted_position=0),
    )


async def test_writers_on_many_connections_make_one_order_with_no_gap(url, log):
    async def write(name):
        async with open_database(url) as own:
            mine = Log(own, "default", random.Random())
            for number in range(15):
                await append(mine, note(f"{name}{number}"), note(), seen=START)

    await asyncio.gather(*map(write, "abcd"))

    entries = (await log.tail(0)).entries
    assert [each.position for each in entries] == list(range(1, 121))
    assert [each.previous for each in entries] == ["", *(each.token for each in entries[:-1])]


async def test_an_entry_comes_back_exactly_as_it_went_in(log):
    basis = Basis(0, datetime(2030, 1, 1, 12, 0, 0, 123456, tzinfo=UTC), 7)
    awkward = note("'; DROP TABLE events; -- \x00 \N{SNOWMAN}")

    written = await log.append(log.draft([awkward], ALICE, START, basis))

    assert list((await log.tail(0)).entries) == written
    assert (written[0].author, written[0].note) == ("operator:alice", "a test")


async def test_sql_can_read_an_event(log):
    await append(log, GroupAdopted("a", 3))

    found = await rows(log, sa.text("SELECT event ->> 'group' FROM events"))

    assert found == [("a",)]


async def test_a_draft_that_is_sent_again_is_appended_once(log):
    draft = log.draft([GroupAdopted("a", 1), raised("a", 1, 2)], ALICE, START)
    first = await log.append(draft)
    await append(log, note())

    assert await log.append(draft) == first
    assert (await head(log)).position == 3


async def test_clusters_share_a_database_without_seeing_each_other(database, log):
    other = Log(database, "other", random.Random())
    await append(log, GroupAdopted("a", 1))
    await append(other, GroupAdopted("a", 5), note())

    assert (await caught_up(log)).state.intents["a"].floor == 1
    assert (await caught_up(other)).state.intents["a"].floor == 5
    assert all(
        "cluster" in t.c for t in tables.metadata.tables.values() if t is not tables.schema_version
    )


async def test_a_name_stays_bound_to_its_first_cluster(log):
    assert await log.bind("uid-1") == await log.bind("uid-1")

    with pytest.raises(Misconfigured, match="belongs to another cluster"):
        await log.bind("uid-2")


async def test_a_refused_batch_leaves_neither_events_nor_projections(log):
    await append(log, GroupAdopted("a", 1), GroupAdopted("b", 1))

    with pytest.raises(Conflict, match="its floor is 1, not 4"):
        await append(log, raised("a", 1, 2), raised("b", 4, 5))

    stored = await rows(log, sa.select(tables.intents.c.group_name, tables.intents.c.intent))
    projected = {group: msgspec.json.decode(intent, type=Intent) for group, intent in stored}
    assert projected == (await caught_up(log)).state.intents
    assert projected["a"].floor == 1
    assert len(await rows(log, sa.select(tables.history))) == 2


async def test_a_lease_has_one_holder_and_fences_the_last(log):
    old = await log.take_lease("decider", "one", MINUTE)
    assert await log.take_lease("decider", "two", MINUTE) is None
    await append(log, note(), author=old)

    await log.extend_lease(old, timedelta(0))
    new = await log.take_lease("decider", "two", MINUTE)

    assert new.epoch == old.epoch + 1
    assert await log.leaders() == {"decider": "two"}
    with pytest.raises(Deposed):
        await append(log, note(), author=old)
    with pytest.raises(Deposed):
        await log.extend_lease(old, MINUTE)


async def test_a_restart_that_is_alone_does_not_wait_for_its_dead_self(log):
    old = await log.take_lease("watcher", "one", MINUTE)

    assert await log.take_lease("watcher", "two", MINUTE, by_force=True)
    with pytest.raises(Deposed):
        await append(log, note(), author=old)


async def test_a_removal_conflicts_with_any_disruption_and_growth_with_none(log):
    await append(log, GroupAdopted("a", 3), GroupAdopted("b", 3), removal("first"))
    seen = await head(log)
    await append(log, RemovalConfirmed("a", "first"), raised("b", 3, 4), note())
    await append(log, removal("second"), seen=seen)

    seen = await head(log)
    await append(log, HoldPlaced("b", Hold("rollout")), HoldLifted("b", "rollout"))

    with pytest.raises(Conflict, match="added after"):
        await append(log, removal("third"), seen=seen)
    await append(log, raised("a", 3, 4), seen=seen)


async def test_a_follower_drops_repeats_and_fills_gaps_from_sql(log):
    bus = LocalBus()
    async with following(log, bus, poll_s=NEVER) as follower:
        applied = []
        with follower.listening(lambda entry: applied.append(entry.position)):
            await until(lambda: bus._subscribers)
            first, _, third = await append(log, note("1"), note("2"), note("3"))
            for entry in (first, first, third, third):
                await bus.publish("default", entry)
            await until(lambda: follower.state.position == 3)

    assert applied == [1, 2, 3]


async def test_a_follower_finds_a_last_event_whose_message_was_lost(log):
    async with following(log, LocalBus(), poll_s=0.05) as follower:
        await append(log, note())
        await until(lambda: follower.state.position == 1)


async def test_a_restored_database_voids_intents_once_even_when_positions_are_reused(log):
    await append(log, GroupAdopted("a", 3), removal("open"))
    backup = await head(log)
    await append(log, RollStarted("a", "roll", RollCause.TEMPLATE, "v2"), RollPaused("a", "roll"))
    one, two = await caught_up(log), await caught_up(log)
    await rewind(log, backup)
    await append(log, note("other"), note("history"))

    with pytest.raises(Diverged):
        await one.append(
            log.draft([RemovalConfirmed("a", "open")], ALICE, log_position_of(one.state))
        )
    await two.catch_up()

    assert one.state == two.state
    assert one.state.stopped_rolls()["a"].revision == "v2"
    assert (one.state.intents, list(one.state.problems)) == ({}, ["other", "history"])
    assert await rows(log, sa.select(tables.intents)) == []
    assert (await head(log)).position == backup.position + 3


async def test_an_append_that_lands_on_a_restored_log_leaves_no_lost_history_in_the_state(log):
    await append(log, note("kept"))
    backup = await head(log)
    await append(log, note("lost"), note("lost too"))
    follower = await caught_up(log)
    await rewind(log, backup)

    await follower.append(log.draft([note("late")], ALICE, backup))

    assert list(follower.state.problems) == ["kept", "late"]


async def notices(log):
    return [each for each in (await log.tail(0)).entries if isinstance(each.event, LogRewound)]


async def test_followers_that_notice_a_restore_together_tell_of_it_once(log):
    await append(log, GroupAdopted("a", 3))
    backup = await head(log)
    await append(log, note("lost"))
    followers = [await caught_up(log) for _ in range(3)]
    await rewind(log, backup)

    await asyncio.gather(*(each.catch_up() for each in followers))

    assert len(await notices(log)) == 1
    assert [each.state.intents for each in followers] == [{}, {}, {}]


async def test_an_old_notice_from_a_fast_clock_does_not_hide_a_restore(log, monkeypatch):
    now = log.database.now
    with monkeypatch.context() as patch:
        patch.setattr(log.database, "now", lambda sql: now(sql) + 60 * MINUTE)
        await append(log, LogRewound(0))
    await append(log, GroupAdopted("a", 3), removal("open"))
    backup = await head(log)
    await append(log, note("lost"))
    follower = await caught_up(log)
    await rewind(log, backup)

    await follower.catch_up()

    assert (len(await notices(log)), follower.state.removals()) == (2, [])


async def test_a_restore_to_a_slow_clock_keeps_a_stop_that_one_follower_missed(log, monkeypatch):
    await append(log, GroupAdopted("a", 3))
    backup = await head(log)
    await append(log, note("lost"))
    behind, ahead = await caught_up(log), await caught_up(log)
    ahead.state.rolls_stopped_before_rewind = {"a": AbortedRoll("v2", ahead.state.at)}
    await rewind(log, backup)
    now = log.database.now
    monkeypatch.setattr(log.database, "now", lambda sql: now(sql) - 5 * MINUTE)

    await ahead.catch_up()
    await behind.catch_up()

    assert behind.state.stopped_rolls()["a"].revision == "v2"


async def test_a_pruned_backup_that_replaces_a_younger_log_is_a_restore(log):
    await append(log, GroupAdopted("a", 3), removal("open"), *(note(str(n)) for n in range(30)))
    await log.save_checkpoint((await caught_up(log)).state)
    [last] = await append(log, note())
    await log.prune(last.at + MINUTE)
    follower = await caught_up(log)
    follower.state = State(position=2, token="of a log begun later", at=last.at + MINUTE)

    await follower.catch_up()

    assert (len(await notices(log)), follower.state.removals()) == (1, [])


async def test_a_checkpoint_stands_in_for_pruned_events_and_history_stays(log):
    behind = await caught_up(log)
    await append(log, GroupAdopted("a", 1), *(note(str(number)) for number in range(600)))
    whole = await caught_up(log)
    await log.save_checkpoint(whole.state)
    await append(log, raised("a", 1, 2))
    await whole.catch_up()

    await log.prune((await log.tail(0)).now + MINUTE)
    await behind.catch_up()

    assert [each.position for each in (await log.tail(0)).entries] == [602]
    assert (await caught_up(log)).state == behind.state == whole.state
    assert len(await rows(log, sa.select(tables.history))) == 2


async def test_a_pruned_place_is_believed_unless_what_follows_it_is_older(log):
    [first] = await append(log, note())
    await append(log, *(note(str(number)) for number in range(600)))
    await log.save_checkpoint((await caught_up(log)).state)
    [last] = await append(log, note("last"))
    await log.prune(last.at + MINUTE)

    assert await log.holds(LogPosition(first.position, first.token), first.at)
    assert not await log.holds(
        LogPosition(first.position, "of a log begun later"), last.at + MINUTE
    )
    assert not await log.holds(LogPosition(last.position - 1, "of another history"), first.at)


async def test_an_unknown_kind_stops_a_reader_unless_it_is_safe_to_skip(log):
    await append(log, note())
    future = sa.update(tables.events).values(event='{"kind": "moon_landed"}')

    await run_sql(log, future)
    with pytest.raises(UnreadableEvent, match=r"position 1, of kind 'moon_landed'.*upgrade"):
        await caught_up(log)

    await run_sql(log, future.values(skippable=True))
    assert (await log.tail(0)).entries[0].event == Skipped("moon_landed")


async def test_a_newer_schema_is_used_until_it_says_that_it_may_not_be(url, log):
    newer = sa.update(tables.schema_version).values(version=schema.VERSION + 1)
    await run_sql(log, newer)
    async with open_database(url, upgrade=True) as opened:
        assert await opened.read(schema.version) == schema.VERSION + 1

    await run_sql(log, newer.values(oldest_program=schema.VERSION + 1))
    with pytest.raises(Misconfigured, match="too old"):
        await AsyncExitStack().enter_async_context(open_database(url))


async def test_the_migrations_make_the_tables_that_the_code_expects(database):
    def columns(connection):
        inspector = sa.inspect(connection)
        return {
            name: {each["name"]: each["nullable"] for each in inspector.get_columns(name)}
            for name in tables.metadata.tables
        }

    assert await database.read(columns) == {
        name: {column.name: column.nullable for column in table.c}
        for name, table in tables.metadata.tables.items()
    }


def test_several_upgrades_at_once_all_succeed(url):
    command = [*TIDEMARK, "db", "upgrade", f"--database={url}"]
    running = [subprocess.Popen(command, env=clean_environment()) for _ in range(3)]

    assert [each.wait() for each in running] == [0, 0, 0]


async def test_postgresql_is_not_migrated_unasked(postgres_url):
    with pytest.raises(Misconfigured, match="tidemark db upgrade"):
        await AsyncExitStack().enter_async_context(open_database(postgres_url, create=True))


async def test_postgresql_ends_the_transaction_of_a_process_that_froze_with_the_head(postgres_url):
    url = postgres_url.replace("postgresql://", "postgres://") + "?sslmode=disable"
    async with open_database(url, upgrade=True) as database:
        log = Log(database, "default", random.Random())
        await append(log, note())
        locked, thawed = asyncio.Event(), asyncio.Event()

        def freeze(connection):
            connection.execute(sa.select(tables.heads).with_for_update())
            locked.set()
            sa.util.await_(thawed.wait())
            connection.execute(sa.update(tables.heads).values(position=99))

        frozen = asyncio.create_task(database.write(freeze))
        await locked.wait()
        await append(log, note("while it is frozen"))
        thawed.set()

        with pytest.raises(DatabaseDown):
            await frozen
        assert (await head(log)).position == 2


async def test_nats_carries_entries_on_a_subject_that_no_name_can_bend(database, nats_url):
    log = Log(database, "prod.eu *>", random.Random())
    listener = await nats.connect(nats_url)
    heard = await listener.subscribe("tidemark.>")
    await listener.flush()
    async with (
        open_nats(nats_url) as sending,
        open_nats(nats_url) as receiving,
    ):
        received = []
        await receiving.subscribe(log.cluster, received.append)
        await receiving.subscribe("prod", lambda entry: received.append("another cluster's"))
        writer = await caught_up(log, sending)
        written = await writer.append(log.draft([GroupAdopted("a", 1)], ALICE, START))
        await until(lambda: received)

    assert received == written
    assert (await heard.next_msg()).subject == "tidemark.prod%2Eeu%20%2A%3E.group_adopted"
    await listener.close()


async def test_appends_go_on_without_nats_and_it_is_used_again_when_it_returns(log, nats_server):
    nats_server.stop()
    async with open_nats(nats_server.url) as sending, open_nats(nats_server.url) as receiving:
        received, writer = [], await caught_up(log, sending)
        await receiving.subscribe("default", received.append)
        await writer.append(log.draft([note()], ALICE, START))
        assert (writer.state.position, received) == (1, [])

        nats_server.start()
        async with asyncio.timeout(30):
            while not received:
                await writer.append(log.draft([note()], ALICE, START))
                await asyncio.sleep(0.05)
