"""A database in memory, for a log that will be thrown away. It needs no disk and no thread."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache

import sqlalchemy as sa

from store import schema
from store.database import T, Work


class ScratchDatabase:
    """A `Database` on one in-memory SQLite connection, with a clock that is passed in."""

    def __init__(self, connection: sa.Connection, now: Callable[[], datetime]) -> None:
        self._connection = connection
        self._now = now

    async def read(self, work: Work[T]) -> T:
        await asyncio.sleep(0)  # Or a busy writer would keep the leases from being renewed.
        with self._connection.begin():
            return work(self._connection)

    write = read

    def now(self, connection: sa.Connection) -> datetime:
        return self._now()


@contextmanager
def scratch_database(now: Callable[[], datetime]) -> Iterator[ScratchDatabase]:
    with _engine().connect() as connection:
        _migrated().backup(_driver(connection))
        yield ScratchDatabase(connection, now)


@cache
def _engine() -> sa.Engine:
    """Each connection of this engine is a separate database."""
    return sa.create_engine("sqlite://", poolclass=sa.NullPool)


@cache
def _migrated() -> sqlite3.Connection:
    """An empty database, to be copied by `backup`: SQLite before 3.36 may lack `serialize`."""
    copy = sqlite3.connect(":memory:", check_same_thread=False)
    with _engine().connect() as connection:
        schema.upgrade(connection)
        connection.commit()
        _driver(connection).backup(copy)
    return copy


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver
