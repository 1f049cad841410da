"""`tidemark cost` over a month of a 1,000-node cluster, and what the meter costs meanwhile.

One day goes through the real append and the real meter. SQL copies its rows into the days before,
with other Jobs for each day, as a cluster whose older events are pruned would have them.
"""

import asyncio
import random
import sqlite3
import sys
import tempfile
import time
import tracemalloc
from contextlib import closing
from datetime import timedelta

import sqlalchemy as sa

from events import observations as seen
from events.cluster import Node, Pod
from events.groups import Machine
from events.shapes import Shape
from events.verdicts import GroupPriced
from services.history.cost.recorder import LONGEST_ROUND_S, record_costs
from services.history.cost.report import cost_report
from store import heads, past, tables
from store.database import open_database
from store.log import Log
from tests.bench import history
from tests.bench.figures import Figure, report
from tests.bench.history import GROUPS, MIDNIGHT, ROOM, SECONDS, command_seconds, write_log

DAYS = 31
JOBS, CRON_JOBS, NEW_MACHINES, PRICE_CHANGES = 5000, 200, 300, 100
"""In a day. Each of the `JOBS` has a name and a label of its own. A CronJob runs each hour."""
JOB_S = 600
ROUND = timedelta(seconds=LONGEST_ROUND_S)


class BusyDay(history.Day):
    """The day of the history benchmark, with Jobs, new machines and changing prices."""

    def events(self):
        rng, plans = random.Random(2), {}

        def plan(second, *events):
            plans.setdefault(min(second, SECONDS), []).extend(events)

        for number in range(JOBS + 24 * CRON_JOBS):
            second = rng.randrange(1, SECONDS)
            minute = int(MIDNIGHT.timestamp() + second) // 60
            name = f"once-{number}" if number < JOBS else f"cron-{number % CRON_JOBS}-{minute}"
            labels = {"job-name": name, "team": f"team-{number % 40}"}
            labels |= {"run": name} if number < JOBS else {}
            shape = Shape(f"team-{number % 40}", labels, {"cpu": 1000}, controller="Job")
            at = MIDNIGHT + timedelta(seconds=second)
            pod = Pod(f"{shape.namespace}/{name}-{number}", shape.name, at, rng.choice(self._nodes))
            named = seen.NamedShape(shape.name, shape)
            plan(second, seen.ShapesChanged((named,)), seen.PodsChanged((pod,)))
            ended = seen.PodsChanged(gone=(pod.name,)), seen.ShapesChanged(gone=(shape.name,))
            plan(second + JOB_S, *ended)
        for number in range(NEW_MACHINES):
            name, second = f"extra-{number}", rng.randrange(1, SECONDS - 7200)
            machine = Machine(name, f"workers-{number % GROUPS}", node=name)
            plan(second, seen.MachinesChanged((machine,)))
            plan(second + 60, seen.NodesChanged((Node(name, MIDNIGHT, allocatable=ROOM),)))
            plan(second + 7200, seen.MachinesChanged(gone=(name,)), seen.NodesChanged(gone=(name,)))
        for number in range(GROUPS + PRICE_CHANGES):
            price = GroupPriced(f"workers-{number % GROUPS}", rng.randrange(50, 90) / 100, False)
            plan(1 if number < GROUPS else rng.randrange(2, SECONDS), price)
        for second, author, event in super().events():
            yield second, author, event
            yield from ((second, "watcher", each) for each in plans.pop(second, ()))


def copy_to_a_month(sql):
    def back(column):
        if sql.dialect.name == "sqlite":
            return f"date({column}, -n || ' days') || substr({column}, 11)"
        return f"{column} - n * interval '1 day'"

    once = "(SELECT account FROM cost_accounts WHERE owner LIKE 'Job/%')"
    account = (
        f"CASE WHEN account IN {once} THEN account / 2 + n * 100000000000000003 ELSE account END"
    )
    copies = {
        tables.cost_hours: ("", {"started_at": back("started_at"), "account": account}),
        tables.cost_days: ("", {"started_at": back("started_at"), "account": account}),
        tables.cost_accounts: (
            f"WHERE account IN {once}",
            {"account": account, "owner": "owner || '-' || n"},
        ),
        tables.cost_totals: ("", {"started_at": back("started_at")}),
        tables.price_changes: ("", {"at": back("at")}),
        tables.machine_lives: (
            "",
            {
                "position": "position - n * 1000000",
                **{name: back(name) for name in ("seen_at", "priced_at")},
                "gone_at": back("coalesce(gone_at, (SELECT at FROM cost_meters))"),
            },
        ),
    }
    days = ", ".join(f"({day})" for day in range(1, DAYS))
    for table, (where, changed) in copies.items():
        columns = table.c.keys()
        sql.execute(
            sa.text(
                f"WITH days(n) AS (VALUES {days}),"
                f" today AS MATERIALIZED (SELECT * FROM {table.name} {where})"
                f" INSERT INTO {table.name} ({', '.join(columns)})"
                f" SELECT {', '.join(changed.get(each, each) for each in columns)}"
                " FROM days CROSS JOIN today WHERE true ON CONFLICT DO NOTHING"
            )
        )


async def make(url):
    """Returns the meter's CPU time for the day, and its time and memory for the last round."""
    async with open_database(url, create=True, upgrade=True) as database:
        await database.write(lambda sql: write_log(sql, BusyDay()))
        log = Log(database, "default", random.Random())

        async def meter_up_to(at):
            last = await past.position_at(log, at)
            [entry] = (await log.tail(last - 1, most=1)).entries
            place = {"position": last, "token": entry.token}
            await database.write(lambda sql: heads.update(sql, "default", **place))
            began = time.process_time()
            await record_costs(log)
            spent = time.process_time() - began
            await database.write(lambda sql: heads.update(sql, "default", **head._asdict()))
            return spent

        head, end = await log.read(heads.read), MIDNIGHT + timedelta(seconds=SECONDS)
        day_s = await meter_up_to(end - 3 * ROUND)
        tracemalloc.start()
        await meter_up_to(end - 2 * ROUND)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        round_s = await meter_up_to(end - ROUND)
        await database.write(copy_to_a_month)
        if not database.url.is_sqlite:  # As autovacuum would have.
            await database.write(lambda sql: sql.exec_driver_sql("ANALYZE"))
        teams, groups = [await cost_report(log, by) for by in ("label:team", "group")]
        assert len(teams.rows) > 40 and abs(teams.cost / groups.cost - 1) < 0.01
        return day_s, round_s, peak / 2**20


def questions(url):
    """The meter is a whole round behind. The last period has a part of an hour at either end."""
    ends = ("--from=2019-12-02T09:40Z", "--to=2020-01-01T21:50Z")
    for flags in (
        ["--by=namespace"],
        ["--by=label:team"],
        ["--by=owner", "--format=csv"],
        ["--by=group"],
        ["--by=label:team", "--step=1d"],
        ["--by=namespace", *ends],
    ):
        seconds = command_seconds("cost", *flags, f"--database={url}")
        yield Figure(f"a month: cost {' '.join(flags)}", seconds, "s", 2)


def megabytes_a_day(path):
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'cost_%' OR name = 'price_changes'"
        return database.execute(query).fetchone()[0] / 1e6 / DAYS


def figures():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/month.db"
        day_s, round_s, peak = asyncio.run(make(path))
        return [
            *questions(path),
            Figure("the meter catches up on a day", day_s, "CPU-s"),
            Figure("the meter's share of a core", 100 * round_s / LONGEST_ROUND_S, "%", 0.1),
            Figure("the meter's memory, during a round", peak, "MiB", 4),
            Figure("the tables of costs grow by", megabytes_a_day(path), "MB a day"),
        ]


if __name__ == "__main__":
    sys.exit(not report(figures()))
