"""`tidemark release` on a group whose busy instances Tidemark has protected."""

from unittest.mock import AsyncMock

from services.actuator.release import Release
from services.common.errors import Unavailable
from services.providers.aws.protection import MARK
from tests.unit.aws.test_steering import kept, protected, steer


async def release(account):
    outcome = Release(AsyncMock(**{"list.return_value": []}), account.provider())
    await outcome.run()
    return outcome


async def test_protection_is_lifted_even_in_the_middle_of_a_roll(account):
    group = kept(account, 3, 2, rolling=True)
    await steer(account, 3, busy=group.counted)
    assert protected(group)

    assert (await release(account)).failed == []
    assert (protected(group), MARK in group.tags) == ([], False)


async def test_protection_that_holds_off_a_cut_stays_and_is_named(account):
    group = kept(account, 3, 2, rolling=True)
    await steer(account, 3, busy=group.counted)
    account.change(group, version="1", desired=2)

    [failure] = (await release(account)).failed
    assert "Raise the count" in failure
    assert len(protected(group)) == 3


async def test_a_provider_that_is_down_is_named_so_that_workloads_can_still_be_woken():
    outcome = Release(AsyncMock(), AsyncMock(**{"watch.side_effect": Unavailable("AWS is down")}))
    await outcome.run()

    assert outcome.failed == ["Nodes and groups: not released, as AWS is down."]
