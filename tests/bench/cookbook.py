"""Times each query of docs/reference/sql.md on a year of a 1,000-node cluster's history.

One day goes through the real append. SQL then copies that day's history into the 364 before it.
"""

import asyncio
import os
import random
import sys
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from events import intents, reasons, rolls
from events.verdicts import NodesJudged, UnremovableNodes
from store import tables
from store.database import open_database
from store.queries import ask
from tests.bench.figures import Figure, report
from tests.e2e.cookbook import RECIPES
from tests.e2e.story import Scribe, machines, nodes, pods
from tests.fakes import servers
from tests.unit.builders import NOON

GROUPS, GROUP_SIZE = 20, 50
BURSTS_A_DAY, BURST_MACHINES, BURST_PODS = 100, 3, 30
DAYS, DAYS_A_COPY = 365, 28
POSITIONS_A_DAY = 10**6
OF_THE_DAY = {
    tables.history: "position > 0",
    tables.spans: "position > 0",
    tables.waits: "position > 0 AND ended_at IS NOT NULL",
    tables.machine_lives: "position > 0 AND gone_at IS NOT NULL",
}


def figures():
    with TemporaryDirectory() as folder:
        yield from asyncio.run(measure("SQLite", f"sqlite:///{folder}/year.db"))
    with servers.postgres() as server:
        yield from asyncio.run(measure("PostgreSQL", asyncio.run(server.create_database())))


async def measure(name, url):
    print(f"Making a year of history in {name}", file=sys.stderr)
    async with open_database(url, create=True, upgrade=True) as database:
        await live_a_day(Scribe(database))
        await copy_to_a_year(database)
        cpu_s = time.process_time if database.url.is_sqlite else await with_the_server(database)
        return [
            Figure(f"{name}: {question}", await cost(database, query, cpu_s), "CPU s", at_most=1)
            for question, query in RECIPES.items()
        ]


async def live_a_day(scribe):
    groups = [f"MachineDeployment/default/group-{number}" for number in range(GROUPS)]
    standing = [[f"m{group}-{each}" for each in range(GROUP_SIZE)] for group in range(GROUPS)]
    for group, names in zip(groups, standing, strict=True):
        await scribe.found(group, *names, price=0.2)
    for number in range(BURSTS_A_DAY):
        await burst(scribe, groups[number % GROUPS], number)
    start = rolls.RollStarted(groups[0], "roll", rolls.RollCause.AGE, "")
    await scribe.say("roller", start, rolls.RollEnded(groups[0], "roll"))
    await scribe.see(pods(*(f"stuck/pod-{each}" for each in range(20))))
    kept = (
        UnremovableNodes(
            reasons.BudgetBlocks("a/b", f"a/{names[0]}"), tuple(f"node-{each}" for each in names)
        )
        for names in standing
    )
    await scribe.say("decider", NodesJudged(kept=tuple(kept)))


async def burst(scribe, group, number):
    minute, peak = number * 1440 / BURSTS_A_DAY, GROUP_SIZE + BURST_MACHINES
    waiting = [f"team-{number % 30}/app-7d9f8b6c5-{number}-{each}" for each in range(BURST_PODS)]
    bought = [f"machine-{number}-{each}" for each in range(BURST_MACHINES)]
    why = (reasons.PodsPending({"s1": BURST_PODS}),)
    await scribe.at(minute).see(pods(*waiting))
    await scribe.say("decider", intents.FloorRaised(group, GROUP_SIZE, peak, why))
    await scribe.resize(group, GROUP_SIZE, peak)
    await scribe.see(machines(group, *bought))
    scribe.at(minute + random.Random(number).uniform(1, 3))
    await scribe.see(nodes(*bought), pods(*waiting, on=f"node-{bought[0]}"))
    for gone, machine in enumerate(bought):
        await scribe.at(minute + 12).remove(group, machine, peak - gone, reasons.Unneeded(100))
    if number % 4 == 0:
        await scribe.foreign(group, GROUP_SIZE, GROUP_SIZE + 1, "eks")
        await scribe.foreign(group, GROUP_SIZE + 1, GROUP_SIZE, "eks")


async def copy_to_a_year(database):
    is_sqlite = database.url.is_sqlite
    for oldest in range(DAYS - 1, 0, -DAYS_A_COPY):
        days = range(oldest, max(0, oldest - DAYS_A_COPY), -1)
        for table, rows in OF_THE_DAY.items():
            await database.write(lambda sql, t=table, r=rows, d=days: copy(sql, t, r, d, is_sqlite))
    if not is_sqlite:  # As autovacuum would have.
        await database.write(lambda sql: sql.exec_driver_sql("ANALYZE"))


def copy(connection, table, rows, days, is_sqlite):
    def shifted(column):
        if isinstance(column.type, tables.UtcDateTime) and is_sqlite:
            return f"date({column.name}, -n || ' days') || substr({column.name}, 11)"
        if isinstance(column.type, tables.UtcDateTime):
            return f"{column.name} - n * interval '1 day'"
        renamed = {
            "position": f"position - n * {POSITIONS_A_DAY}",
            "machine": "machine || '-' || n",
        }
        return renamed.get(column.name, column.name)

    connection.exec_driver_sql(
        f"WITH days(n) AS (VALUES {', '.join(f'({day})' for day in days)}),"
        f" today AS MATERIALIZED (SELECT * FROM {table.name} WHERE cluster = 'default' AND {rows})"
        f" INSERT INTO {table.name} ({', '.join(table.c.keys())})"
        f" SELECT {', '.join(map(shifted, table.c))} FROM days CROSS JOIN today"
        " ORDER BY n DESC, position"
    )


async def with_the_server(database):
    """A clock that adds the CPU time of PostgreSQL's finished backends and workers to ours."""

    def stat(pid):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()

    def cpu_s():
        time.sleep(0.3)  # For the server to reap them.
        return time.process_time() + sum(map(int, stat(server)[13:15])) / os.sysconf("SC_CLK_TCK")

    server = stat(await database.read(lambda sql: sql.scalar(sa.func.pg_backend_pid())))[1]
    return cpu_s


async def cost(database, query, cpu_s):
    """The better of two runs over the whole year, as `tidemark sql` runs it with no --from."""
    parameters, costs = {"from": NOON - timedelta(days=2 * DAYS)}, []
    for _ in range(2):
        began = cpu_s()
        async for _ in ask(database.url, query, parameters, timedelta(minutes=5)):
            pass
        costs.append(cpu_s() - began)
    return min(costs)


if __name__ == "__main__":
    sys.exit(not report(list(figures())))
