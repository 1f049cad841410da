import pytest

from services.providers.aws.provider import LAG_S
from services.providers.contract import PriceContract, ProviderContract
from services.sandbox.aws import ApiFaults
from tests.unit.aws.account import AwsRig

FOUL = ApiFaults(stale_s=LAG_S, always_stale=True, ragged=True)


class TestAws(ProviderContract, PriceContract):
    @pytest.fixture(params=[ApiFaults(), FOUL], ids=["fair", "stale and ragged"])
    def rig(self, account, request):
        account.api_faults = request.param
        return AwsRig(account, settle_s=10)
