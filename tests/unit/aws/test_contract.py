import pytest

from services.providers.aws.provider import LAG_S
from services.providers.contract import ProviderContract
from services.sandbox.aws import Weather
from tests.unit.aws.account import AwsRig

FOUL = Weather(stale_s=LAG_S, always_stale=True, ragged=True)


class TestAws(ProviderContract):
    @pytest.fixture(params=[Weather(), FOUL], ids=["fair", "stale and ragged"])
    def rig(self, account, request):
        account.weather = request.param
        return AwsRig(account, settle_s=10)
