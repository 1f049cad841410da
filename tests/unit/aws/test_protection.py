"""Telling an operator's scale-in protection from Tidemark's own."""

import asyncio

import pytest

from events.groups import VetoKind
from services.providers.aws.provider import LAG_S
from services.providers.contract import write
from services.providers.protocol import Aim, Deletion
from services.sandbox.aws import ApiFaults
from tests.fakes.rollers.asg_roller import TAG

MARK = "tidemark.dev/protecting"
IGNORE = "tidemark.dev/ignore-scale-in-protection"


def protect(account, instance):
    instance.protected = True
    account.change(instance.group)


async def kept(account):
    reading = await account.provider().read("web")
    return [machine.name for machine in reading.machines if machine.protection]


async def steer(provider, group, busy):
    aim = Aim(group.desired, frozenset(each.id for each in busy))
    await provider.steer((await provider.read("web")).group, aim)


def rolled_group(account, count, **options):
    group = account.add_group("web", count, tags={TAG: str(count)}, max_size=100, **options)
    account.release(group)
    return group


async def end_roll(account, group):
    account.change(group, version="1")
    await steer(account.provider(), group, [])


async def test_an_instance_that_is_protected_after_the_drain_is_vetoed_and_spared(account):
    group, provider = account.add_group("web", 2), account.provider()
    reading = await provider.read("web")
    first, second = reading.machines
    protect(account, group.instances[first.name])
    await asyncio.sleep(1)

    assert (await provider.veto(reading, first)).kind is VetoKind.PROTECTED
    assert await provider.veto(reading, second) is None
    assert await provider.delete(reading, first, write(2, 1)) is Deletion.SPARED
    assert (account.sent, await kept(account)) == ([], [first.name])


async def test_instances_that_are_born_protected_are_kept_and_the_way_out_is_named(account):
    group, provider = account.add_group("web", 1, born_protected=True), account.provider()
    [machine] = (await provider.read("web")).machines
    assert f"{IGNORE}=true" in machine.protection

    account.change(group, tags=group.tags | {IGNORE: "true"})
    reading = await provider.read("web")
    assert await provider.delete(reading, reading.machines[0], write(1, 0)) is Deletion.LOWERED


async def test_protection_that_an_operator_adds_beside_tidemarks_is_kept_and_never_lifted(account):
    group = rolled_group(account, 4)
    before, freed, idle, busy = group.counted
    protect(account, before)
    await steer(account.provider(), group, [before, freed, busy])
    await steer(account.provider(), group, [busy])
    protect(account, freed)
    protect(account, idle)
    await steer(account.provider(), group, [idle, busy])
    assert await kept(account) == [before.id, freed.id, idle.id]

    await end_roll(account, group)
    assert [each for each in group.counted if each.protected] == [before, freed, idle]
    assert MARK not in group.tags


async def test_a_group_too_large_to_list_in_a_tag_is_protected_and_freed_all_the_same(account):
    group = rolled_group(account, 60)
    theirs = group.counted[0]
    protect(account, theirs)

    await steer(account.provider(), group, group.counted[1:])
    assert all(each.protected for each in group.counted)
    assert await kept(account) == [theirs.id]

    await end_roll(account, group)
    assert [each for each in group.counted if each.protected] == [theirs]


async def test_a_stale_reading_never_turns_tidemarks_protection_into_an_operators(account):
    group, provider = rolled_group(account, 2), account.provider()
    first, second = group.counted
    await asyncio.sleep(60)
    account.api_faults = ApiFaults(stale_s=LAG_S, always_stale=True)

    await steer(provider, group, [first])
    await steer(provider, group, [second])
    await asyncio.sleep(LAG_S)
    await steer(provider, group, [second])

    assert (first.protected, second.protected) == (False, True)


@pytest.mark.parametrize(("mark", "is_operators"), [("all", False), ("", True), ("x y", True)])
async def test_a_tag_that_cannot_be_read_claims_no_instance(account, mark, is_operators):
    protect(account, account.add_group("web", 1, tags={MARK: mark}).counted[0])

    assert bool(await kept(account)) is is_operators
