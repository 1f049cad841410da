"""The provider contract, on the real controllers."""

import pytest

from services.providers.contract import BatchContract, ProviderContract
from services.providers.provisioning_contract import ProvisioningContract
from tests.e2e.test_contract import ClusterApiRig
from tests.upstream.clusterapi.infrastructure import set_upgrading


class RealRig(ClusterApiRig):
    settle_s = 3
    """A count passes through two controllers, and each looks at an object once a second."""

    def __init__(self, sandbox, infrastructure):
        super().__init__(sandbox)
        self._infrastructure = infrastructure

    async def stop_launches(self, _group):
        await set_upgrading(self._sandbox.management, True)

    async def start_rollout(self, group):
        self._infrastructure.boots = False
        await self._sandbox.roll_out(self._manifests[group])


class TestRealControllers(ProviderContract, BatchContract, ProvisioningContract):
    @pytest.fixture
    def rig(self, sandbox, infrastructure):
        return RealRig(sandbox, infrastructure)
