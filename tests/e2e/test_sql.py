"""The views, the cookbook and the commands that read them, on SQLite and on PostgreSQL."""

import asyncio
import csv
import io
import json
import re
from datetime import timedelta

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from events.intents import GroupReleased, Hold, HoldPlaced, LogRewound
from events.observations import PodsChanged, ViewConfirmed
from events.verdicts import GroupPriced
from services.cli.main import app
from services.common.errors import SetupError
from services.history.cost.recorder import record_costs
from store import past, queries
from store.database import open_database
from store.errors import Misconfigured
from store.queries import ask
from store.urls import parse_database_url
from tests.e2e.cookbook import MANUAL, RECIPES
from tests.e2e.forks import run_tidemark
from tests.e2e.story import HOSTILE, WORKERS, Scribe, machines, pods, tell
from tests.unit.builders import NOON, minutes
from tests.unit.history.bills import machine, pod, priced

ANSWERS = {
    "Who shrank which group, and by how much?": [
        ("default", WORKERS, "argocd", "foreign_decrease", 2, "2030-01-01T13:50:00Z"),
        ("default", WORKERS, "decider", "unneeded", 1, "2030-01-01T12:40:00Z"),
        ("default", WORKERS, "roller", "outdated", 1, "2030-01-01T13:30:00Z"),
    ],
    "How large did each group get, day by day?": [
        ("default", WORKERS, "2030-01-01", 5, 7),
        ("default", "gpu", "2030-01-01", 1, 1),
        ("staging", "spot", "2030-01-01", 1, 1),
    ],
    "Which groups are not at rest?": [("default", "gpu", 1, 1, None, "rollout", None)],
    "What have each group's machines cost?": [
        ("default", WORKERS, 5, 12.8, 6.42, 1),
        ("default", "gpu", 1, 4, 8, 1),  # Two hours at 3, and two at 1.
        ("staging", "spot", 1, 0, 0, 1),
    ],
    "How long do new machines take to be ready?": [("default", WORKERS, 3, 180, 240)],
    "Which machines were bought, and given back within the hour?": [
        ("default", WORKERS, "d", "2030-01-01T12:10:00Z", 30)
    ],
    "Why do machines go?": [("decider", "unneeded", 1), ("roller", "outdated", 1)],
    "Whose pods wait longest for a node?": [("default", "shop", 2, 180, 240)],
    "Which pods are waiting now?": [("default", "ml/train-0", "2030-01-01T15:20:00Z", 40)],
    "How did the last rolls go?": [
        ("default", "gpu", "foreign", "eks: update", "running", None, 60),
        ("default", WORKERS, "request", "operator:alice", "finished", 1, 30),
    ],
    "Who else writes our groups' counts, and does it fight Tidemark?": [
        ("default", WORKERS, HOSTILE, 1, 1),
        ("default", WORKERS, "argocd", 1, 0),
    ],
    "What blocks scale-down, and what does that cost a day?": [
        ("default", "budget_blocks", "shop/web", 2, 24, 1),
        ("default", "held", "rollout", 1, 24, 1),
    ],
}
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def url(request, tmp_path_factory):
    async def make():
        if request.param == "sqlite":
            url = f"sqlite:///{tmp_path_factory.mktemp('a #log')}/log.db"
        else:
            url = await server.create_database()
        async with open_database(url, create=True, upgrade=True) as database:
            await tell(database)
        return url

    server = request.param == "postgresql" and request.getfixturevalue("postgres_server")
    return asyncio.run(make())


@pytest.fixture
def tidemark(url):
    def run(*arguments, stdin=None):
        command = [*arguments, f"--database={url}"]
        done = CliRunner().invoke(
            app, command, input=stdin, env={"TZ": "UTC"}, catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


@pytest.fixture
def answer(tidemark):
    def run(query, *flags):
        return [tuple(row.values()) for row in json.loads(tidemark("sql", query, "--json", *flags))]

    return run


@pytest.mark.parametrize("question", {**RECIPES, **ANSWERS})
def test_the_cookbook_answers(question, answer):
    assert answer(RECIPES[question]) == ANSWERS[question]


def test_the_views_have_the_columns_that_the_manual_names(tidemark):
    sections = re.findall(r"^### (\w+)\n(.+?)(?=^#)", MANUAL, re.S | re.M)
    documented = {
        view: {"cluster", *re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]+)", text, re.M)))}
        for view, text in sections
    }

    listed = json.loads(tidemark("sql", "--json"))

    assert {view: set(columns) for view, columns in listed.items()} == documented


def test_flags_fill_parameters_but_not_text_that_looks_like_one(answer):
    query = """SELECT why, ':from' FROM scaling_history -- :to
        WHERE cluster = :cluster AND at BETWEEN :from AND :to"""
    bounds = ("--from=2030-01-01T14:10+02:00", "--to=2030-01-01T12:30Z")

    assert answer(query, *bounds) == [("3 pods needed room", ":from")]
    assert answer("SELECT :cluster, :from", "--cluster=staging", "--from=2") == [
        ("staging", "2030-01-01T12:30:00Z")
    ]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM history",
        "/* SELECT */ DROP VIEW rolls",
        "WITH x AS (SELECT 1) DELETE FROM history",
        "WITH x AS (DELETE FROM history RETURNING 1) SELECT * FROM x",
        "SELECT 1; COMMIT; DELETE FROM history",
        "SELECT * INTO copied FROM history",
        "EXPLAIN ANALYZE DELETE FROM history",
        "VACUUM INTO '{file}'",
        "ATTACH '{file}' AS other",
        "COPY history TO '{file}'",
    ],
)
def test_a_statement_that_would_write_is_refused(statement, answer, tmp_path):
    before = answer("SELECT count(*) FROM history")

    with pytest.raises(Misconfigured):
        answer(statement.format(file=tmp_path / "written"))

    assert answer("SELECT count(*) FROM history") == before
    assert not (tmp_path / "written").exists()


def test_a_query_that_never_ends_is_stopped(answer):
    with pytest.raises(Misconfigured, match="raise --timeout"):
        answer(FOREVER.format("count(*)"), "--timeout=50ms")


@pytest.fixture
def large(url):
    """The SQL for a value of some size."""
    return ("zeroblob({})" if url.startswith("sqlite") else "repeat('0', {})").format


def test_endless_large_rows_are_stopped_too_and_held_a_few_at_a_time(url, large):
    async def read():
        query = FOREVER.format(large(5_000_000))
        async for page in ask(parse_database_url(url), query, {}, timedelta(seconds=0.2)):
            assert len(page.rows) == 1

    with pytest.raises(Misconfigured, match="raise --timeout"):
        asyncio.run(read())


def test_printing_counts_towards_the_time_out(tidemark):
    with pytest.raises(Misconfigured, match="raise --timeout"):
        tidemark("sql", FOREVER.format("i"), "--format=csv", "--timeout=50ms")


def test_a_value_or_a_page_that_is_too_large_is_refused(answer, large, monkeypatch):
    monkeypatch.setattr(queries, "MOST_BYTES", 100_000)

    for value in (large(200_000), large("CASE WHEN i > 100 THEN 50000 ELSE 1 END")):
        with pytest.raises(Misconfigured, match="Select less of each row"):
            answer(FOREVER.format(value))


def test_a_sort_on_sqlite_is_held_to_the_memory_and_fills_no_disk(tmp_path):
    (path := tmp_path / "empty.db").touch()
    query = f"{FOREVER.format('i, zeroblob(1000000)')} ORDER BY i DESC"

    async def read():
        await anext(ask(parse_database_url(f"sqlite:///{path}"), query, {}, timedelta(seconds=20)))

    with pytest.raises(Misconfigured, match="MiB of memory"):
        asyncio.run(read())


def test_a_table_cuts_long_cells_and_ends_before_it_fills_the_memory(tidemark, monkeypatch):
    monkeypatch.setattr("services.cli.output.rows.MOST_TABLE_CHARACTERS", 5000)

    lines = tidemark("sql", FOREVER.format(f"'{'x' * 3000}' AS long")).splitlines()

    assert lines[-2:] == [
        f"{'x' * 2000}... (3,000 characters; --format csv has all)",
        "Only the first 3 rows are shown. For all, pass --format csv.",
    ]


def test_csv_passes_no_terminal_escape_and_keeps_other_text(tidemark):
    query = "SELECT 'a\x1b[2J\x9b\rb\u202e' AS \"\x07\", 'caf\xe9\xa0\n\tx' AS plain"

    assert list(csv.reader(io.StringIO(tidemark("sql", query, "--format=csv")))) == [
        [r"\x07", "plain"],
        [r"a\x1b[2J\x9b\rb\u202e", "caf\xe9\xa0\n\tx"],
    ]


def test_events_are_filtered_by_kind_group_and_time(tidemark):
    def found(*flags):
        lines = tidemark("events", "--json", *flags).splitlines()
        return [(each["at"][11:16], each["event"]["kind"]) for each in map(json.loads, lines)]

    everything = found()
    noon_to_one = ("--from=2030-01-01T12:10Z", "--to=2030-01-01T13:00Z")
    kinds = ("floor_raised", "machine_deleted", "hold_placed")

    assert found(*noon_to_one) == [each for each in everything if "12:10" <= each[0] <= "13:00"]
    assert found("--from=3", "--to=5") == everything[2:5]
    assert found("--to=2020-01-01T00:00Z") == []
    assert found(f"--kind={kinds[0]},{kinds[1]}", f"--kind={kinds[2]}") == [
        each for each in everything if each[1] in kinds
    ]
    assert found("--group=workers", "--kind=floor_raised,hold_placed") == [("12:10", kinds[0])]
    assert {kind for _, kind in found("--group=gpu")} == {
        *("groups_changed", "machines_changed", "nodes_changed", "nodes_judged"),
        *("group_adopted", "group_priced", "hold_placed"),
        "floor_raised",  # Another group's, for which this one was passed over.
    }


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (["--kind=floor"], "Did you mean floor_raised or floor_lowered"),
        (["--group=spot"], "No group 'spot'"),
        (["--follow", "--to=3"], "Leave out"),
        (["--from=1h ago", "--to=2h ago"], "Swap"),
    ],
)
def test_a_filter_that_can_match_nothing_is_refused(tidemark, flags, fix):
    with pytest.raises(SetupError, match=fix):
        tidemark("events", *flags)


@pytest.mark.parametrize(
    "command", ["history", "history --all-clusters", "status", "events", "cost --by=group"]
)
def test_a_group_is_printed_by_its_short_name_except_in_json(tidemark, command):
    text, as_json = tidemark(*command.split()), tidemark(*command.split(), "--json")

    assert (WORKERS in text, "workers" in text, WORKERS in as_json) == (False, True, True)


def test_a_table_ends_where_its_rows_would_not(tidemark):
    lines = tidemark("sql", FOREVER.format("i")).splitlines()

    assert lines[-2:] == [
        "10000",
        "Only the first 10,000 rows are shown. For all, pass --format csv.",
    ]


def test_in_csv_text_stays_text_and_numbers_stay_numbers(tidemark):
    query = """SELECT who AS "@who", from_count - to_count AS fall, at, ' -1,"x"' AS odd
        FROM foreign_writes WHERE to_count = 5"""

    text = tidemark("sql", "-", "--format=csv", stdin=query.encode("utf-16"))

    assert list(csv.reader(io.StringIO(text))) == [
        ["'@who", "fall", "at", "odd"],
        [f"'{HOSTILE}", "-2", "2030-01-01T13:40:00Z", '\' -1,"x"'],
    ]


def test_history_tells_who_took_a_group_from_what_to_what(tidemark):
    table = tidemark("history", "workers", "--from=2030-01-01T12:05Z", "--to=2030-01-01T13:00Z")

    assert [re.split(r"\s{2,}", line)[3:] for line in table.splitlines()] == [
        ["FROM", "TO", "WHO", "WHY"],
        ["2", "4", "decider", "3 pods needed room"],
        ["4", "3", "decider", "node-d was unneeded, at 12% requested"],
        ["3", "4", "roller", "surge for a roll"],
    ]


def test_history_in_json_is_the_end_of_the_view(tidemark):
    view = tidemark("sql", "SELECT * FROM scaling_history ORDER BY at, position", "--json")

    latest = tidemark("history", "--all-clusters", "--limit=6", "--json")

    assert json.loads(latest) == json.loads(view)[-6:]
    assert {step["cluster"] for step in json.loads(latest)} == {"default", "staging"}


def test_history_names_the_groups_when_it_has_none_of_that_name(tidemark):
    with pytest.raises(SetupError, match=f"No group 'spot'.*It has {WORKERS}, gpu"):
        tidemark("history", "spot")


def test_status_covers_all_clusters(tidemark):
    statuses = json.loads(tidemark("status", "--all-clusters", "--json"))

    assert {each["cluster"]: each["nodes"] for each in statuses} == {"default": 4, "staging": 1}


def test_an_exported_file_gives_the_same_answers_and_a_mistake_one_line(tidemark, tmp_path):
    def sql(query):
        return asyncio.run(run_tidemark("sql", query, "--json", f"--database={file}"))

    tidemark("export", str(file := tmp_path / "log.jsonl.gz"))
    query = "SELECT * FROM machine_lifetimes WHERE cluster = :cluster ORDER BY machine"
    expected = json.loads(tidemark("sql", query, "--json"))

    assert json.loads(sql(query).stdout) == [pytest.approx(row) for row in expected]
    assert json.loads(sql("SELECT round(sum(cost), 2) AS c FROM daily_costs").stdout) == [
        {"c": 14.42}
    ]
    refused = sql("SELECT nothing_much FROM rolls")
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
    assert "nothing_much" in refused.stderr


@pytest.fixture(params=["sqlite", "postgresql"])
async def empty(request, tmp_path, postgres_server):
    is_sqlite = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/log.db" if is_sqlite else await postgres_server.create_database()
    async with open_database(url, create=True, upgrade=True) as database:
        yield database


async def rows(database, query):
    pages = ask(database.url, query, {}, timedelta(minutes=1))
    return [tuple(row) async for page in pages for row in page.rows]


async def test_a_pod_that_is_made_again_under_its_name_waits_anew(empty):
    scribe = Scribe(empty)
    await scribe.see(pods("db/pg-0"), pods("db/pg-0"))
    await scribe.at(1).see(pods("db/pg-0", created=NOON + minutes(1)))
    await scribe.at(4).see(pods("db/pg-0", on="n", created=NOON + minutes(1)))

    waits = await rows(empty, "SELECT outcome, seconds FROM pod_waits ORDER BY started_at")

    assert waits == [("gone", 60), ("scheduled", 180)]


async def test_pods_cost_no_statement_while_none_waits(empty):
    async def statements(*events):
        said = []

        def listen(_connection, _cursor, statement, *_):
            said.append(statement)

        sa.event.listen(sa.Engine, "before_cursor_execute", listen)
        await scribe.see(*events)
        sa.event.remove(sa.Engine, "before_cursor_execute", listen)
        return len(said)

    scribe = Scribe(empty)
    await scribe.see(pods("a/waits"))
    bare = await statements(ViewConfirmed({}))

    assert await statements(pods("a/runs", on="n")) == bare + 1
    await scribe.see(PodsChanged(gone=("a/waits",)))
    assert await statements(pods("a/runs", on="m"), PodsChanged(gone=("a/runs",))) == bare


@pytest.mark.parametrize("end", [GroupReleased("a"), LogRewound(9)])
async def test_a_hold_ends_with_its_intent_whatever_its_text(empty, end):
    scribe = Scribe(empty)
    await scribe.found("a", price=1)
    await scribe.say("roller", HoldPlaced("a", Hold("paused", "nul\0" + "x" * 9000)))
    await scribe.at(2).say("decider", end)
    await scribe.at(9).see(ViewConfirmed({}))

    assert await rows(empty, "SELECT substr(why, 1, 4), seconds FROM holds") == [("nulx", 120)]


async def test_a_cost_is_at_each_price_of_its_time_and_an_estimate_if_any_of_them_was(empty):
    scribe = Scribe(empty)
    await scribe.found("a", "old", price=1)
    await scribe.at(60).say("decider", GroupPriced("a", 2, is_estimated=False))
    await scribe.see(machines("a", "new"))
    await scribe.at(120).say("decider", GroupPriced("a", 4, is_estimated=False))
    await scribe.at(180).see(ViewConfirmed({}))

    costs = "SELECT machine, cost, price_is_estimated FROM machine_lifetimes ORDER BY machine"
    assert await rows(empty, costs) == [("new", 6, 0), ("old", 7, 1)]
    assert await rows(empty, "SELECT price, price_is_estimated FROM current_intents") == [(4, 0)]


def test_a_query_in_a_windows_code_page_is_refused_and_not_run_garbled(tidemark):
    with pytest.raises(SetupError, match="Save it as UTF-8"):
        tidemark("sql", "-", stdin="SELECT 'café'".encode("cp1252"))


async def test_costs_by_label_are_the_same_in_the_command_the_views_and_an_import(empty, tmp_path):
    def tidemark(*arguments):
        command = [*arguments, f"--database={empty.url.target}"]
        return asyncio.to_thread(CliRunner().invoke, app, command, catch_exceptions=False)

    async def by_team(*flags):
        done = await tidemark("cost", "--by=label:example.com/team", "--json", *flags)
        return {row["name"]: row["cost"] for row in json.loads(done.stdout)["rows"]}

    scribe = Scribe(empty)
    team = {"example.com/team": "red"}
    await scribe.see(priced(1), *machine("m"), *pod("shop/cart", "m", **team))
    await scribe.at(48 * 60).see(priced(3), *pod("ml/train", "m"))
    await scribe.at(49 * 60).see(ViewConfirmed({}))
    await scribe.log.save_checkpoint(await past.state_at(scribe.log, scribe.head.position))
    await asyncio.gather(record_costs(scribe.log), record_costs(scribe.log))

    assert await by_team() == {"red": 25.5, "(unlabelled)": 1.5, "(idle)": 24}
    assert await by_team("--from=2030-01-03T11:30Z") == {
        "red": 1.75,
        "(unlabelled)": 1.5,
        "(idle)": 0.25,
    }
    await scribe.at(50 * 60).see(ViewConfirmed({}))
    await scribe.log.prune(scribe.time)
    await tidemark("export", str(file := tmp_path / "log.jsonl.gz"))
    await tidemark("import", str(file), "--cluster=copy")
    assert await by_team("--cluster=copy") == {"red": 27, "(unlabelled)": 3, "(idle)": 24}
    for view in ("hourly_costs", "daily_costs"):
        query = f"""SELECT namespace, round(sum(cost), 2) FROM {view}
            WHERE cluster = 'copy' AND kind = 'pods' GROUP BY namespace, labels ORDER BY 2"""
        assert await rows(empty, query) == [("ml", 3), ("shop", 27)]
