"""A failed launch counts against a group only once AWS has had its chance to try again."""

import asyncio

import pytest

from services.providers.contract import eventually, watching
from services.sandbox.aws import Behaviour
from services.sandbox.aws.model import NO_CAPACITY, THROTTLED_LAUNCH, ZONES


def short_group(account, zones=ZONES, error=NO_CAPACITY, **behaviour):
    failing = Behaviour(launch_error=error, **behaviour)
    return account.add_group("web", desired=0, zones=zones, behaviour=failing)


@pytest.mark.parametrize("failing", [1, 2])
async def test_a_launch_that_aws_makes_up_for_in_another_zone_is_no_failure(account, failing):
    group = short_group(account, failing_zones=ZONES[:failing])
    async with watching(account.provider()) as seen:
        account.scaling.set_count(group, 2, "someone")
        await eventually(lambda: len(seen.machines["web"]) == 2, patience_s=300)

    assert seen.groups["web"].failure is None


@pytest.mark.parametrize(
    ("retry_s", "within_s"), [(5, 30), (3600, 150)], ids=["every zone fails", "no retry comes"]
)
async def test_a_group_of_several_zones_that_delivers_nothing_fails(account, retry_s, within_s):
    group = short_group(account, retry_s=retry_s)
    async with watching(account.provider()) as seen:
        account.scaling.set_count(group, 1, "someone")
        await eventually(lambda: seen.groups["web"].failure, patience_s=within_s)

    assert seen.groups["web"].failure.message == NO_CAPACITY


async def test_a_launch_that_ec2_throttles_is_a_failure_only_if_that_lasts(account):
    group = short_group(account, zones=ZONES[:1], error=THROTTLED_LAUNCH)
    async with watching(account.provider()) as seen:
        account.scaling.set_count(group, 1, "someone")
        await asyncio.sleep(100)
        assert seen.groups["web"].failure is None

        await eventually(lambda: seen.groups["web"].failure, patience_s=60)
