"""`--all-clusters`, on a database that several share."""

import asyncio
import json
import random
import sqlite3
from contextlib import closing

import pytest
from typer.main import get_command

from events.orders import PauseLifted
from services.cli.commands import pause
from services.cli.commands.status import status
from services.cli.main import app
from services.common.errors import SetupError
from store.database import open_database
from store.heads import LogPosition
from store.log import Log, Signature


async def begin_logs(database, *clusters):
    async with open_database(database, create=True) as opened:
        for log in (Log(opened, cluster, random.Random()) for cluster in clusters):
            await log.append(log.draft([PauseLifted("")], Signature("ann"), LogPosition(0, "")))


@pytest.fixture
def database(tmp_path):
    database = f"sqlite:///{tmp_path}/log.db"
    asyncio.run(begin_logs(database, "east", "newer", "west"))
    with closing(sqlite3.connect(tmp_path / "log.db")) as sql, sql:
        sql.execute("UPDATE events SET event = ? WHERE cluster = 'newer'", ['{"kind":"unheard"}'])
    return database


def test_a_cluster_that_cannot_be_read_is_named_and_the_others_are_paused(database, capsys):
    with pytest.raises(SetupError, match=r"did not reach every cluster\. newer:"):
        pause.pause(all_clusters=True, database=database)

    said = capsys.readouterr().out
    assert "Cluster east is paused" in said
    assert "Cluster west is paused" in said


def test_a_cluster_that_cannot_be_read_is_named_and_the_others_are_shown(database, capsys):
    with pytest.raises(SetupError, match=r"could be read\. newer: .* 'unheard'"):
        status(all_clusters=True, database=database, as_json=True)

    assert [each["cluster"] for each in json.loads(capsys.readouterr().out)] == ["east", "west"]


def test_no_variable_widens_or_forces_a_command():
    commands = get_command(app).commands
    flags = [
        each for name in ("pause", "resume", "scale", "claim") for each in commands[name].params
    ]
    flags += [each for each in commands["release"].params if each.name == "force"]

    variables = {each.envvar for each in flags} - {None}

    places = (
        "DATABASE",
        "CLUSTER",
        "NATS",
        "KUBECONFIG",
        "NAMESPACE",
        "LEADER_ELECT_RESOURCE_NAME",
    )
    assert variables == {f"TIDEMARK_{name}" for name in (*places, "JSON")}
