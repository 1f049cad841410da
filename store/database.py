"""Transactions on SQLite or PostgreSQL.

The store's SQL is plain functions of a connection. A `Database` runs them, so that a simulation
can run the same functions with no thread and no socket.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

import sqlalchemy as sa

from store import archive, postgres, schema, sqlite
from store.errors import Damaged, DatabaseDown, Misconfigured
from store.postgres import STATEMENT_TIMEOUT_S
from store.urls import DatabaseUrl, parse_database_url

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

_CLOCK = sa.select(sa.func.clock_timestamp())


class Database(Protocol):
    """Runs SQL functions. `read` and `write` raise `DatabaseDown`, or what the function raises."""

    async def read(self, work: Work[T]) -> T: ...

    async def write(self, work: Work[T]) -> T:
        """Run the work in one transaction."""

    def now(self, connection: sa.Connection) -> datetime:
        """The one clock that all of Tidemark goes by."""


class SqlDatabase:
    """A `Database` on a SQLite file or a PostgreSQL server."""

    def __init__(self, url: DatabaseUrl) -> None:
        self.url = url
        self.is_up = False
        """Whether the last transaction got an answer."""
        self._engine = sqlite.make_engine(url) if url.is_sqlite else postgres.make_engine(url)
        # SQLite makes a second writer sleep and poll. Within a process, a queue is quicker.
        self._turn = asyncio.Lock() if url.is_sqlite else nullcontext()
        self._running: set[asyncio.Future[Any]] = set()

    async def read(self, work: Work[T]) -> T:
        return await self._to_the_end(self._run(work, writing=False))

    async def write(self, work: Work[T]) -> T:
        async with self._turn:
            return await self._to_the_end(self._run(work, writing=True))

    def now(self, connection: sa.Connection) -> datetime:
        if self.url.is_sqlite:
            return datetime.now(UTC)
        now: datetime = connection.execute(_CLOCK).scalar_one()
        return now

    async def close(self) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=postgres.CONNECT_TIMEOUT_S)
        if isinstance(self._engine, sa.Engine):
            self._engine.dispose()
        else:
            await self._engine.dispose()

    async def _to_the_end(self, transaction: Awaitable[T]) -> T:
        """A cancelled caller must not strand a connection in mid-transaction, with its locks."""
        task = asyncio.ensure_future(transaction)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # Or asyncio warns of an unread error if the caller has left.

    async def _run(self, work: Work[T], *, writing: bool) -> T:
        try:
            result = await self._transact(work, writing)
        except Exception as error:
            if not _is_from_the_driver(error):
                raise
            self.is_up = False
            cause = " ".join(str(getattr(error, "orig", error)).split()) or "it did not answer"
            if _is_corruption(getattr(error, "orig", error)):
                raise Damaged(f"{self.url} says: {cause}") from None
            raise DatabaseDown(f"the database {self.url} cannot be used: {cause}") from None
        self.is_up = True
        return result

    async def _transact(self, work: Work[T], writing: bool) -> T:
        if isinstance(self._engine, sa.Engine):
            return await asyncio.to_thread(sqlite.transact, self._engine, work, writing)
        async with self._engine.begin() as connection:
            if writing:
                await connection.execute(postgres.GUARDS)
            return await connection.run_sync(work)


def _is_from_the_driver(error: Exception) -> bool:
    known = (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error, OSError)
    return isinstance(error, known) or type(error).__module__.startswith("asyncpg")


def _is_corruption(error: Exception) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_sqlites = primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_sqlites or getattr(error, "sqlstate", None) in postgres.CORRUPTION


@asynccontextmanager
async def open_database(
    text: str, *, create: bool = False, upgrade: bool = False
) -> AsyncIterator[SqlDatabase]:
    """Open a database and check its schema. SQLite is always upgraded, and is made if `create`."""
    url = parse_database_url(text)
    if url.is_sqlite and not create and not Path(url.target).exists():
        raise Misconfigured(
            f"There is no database at {url}. Name one with --database, or start `tidemark run`."
        )
    if url.is_sqlite and archive.is_archive(Path(url.target)):
        raise Misconfigured(f"{url} is an exported file. Load it with `tidemark import` first.")
    database = SqlDatabase(url)
    try:
        if await database.read(schema.version) < schema.VERSION:
            if not (upgrade or url.is_sqlite):
                raise Misconfigured(
                    f"The database {url} lacks this version's schema. Run `tidemark db upgrade`."
                )
            if not (create or upgrade) and await database.read(schema.is_foreign):
                raise Misconfigured(f"{url} is not a Tidemark database. Check --database.")
            await database.write(schema.upgrade)
        if url.is_sqlite and create:
            sqlite.use_wal(url.target)
        yield database
    finally:
        await database.close()


SILENCE_S = STATEMENT_TIMEOUT_S + 10


class ReconnectingDatabase(SqlDatabase):
    """Connects on first use. It counts as down while it lacks the schema, as when emptied."""

    def __init__(self, url: DatabaseUrl) -> None:
        super().__init__(url)
        self._is_checked = False

    async def read(self, work: Work[T]) -> T:
        return await self._checked(super().read, work)

    async def write(self, work: Work[T]) -> T:
        return await self._checked(super().write, work)

    async def _checked(self, run: Callable[[Work[T]], Awaitable[T]], work: Work[T]) -> T:
        try:
            # The driver's own limit ends in a cancellation, for which it waits with no limit.
            async with asyncio.timeout(SILENCE_S):
                if not self._is_checked:
                    await self._check_schema()
                return await run(work)
        except TimeoutError:
            self.is_up = False
            await self._abandon_connections()
            raise DatabaseDown(f"the database {self.url} did not answer") from None
        except DatabaseDown:
            self._is_checked = False
            raise

    async def _check_schema(self) -> None:
        if await super().read(schema.version) < schema.VERSION:
            self.is_up = False
            raise DatabaseDown(
                f"the database {self.url} lacks this version's schema. Run `tidemark db upgrade`"
            )
        self._is_checked = True

    async def _abandon_connections(self) -> None:
        """Connections to a host that vanished would fill the pool until TCP gives up."""
        if not isinstance(self._engine, sa.Engine):
            await self._engine.dispose(close=False)


@asynccontextmanager
async def open_for_service(text: str) -> AsyncIterator[SqlDatabase]:
    """A service starts even if its database is down or damaged, since it can still grow."""
    url, database = parse_database_url(text), None
    async with AsyncExitStack() as stack:
        if url.is_sqlite:
            with suppress(Damaged):
                database = await stack.enter_async_context(open_database(text, create=True))
        if database is None:
            database = ReconnectingDatabase(url)
            stack.push_async_callback(database.close)
        yield database


def begin_snapshot(connection: sa.Connection) -> None:
    """Call it first, to read the tables at one moment. On SQLite every transaction does."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
