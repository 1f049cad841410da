"""Writes, and the races that could cost a machine."""

import asyncio

import pytest

from services.common.errors import Unavailable
from services.providers.aws.protection import MARK
from services.providers.aws.provider import LAG_S
from services.providers.contract import read, write
from services.providers.protocol import Aim, Deletion, Refused
from services.sandbox.aws import ApiFaults, Behaviour, Cause
from services.sandbox.aws.model import ZONES

TERMINATE = "TerminateInstanceInAutoScalingGroup"
STALE = {"stale_s": LAG_S, "always_stale": True}


async def test_a_terminate_whose_answer_is_lost_is_settled_without_sending_another(account):
    group, provider = account.add_group("web", 3), account.provider()
    reading = await read(provider, "web")
    account.api_faults = ApiFaults(lost=1, **STALE)

    with pytest.raises(Unavailable):
        await provider.delete(reading, reading.machines[0], write(3, 2))
    outcome = await provider.deleted("web", reading.machines[0].name, "", write(3, 2))

    assert (outcome, account.sent, group.desired) == (Deletion.LOWERED, [TERMINATE], 2)


async def test_a_machine_that_died_in_place_of_our_terminate_lowered_nothing(account):
    group = account.add_group("web", 2)
    lost = group.counted[0]
    account.scaling.terminate(lost, Cause.LOST)

    assert await account.provider().deleted("web", lost.id, "", write(2, 1)) is Deletion.REPLACED


async def test_an_instance_that_is_terminating_already_is_not_paid_for_again(account):
    group, provider = account.add_group("web", 2), account.provider()
    reading = await provider.read("web")
    account.scaling.terminate(group.instances[reading.machines[0].name], Cause.LOST)
    await asyncio.sleep(1)

    assert await provider.delete(reading, reading.machines[0], write(2, 1)) is Deletion.SPARED
    assert account.sent == []


async def test_a_process_that_was_frozen_since_its_reading_terminates_nothing(account):
    account.add_group("web", 2)
    provider = account.provider()
    reading = await provider.read("web")
    await asyncio.sleep(60)

    assert await provider.delete(reading, reading.machines[0], write(2, 1)) is Deletion.SPARED
    assert account.sent == []


async def test_a_throttled_terminate_is_sent_again_only_after_another_look(account):
    group, provider = account.add_group("web", 2), account.provider()
    reading = await provider.read("web")

    def throttle_once():
        account.api_faults.throttled = 1
        account.before["DescribeAutoScalingGroups"] = relent

    def relent():
        account.api_faults.throttled = 0
        account.change(group, suspended=["Terminate"])

    account.before[TERMINATE] = throttle_once

    assert await provider.delete(reading, reading.machines[0], write(2, 1)) is Deletion.SPARED
    assert (account.sent, group.desired) == ([TERMINATE], 2)


async def test_a_write_that_aws_would_always_refuse_is_refused(account):
    account.add_group("web", 2, min_size=2, max_size=3)
    provider = account.provider()
    reading = await provider.read("web")

    with pytest.raises(Refused, match="desiredSize equals minSize"):
        await provider.delete(reading, reading.machines[0], write(2, 1))
    with pytest.raises(Refused, match="above its maximum"):
        await provider.resize(reading, write(2, 4))
    account.api_faults.denied = {"SetDesiredCapacity"}
    with pytest.raises(Refused, match="AccessDenied"):
        await provider.resize(reading, write(2, 3))


async def test_growth_does_not_wait_for_a_cooldown(account):
    group, provider = account.add_group("web", cooldown_s=300), account.provider()
    for count in (1, 2):
        assert await provider.resize(await provider.read("web"), write(count - 1, count))
    assert group.desired == 2


async def test_a_decrement_that_would_set_off_a_rebalance_becomes_a_replacement(account):
    group, provider = account.add_group("web", 4, zones=ZONES), account.provider()

    async def remove_from(zone):
        reading = await provider.read("web")
        machine = next(each for each in reading.machines if each.zone == zone)
        outcome = await provider.delete(reading, machine, write(4, 3))
        await asyncio.sleep(600)
        return outcome

    assert await remove_from(ZONES[1]) is Deletion.REPLACED
    assert await remove_from(ZONES[0]) is Deletion.LOWERED
    assert (group.desired, account.chosen_by_aws()) == (3, [])


async def test_a_launch_that_does_not_show_yet_counts_toward_the_zones_balance(account):
    group, provider = account.add_group("web", 4, zones=ZONES[:2]), account.provider()
    account.scaling.set_count(group, 5, "someone")
    reading = await provider.read("web")
    account.scaling.launch(group)
    machine = next(each for each in reading.machines if each.zone == ZONES[1])

    await provider.delete(reading, machine, write(5, 4))
    await asyncio.sleep(600)

    assert account.chosen_by_aws() == []


async def test_the_launch_that_would_refill_an_emptied_zone_is_not_withdrawn(account):
    group, provider = account.add_group("web", 3, zones=ZONES[:2]), account.provider()
    account.run_out(group)
    account.scaling.terminate(next(i for i in group.counted if i.zone == ZONES[1]), Cause.NAMED)

    assert not await provider.resize(await provider.read("web"), write(3, 2))
    assert group.desired == 3


async def short_group(account, **options):
    group = account.add_group("web", 2, policy="OldestInstance", **options)
    account.run_out(group)
    account.scaling.set_count(group, 4, "someone")
    await asyncio.sleep(10)
    return group


async def test_a_launch_that_races_a_withdrawal_costs_only_the_new_instance(account):
    group, provider = await short_group(account), account.provider()
    working = group.counted

    def launch_after_all():
        account.change(group, behaviour=Behaviour())
        account.scaling.launch(group)

    account.before["SetDesiredCapacity"] = launch_after_all
    assert await provider.resize(await provider.read("web"), write(4, 2))
    await provider.steer((await provider.read("web")).group, Aim(2, frozenset()))
    await asyncio.sleep(60)

    assert group.counted == working
    assert len(account.chosen_by_aws()) == 1


async def test_a_successor_lifts_a_withdrawals_protection_and_nobody_elses(account):
    group = await short_group(account)
    theirs, ours = group.counted
    theirs.protected = True
    account.change(group)
    provider = account.provider()
    assert await provider.resize(await provider.read("web"), write(4, 2))

    watched = (await provider.read("web")).group
    assert (watched.protected, watched.tags) == ((ours.id,), {})
    await account.provider().steer(watched, Aim(2, frozenset()))

    assert (theirs.protected, ours.protected, MARK in group.tags) == (True, False, False)


async def test_instances_that_are_born_protected_are_left_so(account):
    group, provider = await short_group(account, born_protected=True), account.provider()

    assert await provider.resize(await provider.read("web"), write(4, 2))

    assert (account.sent, group.desired) == (["SetDesiredCapacity"], 2)


async def test_nothing_is_withdrawn_while_a_working_instance_cannot_be_protected(account):
    group = await short_group(account)
    group.counted[0].state = "Pending:Wait"
    account.change(group)
    provider = account.provider()

    assert not await provider.resize(await provider.read("web"), write(4, 2))
    assert (account.sent, group.desired) == ([], 4)


async def test_an_instance_that_returns_to_a_warm_pool_counts_as_deleted(account):
    group, provider = account.add_group("web", 2, warm_size=1, reuses=True), account.provider()
    reading = await provider.read("web")
    named = reading.machines[0]
    await provider.delete(reading, named, write(2, 1))
    await asyncio.sleep(100)

    assert group.warm[0].id == named.name
    assert await provider.deleted("web", named.name, "", write(2, 1)) is Deletion.LOWERED
