"""One control plane serves every test, and is emptied after each."""

import os
from pathlib import Path

import pytest
import yaml

from services.sandbox.cluster import open_sandbox
from services.sandbox.clusterapi import Behaviour
from services.sandbox.control_plane import control_plane
from tests.e2e.cleanup import empty
from tests.e2e.forks import ForkingProcesses
from tests.e2e.launcher import Launcher
from tests.fakes.clusterapi import ClusterApiWithVariants

REAL_CRDS = {"v1beta1": "v1.10", "v1beta2": "v1.14"}
QUICK = Behaviour(boot_s=0.3, reconcile_lag_s=0.02, terminate_s=0.05, drain_retry_s=0.5)


@pytest.fixture(scope="session")
def kubeconfig():
    with control_plane() as path:
        yield path


@pytest.fixture(scope="session")
def management_kubeconfig():
    with control_plane(schedules=False) as path:
        yield path


@pytest.fixture(scope="session")
def real_crds():
    """Cluster API's own definitions by API version, if TIDEMARK_TEST_CRDS names their folder."""
    if not (root := os.environ.get("TIDEMARK_TEST_CRDS")):
        return {}
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    found = {
        version: [yaml.load(path.read_text(), loader) for path in Path(root, name).glob("*.yaml")]
        for version, name in REAL_CRDS.items()
    }
    assert all(found.values()), f"TIDEMARK_TEST_CRDS must hold {list(REAL_CRDS.values())}"
    return found


@pytest.fixture
def layout():
    """v1beta2 manages its own cluster; v1beta1 is served by a separate management cluster."""
    return "v1beta2"


@pytest.fixture
def management(layout, request):
    return request.getfixturevalue("management_kubeconfig") if layout == "v1beta1" else None


@pytest.fixture
async def sandbox(kubeconfig, management, layout, real_crds):
    crds = real_crds.get(layout)
    async with open_sandbox(
        kubeconfig,
        management,
        version=layout,
        crds=crds,
        behaviour=QUICK,
        cluster_api=ClusterApiWithVariants,
    ) as up:
        yield up
    await empty(up)


@pytest.fixture
def launcher(sandbox, tmp_path):
    with ForkingProcesses() as processes:
        launcher = Launcher(sandbox, processes, tmp_path)
        yield launcher
        launcher.close()


@pytest.fixture
def embedded(launcher):
    """Starts Tidemark as one process on SQLite."""
    return launcher.embedded


@pytest.fixture
def distributed(launcher, postgres_url, nats_server):
    """Starts Tidemark as four processes on PostgreSQL and NATS."""
    return lambda *flags: launcher.distributed(postgres_url, nats_server.url, *flags)
