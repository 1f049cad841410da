"""The real Tidemark and the real SDK, buying by the fake's prices on a real control plane."""

import json
from dataclasses import replace

from services.sandbox.aws.account import FLAGS, QUICK, open_account
from services.sandbox.cluster import POOL_LABEL
from tests.e2e.harness import HASTY, eventually, work


async def test_what_is_paid_for_comes_first_and_goes_last_and_spot_keeps_its_share(
    sandbox, launcher, embedded
):
    async with open_account(sandbox, replace(QUICK, join_s=0.7)) as account:
        launcher.provider_flags, launcher.environment = FLAGS, account.environment
        cloud, labels = account.cloud, {POOL_LABEL: "web"}
        cloud.prices.on_demand["m5.xlarge"] = 0.2
        groups = [
            cloud.add_group("on-demand", labels=labels),
            cloud.add_group("reserved", labels=labels, tags={"tidemark.dev/committed": "1"}),
            cloud.add_group("spot", labels=labels, market="spot"),
        ]
        tidemark = embedded(*HASTY, "--min-on-demand-percentage=40")
        spot = await tidemark.logged("group_priced", group="spot")
        assert (spot["price"], spot["is_estimated"]) == (0.06, False)
        await tidemark.logged("group_priced", group="reserved")

        await sandbox.create(app := work("app", 5, "web", cpu="3"))
        await eventually(lambda: len(sandbox.running("app")) == 5)
        on_demand, reserved, spot = (each.desired for each in groups)
        assert (on_demand + reserved, reserved >= 1, spot) == (2, True, 3)
        bill = json.loads(await tidemark.cli("savings", "--json"))["total"]
        assert (bill["hourly_cost"], bill["hourly_committed"]) == (0.38, 0.2)
        assert not bill["price_is_estimated"]

        await sandbox.scale(app, 0)
        await eventually(lambda: not any(each.desired for each in groups))
        assert cloud.scaling.terminations[-1].instance.group.name == "reserved"
