"""One control plane and one real manager serve every test. The sandbox's controllers only watch."""

import asyncio

import pytest

from services.common.tasks import stop
from services.kube.http import connect
from services.kube.objects import BUDGETS, CONFIG_MAPS, NODES, PODS
from services.sandbox.control_plane import control_plane
from tests.e2e.cleanup import WORKLOADS
from tests.e2e.conftest import embedded, launcher  # noqa: F401
from tests.e2e.harness import eventually
from tests.upstream.clusterapi.infrastructure import Infrastructure, set_upgrading
from tests.upstream.clusterapi.manager import real_manager, watching_sandbox


@pytest.fixture(scope="session")
def kubeconfig():
    with control_plane() as path:
        yield path


@pytest.fixture(scope="session")
def manager(programs, kubeconfig):
    with real_manager(programs, kubeconfig) as process:
        yield process


@pytest.fixture
async def kube(kubeconfig, manager):
    async with connect(str(kubeconfig)) as kube:
        yield kube
    errors = [line for line in manager.output().splitlines() if line.startswith("E")]
    print("--- Cluster API's last errors", *errors[-10:], sep="\n")
    assert manager.running, manager.last_words()


@pytest.fixture
async def infrastructure(kube):
    infrastructure = Infrastructure(kube)
    task = asyncio.create_task(infrastructure.run())
    yield infrastructure
    await stop(task)


@pytest.fixture
async def sandbox(kubeconfig, kube, infrastructure):
    async with watching_sandbox(kubeconfig, kube) as sandbox:
        yield sandbox
        await _empty(sandbox)


async def _empty(sandbox):
    """The Cluster stays, and its controllers take each group down."""
    kube, api, caches = sandbox.management, sandbox.api, sandbox.controllers.manager
    await set_upgrading(kube, False)
    for each in (*WORKLOADS, BUDGETS, PODS, api.deployments):
        await kube.delete(each.path("default/"), {"propagationPolicy": "Background"})
    for machine in sandbox.machines():
        # A test that failed may have left Tidemark's.
        kept = [each for each in machine.metadata.finalizers if "tidemark" not in each]
        if len(kept) < len(machine.metadata.finalizers):
            change = {"metadata": {"finalizers": kept}}
            await kube.patch(api.machines.path(machine.metadata.key), change, version=None)
    await eventually(lambda: not (caches.deployments.items or sandbox.machines()))
    for path in (api.templates.path("default/"), NODES.path(), CONFIG_MAPS.path("kube-system/")):
        await kube.delete(path)
