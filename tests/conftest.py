"""How the suite shares the cores, and real servers that start when a test first asks for one."""

import os

import pytest
import structlog

from tests.fakes import servers

WORKERS = 4
"""End-to-end tests mostly wait. One worker only hands out seeds, which use the idle time."""
THRIFTY_CHILDREN = {"GOMAXPROCS": "1", "GOGC": "300", "OPENBLAS_NUM_THREADS": "1"}
"""The cores are all taken, so a thread that spins in wait for work only takes them from others."""


def pytest_configure():
    for name, value in THRIFTY_CHILDREN.items():
        os.environ.setdefault(name, value)


def pytest_xdist_auto_num_workers(config):
    """Tests that are picked by their path run in this process, where they are easier to debug."""
    return WORKERS if config.args_source is pytest.Config.ArgsSource.TESTPATHS else 0


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.name.endswith("test_seeds.py"))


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


@pytest.fixture(autouse=True)
def fresh_logging():
    """A command that ran in this process has tied the logger to a stream that is now closed."""
    structlog.reset_defaults()
