"""`tidemark sql`."""

import asyncio
import sys
from contextlib import aclosing
from datetime import timedelta
from typing import Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_DURATION, typed_flag
from services.cli.flags.storage import storage_from
from services.cli.flags.times import AS_WHEN
from services.cli.output.rows import Format, print_answer
from services.cli.output.terminal import say, say_json
from services.common.errors import SetupError
from services.common.times import When

LONGEST_QUERY = 2**20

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
    form: options.FormatFlag = Format.TABLE,
    as_json: options.AsJson = False,
) -> None:
    """Run a read-only query. With none, list the views and their columns.

    A query sees every cluster. It may use :cluster, :from and :to, which the flags fill in.
    """
    from services.app.queries import meter_a_file, query_parameters, views
    from store.queries import ask

    storage = storage_from(database, cluster)
    form = Format.JSON if as_json else form
    text = _from_stdin() if query == "-" else query

    async def answer() -> None:
        async with storage.open() as opened:
            if text is None:
                return _say_views(await opened.read(views), form)
            if "_costs" in text.lower():
                await meter_a_file(opened)
            parameters = await query_parameters(
                opened, await storage.cluster_in(opened), since, until
            )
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


def _say_views(views: dict[str, list[str]], form: Format) -> None:
    if form is Format.JSON:
        return say_json(views)
    for name, columns in views.items():
        say(name)
        say(f"    {', '.join(columns)}")
    return None
