"""`tidemark db`."""

import asyncio

import typer

from services.cli import options
from services.cli.output import say, say_json

app = typer.Typer(help="Look after the database.", rich_markup_mode=None)


@app.command()
def upgrade(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE, as_json: options.AsJson = False
) -> None:
    """Make the schema, or bring it up to date. Safe to run twice, or several times at once."""
    from store import schema
    from store.database import open_database

    async def migrate() -> tuple[str, int]:
        async with open_database(database, create=True, upgrade=True) as opened:
            return str(opened.url), await opened.read(schema.version)

    url, version = asyncio.run(migrate())
    if as_json:
        say_json({"database": url, "schema": version})
    else:
        say(f"The database {url} has schema {version}.")
