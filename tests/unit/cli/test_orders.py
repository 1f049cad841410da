"""`tidemark pause --all-clusters`, on a database that several share."""

import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from events.orders import PauseLifted
from services.cli import orders
from services.errors import SetupError
from store.database import open_database
from store.heads import Mark
from store.log import Log, Signature


async def begin_logs(database, *clusters):
    async with open_database(database, create=True) as opened:
        for log in (Log(opened, cluster, random.Random()) for cluster in clusters):
            await log.append(log.draft([PauseLifted("")], Signature("ann"), Mark(0, "")))


def test_a_cluster_that_cannot_be_read_is_named_and_the_others_are_paused(tmp_path, capsys):
    database = f"sqlite:///{tmp_path}/log.db"
    asyncio.run(begin_logs(database, "east", "newer", "west"))
    with closing(sqlite3.connect(tmp_path / "log.db")) as sql, sql:
        sql.execute("UPDATE events SET event = ? WHERE cluster = 'newer'", ['{"kind":"unheard"}'])

    with pytest.raises(SetupError, match=r"did not reach every cluster\. newer:"):
        orders.pause(all_clusters=True, database=database)

    said = capsys.readouterr().out
    assert "Cluster east is paused" in said
    assert "Cluster west is paused" in said
