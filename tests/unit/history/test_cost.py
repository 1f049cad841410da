import asyncio
import gzip
import io
import os
import random
from datetime import timedelta

import msgspec
import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from events import observations as seen
from events.cluster import Namespace, Node, Pod, PodPhase
from events.entries import Entry
from events.groups import Machine
from events.settings import Settings, SettingsChanged
from events.shapes import Shape
from events.state import State
from events.verdicts import GroupPriced
from services.cli.output.cost import say_costs
from services.cli.output.rows import Format
from services.common.errors import SetupError
from services.history.cost.owners import controller_of, owner_of
from services.history.cost.recorder import CostRecorder, record_costs
from services.history.cost.report import cost_report, label_keys
from services.history.export.exporter import export
from store import archive, transfer
from store.heads import LogPosition
from store.log import Log, Signature
from store.scratch import scratch_database
from tests.unit.history.bills import EVENING, HOUR, ROOM, machine, pod, priced, slow_costs

SEEDS = int(os.environ.get("TIDEMARK_TEST_COST_SEEDS", "3"))
MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


class Books:
    """A log that is written by hand, at times that the test sets."""

    def __init__(self, database, clock, cluster="default"):
        self.log, self._clock = Log(database, cluster, random.Random(0)), clock
        self.state, self.entries = State(), list[Entry]()

    async def append(self, *events, after=timedelta(0)):
        self._clock[0] += after
        place = LogPosition(self.state.position, self.state.token)
        for entry in await self.log.append(self.log.draft(events, Signature("test"), place)):
            self.state.apply(entry)
            self.entries.append(entry)

    async def wait(self, span):
        await self.append(seen.ViewConfirmed({}), after=span)

    async def prune(self):
        await self.log.save_checkpoint(self.state)
        await self.wait(timedelta(0))
        await self.log.prune(self._clock[0] + MINUTE)

    async def costs(self, by="namespace", *period):
        return {row.name: row.cost for row in (await cost_report(self.log, by, *period)).rows}

    async def sql(self, query):
        return await self.log.database.write(lambda sql: sql.execute(sa.text(query)).all())


@pytest.fixture
def books(monkeypatch):
    monkeypatch.setattr("store.log.PRUNE_PAUSE_S", 0)
    clock = [EVENING]
    with scratch_database(lambda: clock[0]) as database:
        yield Books(database, clock)


def something_happens(rng, state, serial):
    machines, pods = list(state.machines), list(state.pods.values())
    group, namespace = rng.choice("abc"), rng.choice(("shop", "ml", "ops"))
    match rng.choices(range(9), (3, 1, 10, 4, 2, 2, 1, 1, 1))[0]:
        case 0:
            room = rng.choice((ROOM, ROOM | {"nvidia.com/gpu": 2}))
            return machine(f"m{serial}", group, room)[: rng.choice((1, 2, 2, 2))]
        case 1 if machines:
            return [seen.MachinesChanged(gone=(rng.choice(machines),))]
        case 2 if machines:
            asked = {"cpu": rng.choice((0, 500, 3000)), "memory": rng.choice((0, 2**32))}
            asked |= rng.choice(({}, {}, {"nvidia.com/gpu": 1}))
            labels = rng.choice(({}, {"team": "red"}, {"team": "blue"}))
            return pod(f"{namespace}/p{rng.randrange(15)}", rng.choice(machines), asked, **labels)
        case 3 if pods:
            return [seen.PodsChanged(gone=(rng.choice(pods).name,))]
        case 4 if pods:
            return [
                seen.PodsChanged((replace(rng.choice(pods), phase=rng.choice(list(PodPhase))),))
            ]
        case 5:
            return [GroupPriced(group, rng.randrange(1, 300) / 100, rng.random() < 0.3)]
        case 6:
            return [SettingsChanged(Settings(price_per_core=rng.uniform(0.01, 1)))]
        case 7 if state.nodes:
            return [seen.NodesChanged(gone=(rng.choice(list(state.nodes)),))]
    return [seen.NamespacesChanged((Namespace("ml", {"team": rng.choice(("red", "green"))}),))]


def team_of(state, pod):
    shape = state.shape_of(pod)
    inherited = state.namespaces["ml"].labels if shape.namespace == "ml" else {}
    return (inherited | shape.labels).get("team", "(unlabelled)")


def named(amounts, by="pods"):
    if by == "group":
        amounts = {key[1]: each for key, each in amounts.items() if isinstance(key, tuple)}
    return {key: each for key, each in amounts.items() if isinstance(key, str) and each > 1e-7}


def close_to(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_any_period_is_as_a_slow_sum_has_it_and_adds_up_to_the_bill(books, seed):
    rng = random.Random(seed)
    await books.append(seen.NamespacesChanged((Namespace("ml", {"team": "green"}),)))
    await books.append(priced(0.5, "a"), *machine("first", "a"))
    for serial in range(70):
        pause = timedelta(seconds=rng.choice((0, 5, 900, 900, 9000)) * rng.random())
        await books.append(*something_happens(rng, books.state, serial), after=pause)
        if rng.random() < 0.1:
            await books.log.save_checkpoint(books.state)
        if rng.random() < 0.1 and {each.group for each in books.state.machines.values()} <= {
            group for group, record in books.state.verdicts.groups.items() if record.price
        }:
            await record_costs(books.log)
    last = books.state.at
    moments = sorted(EVENING + (last - EVENING) * rng.random() for _ in range(2))

    for period, step in (((EVENING, last), None), (moments, rng.choice((40 * MINUTE, 2 * HOUR)))):
        cost, unpriced = slow_costs(books.entries, *period, team_of)
        for by in ("label:team", "group"):
            report = await cost_report(books.log, by, *period, step)
            assert named({row.name: row.cost for row in report.rows}) == close_to(named(cost, by))
            hours = {row.name: row.unpriced_hours for row in report.rows}
            assert named(hours) == close_to(named(unpriced, by))
            assert report.cost == close_to(sum(named(cost, "group").values()))
        first_step, _ = slow_costs(books.entries, *report.times[:2], team_of)
        report = await cost_report(books.log, "label:team", *period, step)
        assert named({row.name: row.costs[0] for row in report.rows}) == close_to(named(first_step))

    whole = await books.costs("label:team")
    await record_costs(books.log, books.state.position)
    [[bill]] = await books.sql("SELECT sum(cost) FROM machine_lifetimes")
    for view in ("hourly_costs", "daily_costs"):
        [[total]] = await books.sql(f"SELECT sum(cost) FROM {view}")
        assert total == pytest.approx(bill, abs=1e-4)
    await books.prune()
    assert await books.costs("label:team") == close_to(whole)
    cost, _ = slow_costs(books.entries, *moments, team_of)
    cut = await cost_report(books.log, "namespace", *moments)
    assert cut.cost == close_to(sum(named(cost, "group").values()))


async def test_days_are_cut_at_midnight_and_priced_as_they_were(books):
    await books.append(priced(1), *machine("m"), *pod("shop/cart", "m", team="red"))
    await books.append(priced(3), after=DAY + 2.5 * HOUR)
    await books.wait(DAY + HOUR)
    await record_costs(books.log)

    report = await cost_report(books.log, "namespace", step=DAY)

    assert {row.name: row.costs for row in report.rows} == {
        "shop": [1.25, 12, 36, 1.5],
        "(idle)": [1.25, 12, 36, 1.5],
    }
    assert await label_keys(books.log) == ["team"]


async def test_whole_days_by_a_label_keep_the_unlabelled_and_the_empty_value_apart(books):
    quarter = {name: amount // 4 for name, amount in ROOM.items()}
    await books.append(
        priced(0.4), *machine("m"), *pod("shop/a", "m", quarter, team="red", all="1")
    )
    await books.append(*pod("shop/b", "m", quarter, team="", all="2"))
    await books.append(*pod("ml/c", "m", quarter, all="2"))
    await books.wait(100 * HOUR)
    await record_costs(books.log)

    for by, expected in {
        "label:team": {"red": 10, "": 10, "(unlabelled)": 10},
        "label:all": {"1": 10, "2": 20},
        "label:none": {"(unlabelled)": 30},
        "namespace": {"shop": 20, "ml": 10},
    }.items():
        assert await books.costs(by) == close_to(expected | {"(idle)": 10})


async def test_estimates_and_machines_with_no_price_are_marked(books, capsys):
    _, stranger = machine("control-plane")
    await books.append(
        priced(1), GroupPriced("guessed", 2), *machine("a"), *machine("b", "guessed")
    )
    await books.append(
        stranger, *pod("shop/a", "a"), *pod("ml/b", "b"), *pod("ops/c", "control-plane")
    )
    await books.wait(10 * HOUR)

    say_costs(await cost_report(books.log, "namespace"), Format.TABLE)

    assert capsys.readouterr().out.splitlines()[1:7] == [
        "NAMESPACE  COST    SHARE   UNPRICED HOURS",
        "ml         10.00*   33.3%",
        "shop        5.00    16.7%",
        "ops         0.00     0.0%  5.0",
        "(idle)     15.00*   50.0%  5.0",
        "(total)    30.00*  100.0%  10.0",
    ]


@pytest.mark.parametrize("order", [1, -1], ids=["mended first", "listed first"])
async def test_machines_of_a_group_that_is_set_aside_cost_until_their_nodes_go(books, order):
    await books.append(priced(1), *machine("a"), *machine("b"), *pod("shop/cart", "a"))
    aside = seen.ProblemsChanged((seen.Problem("groups:workers", "its maximum is 0"),))
    await books.append(aside, seen.MachinesChanged(gone=("a", "b")), after=HOUR)
    await books.append(seen.NodesChanged(gone=("b",)), after=HOUR)
    back = seen.ProblemsChanged(gone=("groups:workers",)), machine("a")[0]
    await books.append(*back[::order], after=HOUR)
    await books.wait(HOUR)

    assert await books.costs() == {"shop": 2, "(idle)": 4}
    assert await books.costs("group") == {"workers": 6}


async def test_a_machine_that_ran_while_out_of_sight_is_billed_and_not_divided(books):
    await books.append(priced(1), *machine("m"), *pod("shop/cart", "m"))
    await books.append(seen.MachinesChanged(gone=("m",)), after=HOUR)
    await books.append(*machine("m"), after=2 * HOUR)
    await books.wait(HOUR)

    assert await books.costs() == {"shop": 1, "(idle)": 1, "(unattributed)": 2}


async def test_machines_whose_short_ids_collide_each_pay_for_their_own_node(books):
    for name, price in (("east", 2), ("west", 6)):
        node = Node(name, EVENING, f"cloud://{name}/7", allocatable=ROOM)
        made = seen.MachinesChanged((Machine(name, name, provider_id=node.provider_id),))
        await books.append(priced(price, name), made, seen.NodesChanged((node,)))
        await books.append(*pod(f"{name}/app", name))
    await books.wait(HOUR)

    assert await books.costs() == {"east": 1, "west": 3, "(idle)": 4}


async def test_the_keeper_waits_for_a_new_groups_first_price(books):
    await books.append(*machine("m"), *pod("shop/cart", "m"))
    await books.wait(30 * MINUTE)
    await record_costs(books.log)
    await books.append(priced(2), after=30 * MINUTE)
    await record_costs(books.log)

    assert await books.sql("SELECT sum(cost), sum(unpriced_hours) FROM hourly_costs") == [(2, 0)]


async def test_a_past_that_was_pruned_unmetered_is_billed_and_not_divided(books):
    await books.append(priced(1), *machine("m"), *pod("shop/cart", "m"))
    await books.wait(4 * HOUR)
    await books.prune()
    await books.append(priced(2), after=2 * HOUR)
    await books.wait(HOUR)

    for _ in range(2):
        assert await books.costs() == {"shop": 2, "(idle)": 2, "(unattributed)": 4}
        report = await cost_report(books.log, "namespace", EVENING + HOUR, EVENING + 2 * HOUR)
        assert (report.cost, report.price_is_estimated) == (1, False)
        await record_costs(books.log)

    await books.wait(HOUR)
    await books.prune()
    assert await books.costs() == {"shop": 2, "(idle)": 2, "(unattributed)": 6}


async def test_a_price_that_changed_at_an_unknown_time_is_an_estimate(books):
    await books.append(priced(1), *machine("m"))
    await books.append(priced(3), after=HOUR)
    await books.wait(HOUR)
    await books.prune()

    report = await cost_report(books.log, "group", EVENING, EVENING + HOUR)

    assert (report.cost, report.price_is_estimated) == (2, True)


async def test_the_keeper_meters_what_is_about_to_be_pruned(books):
    await books.append(priced(1), *machine("m"), *pod("shop/cart", "m"))
    await books.wait(4 * HOUR)

    await books.log.save_checkpoint(books.state)
    await CostRecorder(books.log).before_pruning(books.state.at + MINUTE)
    await books.prune()

    assert await books.costs() == {"shop": 2, "(idle)": 2}
    part = await cost_report(books.log, "namespace", EVENING + 45 * MINUTE, EVENING + HOUR)
    assert (part.cost, part.is_prorated) == (0.25, True)


async def test_a_second_keeper_or_an_unreadable_meter_counts_nothing_twice(books):
    await books.append(priced(1), *machine("m"), *pod("shop/cart", "m"))
    await books.wait(2 * HOUR)
    await asyncio.gather(record_costs(books.log), record_costs(books.log))
    await books.sql("UPDATE cost_meters SET state = x'00' RETURNING 1")
    await books.wait(2 * HOUR)
    await asyncio.gather(record_costs(books.log), record_costs(books.log))

    assert await books.sql("SELECT sum(cost) FROM daily_costs") == [(4,)]


async def test_a_clock_that_leaps_ahead_by_years_is_not_metered_hour_by_hour(books, monkeypatch):
    monkeypatch.setattr("services.history.cost.readings.LONGEST_SILENCE", 2 * HOUR)
    await books.append(priced(1), *machine("m"), *pod("shop/cart", "m"))
    await books.wait(100_000 * HOUR)
    await books.wait(2 * HOUR)
    await record_costs(books.log)

    whole = await books.costs("namespace", EVENING)

    assert whole == {"shop": 2, "(idle)": 2, "(unattributed)": 99_998}


@pytest.mark.parametrize("redact", [False, True])
async def test_an_export_of_a_pruned_log_keeps_its_costs_unless_it_is_redacted(books, redact):
    await books.append(priced(1), *machine("m"), *pod("secret/cart", "m", team="secret"))
    await books.wait(4 * HOUR)
    await record_costs(books.log)
    await books.prune()
    await books.wait(2 * HOUR)
    await export(books.log, file := io.BytesIO(), redact=redact)
    text = gzip.decompress(file.getvalue())

    reader = archive.Reader("file", io.BytesIO(text))
    await books.log.database.write(lambda sql: transfer.load(sql, "copy", reader, lambda *_: None))
    report = await cost_report(Log(books.log.database, "copy", random.Random()), "namespace")

    assert [row.cost for row in report.rows] == ([1, 1] if redact else [3, 3])
    assert (b"secret" in text + msgspec.json.encode(report)) is not redact


async def test_csv_keeps_a_formula_as_text(books, capsys):
    await books.append(priced(2), *machine("m"), *pod("shop/cart", "m", ROOM, team="=1+1\x1b[2J"))
    await books.wait(HOUR)

    say_costs(await cost_report(books.log, "label:team"), Format.CSV)

    assert capsys.readouterr().out.splitlines() == [
        "start,end,label:team,kind,cost,price_is_estimated,estimated_cost,unpriced_hours",
        r"2026-03-01T21:30:00Z,2026-03-01T22:30:00Z,'=1+1\x1b[2J,pods,2.0,0,0.0,0.0",
        "2026-03-01T21:30:00Z,2026-03-01T22:30:00Z,(idle),idle,0.0,0,0.0,0.0",
    ]


@pytest.mark.parametrize(
    ("asked", "fix"),
    [
        (["team"], "label:KEY"),
        (['label:a"b'], "label:KEY"),
        (["label:job-name"], "by owner"),
        (["owner", EVENING + HOUR, EVENING], "Swap"),
        (["owner", None, None, timedelta(seconds=1)], "longer step"),
        (["owner", None, None, timedelta(0)], "longer step"),
    ],
)
async def test_a_bad_question_is_refused_with_its_fix(books, asked, fix):
    await books.wait(timedelta(0))
    await books.wait(DAY)

    with pytest.raises(SetupError, match=fix):
        await cost_report(books.log, *asked)


LONG = "a-deployment-whose-name-is-so-long-that-it-is-cut-short"
MINUTES = int(EVENING.timestamp()) // 60


@pytest.mark.parametrize(
    ("name", "controller", "labels", "owner"),
    [
        ("web-7d9f-x2x4z", "ReplicaSet", {"pod-template-hash": "7d9f"}, "Deployment/ns/web"),
        (f"{LONG}-7dx2x4z", "ReplicaSet", {"pod-template-hash": "7d9f"}, f"Deployment/ns/{LONG}"),
        ("x15", "ReplicaSet", {"pod-template-hash": "x16"}, "Deployment/ns/*"),
        ("web-7d-x2x4z", "ReplicaSet", {"rollouts-pod-template-hash": "7d"}, "Rollout/ns/web"),
        ("plain-x2x4z", "ReplicaSet", {}, "ReplicaSet/ns/plain"),
        ("db-2-11", "StatefulSet", {}, "StatefulSet/ns/db-2"),
        ("any", "Job", {"job-name": f"report-{MINUTES}"}, "CronJob/ns/report"),
        ("any", "Job", {"job-name": "dump-20260301"}, "Job/ns/dump-20260301"),
        ("step-123", "Workflow", {}, "Workflow/ns/*"),
        ("debug", "", {}, "Pod/ns/*"),
    ],
)
def test_an_owner_is_read_from_the_names_that_controllers_give(name, controller, labels, owner):
    shape = Shape("ns", labels, controller=controller)

    assert owner_of(Pod(f"ns/{name}", shape.name, EVENING), *controller_of(shape)) == owner
