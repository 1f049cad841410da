"""The real Tidemark and the real SDK, with a fake AWS whose instances join a real control plane.

`tests/sim/test_aws_rolls.py` tells these stories for every roller and every crash.
"""

import asyncio
import signal
import subprocess
from dataclasses import replace

import pytest

from services.sandbox.autoscaler import TIDEMARK, clean_environment
from services.sandbox.aws.account import FLAGS, QUICK, open_account
from services.sandbox.aws.model import NO_CAPACITY
from services.sandbox.cluster import POOL_LABEL
from tests.e2e.harness import HASTY, eventually, leftovers
from tests.fakes.rollers import AsgRoller, RollingUpdateHandler
from tests.fakes.rollers.shop import RolledShop
from tests.sim.aws.fights import reversed_twice

ROLL = {"tidemark.dev/roll": "true", "tidemark.dev/canary-time": "0s"}
SHORT_MEMORY = (
    "--foreign-claim-grace=1s",
    "--unremovable-node-recheck-timeout=1s",
    "--scale-down-delay-after-failure=1s",
)


@pytest.fixture
async def account(sandbox, launcher):
    async with open_account(sandbox, replace(QUICK, join_s=0.7)) as account:
        launcher.provider_flags, launcher.environment = FLAGS, account.environment
        yield account


async def open_shop(account, start, pods=6, **options):
    shop = RolledShop(account, pods, **options)
    await shop.open()
    await eventually(lambda: shop.rests_at(pods))
    tidemark = start(*HASTY, *SHORT_MEMORY)
    await eventually(lambda: account.cloud.calls["ec2:DescribeInstanceTypes"])
    await tidemark.logged("group_adopted")
    return shop, tidemark


async def roll_as_demand_rises_and_falls(account, shop):
    account.cloud.release(shop.group)
    await eventually(lambda: shop.outdated < 6)
    await shop.scale(10)
    await eventually(lambda: shop.running == 10)
    await shop.scale(4)
    await eventually(lambda: shop.rests_at(4) and not shop.outdated, 90)
    assert shop.undrained() == []


def test_the_roll_demo_shows_floor_claims_and_size(tmp_path):
    options = {"cwd": tmp_path, "env": clean_environment(), "text": True, "capture_output": True}
    done = subprocess.run([*TIDEMARK, "demo", "roll"], **options)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "floor 6 + claims 1 = 7 machines" in done.stdout
    assert "floor 4 + claims 0 = 4 machines" in done.stdout


async def test_a_roll_outlives_lost_answers_throttling_and_the_death_of_each_service(
    account, sandbox, distributed
):
    shop, tidemark = await open_shop(account, distributed, tags=ROLL)
    account.cloud.api_faults.lost, account.cloud.api_faults.throttled = 0.3, 0.02

    def kill_after_the_second_terminate(_):
        if len(account.cloud.scaling.terminations) == 2:
            tidemark.stop(signal.SIGKILL)
            tidemark.start()

    account.cloud.scaling.on_termination.append(kill_after_the_second_terminate)
    await roll_as_demand_rises_and_falls(account, shop)

    assert shop.gauge.worst_dip == 0
    await eventually(lambda: not leftovers(sandbox))


@pytest.mark.parametrize("model", [AsgRoller, RollingUpdateHandler])
async def test_a_foreign_roller_finishes_without_a_fight(account, sandbox, embedded, model):
    shop, tidemark = await open_shop(account, embedded)
    roller = asyncio.create_task(model(account.cloud, sandbox.workload, shop.group, 0.04).run())

    try:
        await roll_as_demand_rises_and_falls(account, shop)
    finally:
        roller.cancel()

    assert reversed_twice(account.cloud.scaling.writes) == []
    assert model.name in (await tidemark.logged("hold_placed"))["hold"]["detail"]


async def test_demand_leaves_a_group_that_has_no_capacity_within_seconds(account, embedded):
    short = replace(QUICK, launch_error=NO_CAPACITY)
    shop = RolledShop(account, 0, behaviour=short)
    spare = account.cloud.add_group("spare", 0, "m5.2xlarge", labels={POOL_LABEL: "web"})
    await shop.open()
    tidemark = embedded()

    await shop.scale(1)

    await eventually(lambda: (shop.running, shop.group.desired, spare.desired) == (1, 0, 1))
    assert (await tidemark.logged("group_backed_off"))["cause"]["message"] == NO_CAPACITY
