"""A person's own SQL, on a connection of its own that cannot write."""

import re
import sqlite3
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from store.errors import DatabaseDown, Misconfigured
from store.postgres import CONNECT_TIMEOUT_S, UNNAMED, Connector
from store.urls import DatabaseUrl

PAGE = 2000
STEPS_BETWEEN_CHECKS = 100_000

Cell = None | bool | int | float | str | datetime
Parameters = Mapping[str, str | datetime]

_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|$)"
# Only comments that both databases end in the same place: PostgreSQL nests them, and ends -- at CR.
_PLAIN_COMMENT = r"--[^\r\n]*(?:\r?\n|$)|/\*(?:(?!/\*).)*?\*/"
_LEAD = re.compile(rf"(?:[\s(]|{_PLAIN_COMMENT})*+(\w*)", re.S)
_PARAMETER = re.compile(rf"""'[^']*'|"[^"]*"|{_COMMENT}|::|:([a-z]+)\b""", re.S)
_READING = ("select", "with", "values", "table", "explain")
_SQLITE_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}", re.A)


class ResultPage(NamedTuple):
    """Some rows of a query's result."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def ask(
    url: DatabaseUrl, query: str, parameters: Parameters, timeout: timedelta
) -> AsyncGenerator[ResultPage, None]:
    """The answer, in one page or more. Cells have the same types on both databases."""
    # A read-only connection would still run ATTACH, VACUUM INTO, COPY TO or SET.
    lead = _LEAD.match(query)
    if not lead or lead[1].lower() not in _READING:
        raise Misconfigured("Only a query can be run here. Begin it with SELECT or WITH.")
    if "\0" in query or not _is_unicode(query):
        raise Misconfigured("The query is not plain text. Save it as UTF-8.")
    return (_ask_sqlite if url.is_sqlite else _ask_postgres)(url, query, parameters, timeout)


async def _ask_sqlite(
    url: DatabaseUrl, query: str, parameters: Parameters, timeout: timedelta
) -> AsyncGenerator[ResultPage, None]:
    import aiosqlite

    values = {name: _as_stored(value) for name, value in parameters.items()}
    deadline = monotonic() + timeout.total_seconds()
    try:
        async with aiosqlite.connect(
            f"{Path(url.target).absolute().as_uri()}?mode=ro", uri=True
        ) as db:
            await db.set_progress_handler(lambda: monotonic() > deadline, STEPS_BETWEEN_CHECKS)
            try:
                cursor = await db.execute(query, values)
                columns = [each[0] for each in cursor.description or ()]
                while True:
                    rows = [[*map(_from_sqlite, row)] for row in await cursor.fetchmany(PAGE)]
                    paused = monotonic()
                    yield ResultPage(columns, rows)
                    deadline += monotonic() - paused  # A slow reader is not a slow query.
                    if len(rows) < PAGE:
                        return
            finally:
                await db.interrupt()  # Or Ctrl-C would wait for the query.
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        slow, writes = code == sqlite3.SQLITE_INTERRUPT, code == sqlite3.SQLITE_READONLY
        raise _refusal(error, timeout, slow=slow, writes=writes) from None


async def _ask_postgres(
    url: DatabaseUrl, query: str, parameters: Parameters, timeout: timedelta
) -> AsyncGenerator[ResultPage, None]:
    import asyncpg

    query, values = _numbered(query, parameters)
    try:
        db = await Connector(url).connect()
    except (OSError, asyncpg.PostgresError, asyncpg.InternalClientError) as error:
        raise DatabaseDown(f"the database {url} cannot be used: {error}") from None
    try:
        # Never committed. A prepared statement is a single one, so it cannot commit either.
        await db.transaction(readonly=True).start()
        limit_ms = min(max(1, timeout // timedelta(milliseconds=1)), 2**31 - 1)
        await db.execute(f"SET LOCAL statement_timeout = {limit_ms}; SET LOCAL timezone = 'UTC'")
        statement = await db.prepare(query, name=UNNAMED)
        columns = [each.name for each in statement.get_attributes()]
        cursor = await statement.cursor(*values)
        while True:
            rows = [[*map(_plain, row)] for row in await cursor.fetch(PAGE)]
            yield ResultPage(columns, rows)
            if len(rows) < PAGE:
                return
    except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError, ValueError) as error:
        slow = isinstance(error, asyncpg.QueryCanceledError)
        writes = isinstance(error, asyncpg.ReadOnlySQLTransactionError)
        raise _refusal(error, timeout, slow=slow, writes=writes) from None
    finally:
        await db.close(timeout=CONNECT_TIMEOUT_S)


def _refusal(error: Exception, timeout: timedelta, *, slow: bool, writes: bool) -> Misconfigured:
    if slow:
        seconds = timeout.total_seconds()
        return Misconfigured(
            f"The query ran for over {seconds:g} s. Narrow it, or raise --timeout."
        )
    if writes:
        return Misconfigured("The query would write, and only reading is allowed here.")
    return Misconfigured(
        f"The query failed: {str(error).rstrip('.')}. "
        "For the views and their columns, run `tidemark sql` with no query."
    )


def _numbered(query: str, parameters: Parameters) -> tuple[str, list[str | datetime]]:
    """PostgreSQL knows parameters only by number."""
    values: list[str | datetime] = []

    def number(found: re.Match[str]) -> str:
        if found[1] not in parameters:
            return found[0]
        values.append(parameters[found[1]])
        return f"${len(values)}::{'timestamptz' if isinstance(values[-1], datetime) else 'text'}"

    return _PARAMETER.sub(number, query), values


def _is_unicode(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)


def _as_stored(value: str | datetime) -> str:
    if isinstance(value, str):
        return value
    return value.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")


def _from_sqlite(value: object) -> Cell:
    """SQLite has no type for times, so they are known by the exact form that they are stored in."""
    if isinstance(value, str) and len(value) == 26 and _SQLITE_TIME.fullmatch(value):
        try:
            return datetime.fromisoformat(value).replace(tzinfo=UTC)
        except ValueError:
            return value
    return _plain(value)


def _plain(value: object) -> Cell:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case datetime():
            return value.replace(tzinfo=value.tzinfo or UTC)
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():
            return value.hex()
    return str(value)
