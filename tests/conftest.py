"""Real servers, started when a test first asks for one."""

import pytest

from services.sandbox import servers


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres() as server:
        yield server


@pytest.fixture
async def postgres_url(postgres_server):
    """A fresh, empty database."""
    return await postgres_server.create_database()


@pytest.fixture(scope="session")
def nats_url():
    with servers.nats() as server:
        yield server.url


@pytest.fixture
def nats_server():
    """A server of the test's own, which it may `stop()` and `start()`."""
    with servers.nats() as server:
        yield server
