import secrets

import pytest

from tests.e2e.deploy import stores
from tests.e2e.deploy.certificates import Authority, write_files
from tests.e2e.deploy.pods import Pod
from tests.e2e.deploy.tools import Namespace, component, of_kind
from tests.e2e.forks import ForkingProcesses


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


@pytest.fixture
async def namespace(kubeconfig):
    namespace = Namespace(kubeconfig, f"chart-{secrets.token_hex(4)}")
    await namespace.create()
    yield namespace
    await namespace.empty()


@pytest.fixture
def start(namespace, tmp_path):
    pods = []

    async def start(objects, name, *more):
        workloads = of_kind(objects, "Deployment", "Job")
        [workload] = [each for each in workloads if component(each) == name]
        pods.append(Pod(workload, objects, tmp_path / f"pod-{len(pods)}"))
        return await pods[-1].start(processes, namespace, *more)

    with ForkingProcesses() as processes:
        yield start
    for pod in pods:
        print(f"--- {pod.name}", *pod.process.output().splitlines()[-30:], sep="\n")
