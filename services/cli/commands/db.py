"""`tidemark db`."""

import asyncio
import time
from datetime import timedelta
from typing import Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_DURATION, typed_flag
from services.cli.output.terminal import say, say_json, warn
from store.errors import DatabaseDown

RETRY_S = 1

app = typer.Typer(help="Look after the database.", rich_markup_mode=None)


@app.command()
def upgrade(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    wait: Annotated[
        timedelta,
        typed_flag("wait", "How long to wait for a database that is down.", **AS_DURATION),
    ] = timedelta(0),
    as_json: options.AsJson = False,
) -> None:
    """Make the schema, or bring it up to date. Safe to run twice, or several times at once."""
    url, version = asyncio.run(_upgrade(database, time.monotonic() + wait.total_seconds()))
    if as_json:
        say_json({"database": url, "schema": version})
    else:
        say(f"The database {url} has schema {version}.")


async def _upgrade(database: str, deadline: float) -> tuple[str, int]:
    from store import schema
    from store.database import open_database

    said = ""
    while True:
        try:
            async with open_database(database, create=True, upgrade=True) as opened:
                return str(opened.url), await opened.read(schema.version)
        except DatabaseDown as error:
            if time.monotonic() >= deadline:
                raise
            if said != (said := str(error)):
                warn(f"Waiting, since {said}")
        await asyncio.sleep(RETRY_S)
