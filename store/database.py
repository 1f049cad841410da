"""Transactions on SQLite or PostgreSQL.

The store's SQL is plain functions of a connection. A `Database` runs them, so that a simulation
can run the same functions with no thread and no socket.
"""

import asyncio
import sqlite3
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from store import archive, schema
from store.errors import DatabaseDown, Misconfigured
from store.urls import DatabaseUrl, parse_database_url

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

CONNECT_TIMEOUT_S = 5
STATEMENT_TIMEOUT_S = 30
BUSY_TIMEOUT_S = 20

# LOCAL, so that they survive a pooler. The first ends the transaction of a frozen process,
# which would otherwise keep the head row locked.
_GUARDS = sa.text(
    "SELECT set_config('idle_in_transaction_session_timeout', '3s', true),"
    " set_config('lock_timeout', '6s', true)"
)
_CLOCK = sa.select(sa.func.clock_timestamp())


class Database(Protocol):
    """`read` and `write` raise `DatabaseDown`, or whatever the work raises."""

    async def read(self, work: Work[T]) -> T: ...

    async def write(self, work: Work[T]) -> T:
        """Run the work in one transaction."""

    def now(self, connection: sa.Connection) -> datetime:
        """The one clock that all of Tidemark goes by."""


class SqlDatabase:
    def __init__(self, url: DatabaseUrl) -> None:
        self.url = url
        self.is_up = False
        """Whether the last transaction got an answer."""
        self._engine = _sqlite_engine(url) if url.is_sqlite else _postgres_engine(url)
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
            await asyncio.wait(self._running, timeout=CONNECT_TIMEOUT_S)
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
            task.exception()  # Its caller may have left, and asyncio would complain.

    async def _run(self, work: Work[T], *, writing: bool) -> T:
        try:
            result = await self._transact(work, writing)
        except Exception as error:
            if not _is_from_the_driver(error):
                raise
            self.is_up = False
            cause = " ".join(str(getattr(error, "orig", error)).split()) or "it did not answer"
            raise DatabaseDown(f"the database {self.url} cannot be used: {cause}") from None
        self.is_up = True
        return result

    async def _transact(self, work: Work[T], writing: bool) -> T:
        if isinstance(self._engine, sa.Engine):
            return await asyncio.to_thread(_on_sqlite, self._engine, work, writing)
        async with self._engine.begin() as connection:
            if writing:
                await connection.execute(_GUARDS)
            return await connection.run_sync(work)


def _is_from_the_driver(error: Exception) -> bool:
    known = (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error, OSError)
    return isinstance(error, known) or type(error).__module__.startswith("asyncpg")


def _on_sqlite(engine: sa.Engine, work: Work[T], writing: bool) -> T:
    """One trip to a thread, where aiosqlite makes several for each statement."""
    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
        return work(connection)


def _sqlite_engine(url: DatabaseUrl) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=url.target),
        connect_args={"timeout": BUSY_TIMEOUT_S, "isolation_level": None},
    )

    @sa.event.listens_for(engine, "connect")
    def make_durable(connection: Any, _: object) -> None:
        connection.cursor().execute("PRAGMA synchronous = FULL")

    return engine


def _postgres_engine(url: DatabaseUrl) -> AsyncEngine:
    import asyncpg

    async def connect() -> Any:
        # asyncpg reads libpq's URLs itself, sslmode included; SQLAlchemy's dialect does not.
        try:
            return await asyncpg.connect(
                url.target, timeout=CONNECT_TIMEOUT_S, command_timeout=STATEMENT_TIMEOUT_S
            )
        except ssl.SSLCertVerificationError:
            raise  # It is a ValueError too, but the fault may be the server's, and may pass.
        except (FileNotFoundError, PermissionError) as error:
            hint = "Check the files that sslrootcert, sslcert and sslkey name, and the host"
            raise OSError(f"{error.strerror}. {hint}") from None
        except ValueError as error:
            if "root certificate" in str(error):
                raise Misconfigured(
                    f"The certificate of the database {url} cannot be verified without its "
                    "authority's. Name that file with sslrootcert in the URL, or PGSSLROOTCERT."
                ) from None
            raise Misconfigured(
                f"The database URL {url} has a bad host, port or parameter. "
                "Write it as postgresql://user:password@host:5432/name, percent-encoded."
            ) from None

    return create_async_engine(
        "postgresql+asyncpg://",
        async_creator=connect,
        pool_size=2,
        max_overflow=4,
        json_serializer=str,
        json_deserializer=str,
    )


def _use_wal(path: str) -> None:
    """So that the CLI can read and append beside a running Tidemark. The file remembers it."""
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S)
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # Of two that switch at once, SQLite refuses one without waiting. The other switches.
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
    finally:
        connection.close()


@asynccontextmanager
async def open_database(
    text: str, *, create: bool = False, upgrade: bool = False
) -> AsyncIterator[SqlDatabase]:
    """Open a database that is fit to use. SQLite is upgraded unasked, and made if `create`."""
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
            _use_wal(url.target)
        yield database
    finally:
        await database.close()
