import pytest

from tests.e2e.deploy import stores
from tests.e2e.deploy.certificates import Authority, write_files


@pytest.fixture(scope="session")
def authority():
    return Authority()


@pytest.fixture
def client_files(authority, tmp_path):
    return write_files(tmp_path / "client", authority.issue("tidemark"))


@pytest.fixture(scope="session")
def strict_postgres(authority):
    with stores.strict_postgres(authority) as server:
        yield server


@pytest.fixture
def strict_nats(authority, tmp_path):
    with stores.strict_nats(authority, tmp_path / "nats") as server:
        yield server
