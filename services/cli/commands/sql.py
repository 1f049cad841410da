"""`tidemark sql`."""

import asyncio
import random
import sys
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_DURATION, typed_flag
from services.cli.flags.times import AS_WHEN, When
from services.cli.output.rows import Format, print_answer
from services.cli.output.terminal import say, say_json
from services.common.errors import SetupError

if TYPE_CHECKING:
    from store.database import SqlDatabase

LONGEST_QUERY = 2**20
BEGINNING, END = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)

Query = Annotated[str | None, typer.Argument(help="One SELECT, or - to read it from stdin.")]


def sql(
    query: Query = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    since: Annotated[When | None, typed_flag("from", "The value of :from.", **AS_WHEN)] = None,
    until: Annotated[When | None, typed_flag("to", "The value of :to.", **AS_WHEN)] = None,
    timeout: Annotated[
        timedelta, typed_flag("timeout", "How long the query may run.", **AS_DURATION)
    ] = timedelta(seconds=30),
    form: Annotated[
        Format, typed_flag("format", "How to print.", metavar="table|csv|json")
    ] = Format.TABLE,
    as_json: options.AsJson = False,
) -> None:
    """Run a read-only query. With none, list the views and their columns.

    A query sees every cluster. It may use :cluster, :from and :to, which the flags fill in.
    """
    from services.app.storage import cluster_meant, open_storage
    from store.queries import ask

    form = Format.JSON if as_json else form
    text = _from_stdin() if query == "-" else query

    async def answer() -> None:
        async with open_storage(database) as opened:
            if text is None:
                return _say_views(await _views(opened), form)
            name = await cluster_meant(opened, cluster)
            parameters: dict[str, str | datetime] = {
                "cluster": name,
                "from": await _time_of(opened, name, since) if since else BEGINNING,
                "to": await _time_of(opened, name, until) if until else END,
            }
            async with aclosing(ask(opened.url, text, parameters, timeout)) as pages:
                return await print_answer(pages, form)

    asyncio.run(answer())


def _from_stdin() -> str:
    data = sys.stdin.buffer.read(LONGEST_QUERY + 1)
    if len(data) > LONGEST_QUERY:
        raise SetupError("Standard input holds over 1 MB, which is no query. Check what is piped.")
    is_utf_16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        return data.decode("utf-16" if is_utf_16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError("Standard input is not text. Save it as UTF-8.") from None


async def _time_of(database: "SqlDatabase", cluster: str, when: When) -> datetime:
    from store.log import Log

    if when.at or not when.position:
        return when.at or BEGINNING
    tail = await Log(database, cluster, random.Random()).tail(when.position - 1, most=1)
    if not tail.entries or tail.entries[0].position != when.position:
        raise SetupError(
            f"The log of {cluster!r} does not hold position {when.position}. Give a time instead."
        )
    return tail.entries[0].at


async def _views(database: "SqlDatabase") -> dict[str, list[str]]:
    import sqlalchemy as sa

    def read(connection: sa.Connection) -> dict[str, list[str]]:
        inspector = sa.inspect(connection)
        names = sorted(inspector.get_view_names())
        return {name: [each["name"] for each in inspector.get_columns(name)] for name in names}

    return await database.read(read)


def _say_views(views: dict[str, list[str]], form: Format) -> None:
    if form is Format.JSON:
        return say_json(views)
    for name, columns in views.items():
        say(name)
        say(f"    {', '.join(columns)}")
    return None
