import random

import pytest

from events.cluster import SCALE_DOWN_DISABLED
from events.groups import GroupOptions, MachinePhase
from events.intents import Claim, ClaimKind, ClaimTaken, Hold, HoldPlaced
from events.orders import MinimumOrdered
from services.cli.output.savings import say_savings
from services.common.errors import SetupError
from services.history.savings import savings_of
from services.history.why import inquire
from tests.unit.builders import NOON, minutes, shape
from tests.unit.history.logs import Diary


async def report_on(cluster, at=None, **log):
    cluster.settle()
    return savings_of(await inquire(cluster.log(**log), at))


def priced(cluster, name, nodes, price, tags=None, **fields):
    return cluster.group(name, nodes, tags={"price": str(price), **(tags or {})}, **fields)


def half(app, **fields):
    return shape(cpu=2, memory=8, app=app, **fields)


async def test_each_cause_is_named_once_with_its_fix_and_the_dearest_comes_first():
    cluster = Diary()
    priced(cluster, "floored", 2, 10, min_size=2, labels={"only": "mine"})
    for node in priced(cluster, "pets", 2, 9):
        cluster.pods(half("pet", safe_to_evict="false"), on=node)
    cluster.pods(half("db"), on=priced(cluster, "guarded", 1, 16)[0])
    cluster.budget(0, name="default/db", app="db")
    priced(cluster, "timed", 1, 7, {"schedules": "1 from 0 11 * * * for 2h"})
    priced(cluster, "ordered", 1, 6)
    cluster.append(MinimumOrdered("ordered", 1, NOON + minutes(60), who="ann"))
    priced(cluster, "roomy", 1, 5, {"headroom": "1 x cpu=1"})
    [marked] = priced(cluster, "marked", 1, 4)
    cluster.change("nodes", marked, annotations={SCALE_DOWN_DISABLED: "true"})
    priced(cluster, "claimed", 0, 3)
    cluster.append(ClaimTaken("claimed", Claim("c", ClaimKind.TOOL, 1, "ci", "a load test")))
    cluster.resize("claimed")
    cluster.join(cluster.machine("claimed"))
    priced(cluster, "held", 1, 2)
    cluster.append(HoldPlaced("held", Hold("rollout")))
    cluster.node("outsider")

    report = await report_on(cluster)

    assert [(f.reason, f.subject, f.bill.hourly_idle_cost) for f in report.findings] == [
        ("group_minimum", "floored", 20),
        ("not_safe_to_evict", "default/pet", 9),
        ("budget_blocks", "default/db", 8),
        ("scheduled", "timed", 7),
        ("ordered", "ordered", 6),
        ("headroom", "roomy", 5),
        ("annotated", marked, 4),
        ("claimed", "claimed", 3),
        ("held", "held", 2),
        ("unmanaged", "", 0.192),
    ]
    assert all(finding.fix for finding in report.findings)
    assert "ann asked for at least 1" in report.findings[4].why
    assert (report.total.hourly_cost, report.total.hourly_idle_cost) == (81.192, 64.192)
    assert [name for name, bill in report.groups.items() if bill.price_is_estimated] == [""]


@pytest.mark.parametrize("seed", range(6))
async def test_the_parts_add_up_and_no_machine_is_counted_twice(seed):
    rng, cluster = random.Random(seed), Diary()
    for name in "abc":
        for node in priced(cluster, name, 3, rng.random(), min_size=rng.randint(0, 3)):
            pod = shape(rng.choice([0.3, 1, 3]), app=name, controller=rng.choice(["", "Job"]))
            cluster.pods(pod, count=rng.randint(0, 2), on=node)
    cluster.machine("a")
    cluster.machine("b", phase=MachinePhase.FAILED)
    cluster.node("outsider")
    cluster.wait(minutes(rng.choice([0, 11])))

    report = await report_on(cluster)

    names = [name for finding in report.findings for name in finding.nodes]
    assert len(names) == len(set(names)) == report.total.machines == 11
    for bills in ([f.bill for f in report.findings], report.groups.values()):
        assert sum(bill.hourly_cost for bill in bills) == pytest.approx(
            report.total.hourly_cost, abs=1e-9
        )
        assert sum(bill.hourly_idle_cost for bill in bills) == pytest.approx(
            report.total.hourly_idle_cost, abs=1e-9
        )
        assert all(0 <= bill.hourly_idle_cost <= bill.hourly_cost for bill in bills)


@pytest.mark.parametrize(
    ("group", "pod", "freed"),
    [
        ({}, {}, 1),
        ({"min_size": 4}, {}, 0),
        ({"tags": {"consolidate": "true"}}, {}, 0),
        ({}, {"safe_to_evict": "false"}, 0),
        ({}, {"cpu": 1.1}, 0),
    ],
)
async def test_consolidation_is_promised_only_for_nodes_that_could_really_go(group, pod, freed):
    cluster = Diary()
    for node in priced(cluster, "a", 4, 2, **group):
        cluster.pods(shape(**{"cpu": 1, **pod}), count=3, on=node)

    found = (await report_on(cluster)).consolidation

    assert (len(found.nodes), found.hourly_saving) == (freed, 2 * freed)


async def test_an_earlier_moment_has_its_own_bill_while_it_is_kept():
    cluster = Diary()
    priced(cluster, "a", 1, 1, min_size=1)
    cluster.wait(minutes(5))
    priced(cluster, "b", 1, 2, min_size=1)

    assert (await report_on(cluster, NOON + minutes(1))).total.hourly_cost == 1
    assert (await report_on(cluster)).total.hourly_cost == 3
    with pytest.raises(SetupError, match="no longer kept"):
        await report_on(cluster, NOON + minutes(1), pruned_to=cluster.state.position - 1)


async def test_the_words_account_for_what_the_limit_leaves_out(capsys):
    cluster = Diary()
    say_savings(await report_on(cluster), 1)
    assert "has no machines" in capsys.readouterr().out

    for name, price in (("\x1b[2Ja", 3), ("b", 2), ("c", 1)):
        priced(cluster, name, 1, price, min_size=1)
    say_savings(await report_on(cluster), 1)

    said = capsys.readouterr().out
    assert "6.000 an hour (4,380 a month), which is 100%" in said
    assert "And 2 more causes, with 3.000 an hour" in said
    assert "\x1b" not in said


async def test_no_saving_is_claimed_for_what_is_already_paid_for(capsys):
    cluster = Diary()
    for node in priced(cluster, "reserved", 4, 1, {"committed": "3"}):
        cluster.pods(shape(cpu=0.1, memory=0.4), on=node)
        cluster.change("groups", "reserved", options=GroupOptions(0.01))

    report = await report_on(cluster)
    say_savings(report, 9)

    total = report.total
    assert (total.hourly_cost, total.hourly_idle_cost, total.hourly_committed) == (1, 0.975, 3)
    assert (len(report.consolidation.nodes), report.consolidation.hourly_saving) == (1, 1)
    assert (
        "Already paid for, and so left out of every figure here: 3.000" in capsys.readouterr().out
    )


async def test_every_sum_with_an_estimate_in_it_is_marked(capsys):
    cluster = Diary()
    priced(cluster, "known", 1, 2, min_size=1)
    cluster.group("guessed", 1, min_size=1)

    say_savings(await report_on(cluster), 1)

    said = capsys.readouterr().out
    assert "2 machines: 2.192* an hour" in said and "requests it: 2.192* an hour" in said
    assert "1. 2.000 an hour" in said and "with 0.192* an hour" in said
