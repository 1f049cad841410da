"""PostgreSQL for a service, which must outlast it: it may itself be waiting for a node."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import sqlalchemy as sa

from store import schema
from store.database import SqlDatabase, T, Work, open_database
from store.errors import DatabaseDown
from store.postgres import STATEMENT_TIMEOUT_S
from store.urls import DatabaseUrl, parse_database_url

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
        assert not isinstance(self._engine, sa.Engine)
        await self._engine.dispose(close=False)


@asynccontextmanager
async def open_for_service(text: str) -> AsyncIterator[SqlDatabase]:
    url = parse_database_url(text)
    if url.is_sqlite:
        async with open_database(text, create=True) as database:
            yield database
        return
    database = ReconnectingDatabase(url)
    try:
        yield database
    finally:
        await database.close()
