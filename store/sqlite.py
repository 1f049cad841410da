"""Reaching a SQLite file, which other processes may have open too."""

import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from store.urls import DatabaseUrl

T = TypeVar("T")

BUSY_TIMEOUT_S = 20


def transact(engine: sa.Engine, work: Callable[[sa.Connection], T], writing: bool) -> T:
    """Runs a whole transaction in one thread call, where aiosqlite makes several a statement."""
    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
        return work(connection)


def make_engine(url: DatabaseUrl) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=url.target),
        connect_args={"timeout": BUSY_TIMEOUT_S, "isolation_level": None},
    )

    @sa.event.listens_for(engine, "connect")
    def make_durable(connection: Any, _: object) -> None:
        connection.cursor().execute("PRAGMA synchronous = FULL")

    return engine


def use_wal(path: str) -> None:
    """Switch the file to WAL, so that the CLI can read and append beside a running Tidemark."""
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S)
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # If two processes switch at once, SQLite refuses one without waiting. The other succeeds.
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
    finally:
        connection.close()
