"""Growth, withdrawal and deletion, when Azure is slow, refuses, or is written by others too."""

import asyncio

import pytest
from msgspec.structs import replace

from events.groups import VetoKind
from services.providers.azure.lookups import READ_AUTOSCALE, READ_UPGRADES
from services.providers.protocol import Deletion, Queued, Refused, Unavailable
from tests.fakes.azure import Shortage
from tests.fakes.cloud import Cause, Launches, Pace
from tests.unit.azure.helpers import connect, write


async def delete_first(provider, before):
    reading = await provider.read("web")
    return await provider.delete(reading, reading.machines[0], write(before, before - 1))


async def settle(provider, vm, change):
    """As the actuator does, it asks until it gets an answer."""
    while True:
        try:
            return await provider.deleted("web", vm.name, vm.uid, change)
        except Unavailable:
            await asyncio.sleep(1)


async def test_the_etag_stops_a_capacity_that_no_read_could_have_stopped(cloud):
    group, provider = cloud.add_group("web", 1), connect(cloud)
    reading = await provider.read("web")
    cloud.set_count(group, 5)

    assert not await provider.resize(reading, write(1, 2))
    assert (cloud.sent, group.desired) == (["update"], 5)


async def test_a_stale_etag_does_not_use_up_a_scale_sets_updates(cloud):
    group, provider = cloud.add_group("web", 1), connect(cloud)
    cloud.api_faults.stale_s, cloud.api_faults.always_stale = provider.lag_s, True
    cloud.release(group)

    while not await provider.resize(await provider.read("web"), write(1, 2)):
        await asyncio.sleep(0.01)

    assert len(cloud.sent) <= 3


@pytest.mark.parametrize("lowers_late", [False, True])
async def test_growth_beside_a_deletion_adds_what_was_asked_whenever_the_capacity_falls(
    cloud, lowers_late
):
    group, provider = cloud.add_group("web", 3, lowers_late=lowers_late), connect(cloud)
    assert await delete_first(provider, 3) is Deletion.LOWERED
    reading = await provider.read("web")
    assert reading.group.count == 2

    assert await provider.resize(reading, write(2, 4))
    assert (await provider.read("web")).group.count == 4, "though no new machine is listed yet"

    await asyncio.sleep(100)
    assert (group.capacity, len(group.machines), len(cloud.endings)) == (4, 4, 1)


async def test_a_machine_that_azure_replaces_is_not_replaced_twice(cloud):
    group, provider = cloud.add_group("web", 2), connect(cloud)
    cloud.end(group.counted[0], Cause.LOST)

    assert not await provider.resize(await provider.read("web"), write(1, 2))
    assert (cloud.sent, (await provider.read("web")).group.count) == ([], 2)


async def test_nor_if_reads_are_as_stale_as_they_get(cloud):
    cloud.pace = Pace()
    group, provider = cloud.add_group("web", 2), connect(cloud)
    cloud.api_faults.stale_s, cloud.api_faults.always_stale = provider.lag_s / 2, True
    cloud.end(group.counted[0], Cause.LOST)
    while (reading := await provider.read("web")).group.count == 2:
        await asyncio.sleep(provider.lag_s / 20)
    cloud.api_faults.stale_s = provider.lag_s

    assert (await provider.resize(reading, write(1, 2)), cloud.sent) == (False, [])


async def test_nor_if_another_goes_while_the_first_is_awaited(cloud):
    cloud.pace = Pace()
    group, provider = cloud.add_group("web", 2), connect(cloud)
    cloud.end(group.counted[0], Cause.LOST)
    just_before_the_look_s = 2 * provider.lag_s - cloud.pace.react_s / 2
    cloud.later(just_before_the_look_s, cloud.end, group.counted[0], Cause.LOST)

    assert not await provider.resize(await provider.read("web"), write(1, 2))
    assert cloud.sent == []


async def test_a_deletion_that_ends_between_two_calls_is_no_capacity_to_come(cloud, monkeypatch):
    group = cloud.add_group("web", 2, lowers_late=True)
    cloud.remove(group, group.counted[:1], Cause.NAMED)

    async def slowly(request):
        await asyncio.sleep(19 if request.url.endswith("/virtualMachines") else 0)
        return cloud.serve(request)

    monkeypatch.setattr(cloud, "send", slowly)
    await asyncio.sleep(cloud.pace.unlist_s - 10)

    assert (await connect(cloud).read("web")).group.count == 1


async def test_capacity_is_not_withdrawn_while_azure_may_still_make_its_machines(cloud):
    group, provider = cloud.add_group("web", 1), connect(cloud)
    cloud.set_count(group, 3)

    assert not await provider.resize(await provider.read("web"), write(3, 1))
    assert cloud.sent == []


@pytest.mark.parametrize("flexible", [False, True])
async def test_machines_that_a_list_leaves_out_are_not_withdrawn_as_capacity(cloud, flexible):
    cloud.add_group("web", 3, flexible=flexible, hides_machines=True)
    provider = connect(cloud)

    assert not await provider.resize(await provider.read("web"), write(3, 0))
    assert cloud.sent == []


@pytest.mark.parametrize("shown", [0, 2, None])
@pytest.mark.parametrize("lowers_late", [False, True])
async def test_growth_never_builds_on_a_capacity_below_the_machines(cloud, shown, lowers_late):
    group = cloud.add_group("web", 6, lowers_late=lowers_late)
    cloud.remove(group, group.counted[:2], Cause.LOST)
    cloud.change(group, overrides={"sku": {"capacity": shown}})
    provider = connect(cloud)
    assert not await provider.resize(await provider.read("web"), write(4, 5)), "two are going"
    await asyncio.sleep(cloud.pace.unlist_s)

    assert await provider.resize(await provider.read("web"), write(4, 5))
    assert group.desired == 5


async def test_nothing_is_written_over_a_lower_capacity_that_azure_has_yet_to_act_on(cloud):
    group, provider = cloud.add_group("web", 3), connect(cloud)
    cloud.set_count(group, 2)

    assert await delete_first(provider, 3) is Deletion.SPARED
    assert not await provider.resize(await provider.read("web"), write(3, 4))
    assert cloud.sent == []


async def test_an_overprovisioned_spare_is_not_counted(cloud):
    spared = {"sku": {"capacity": 2}, "properties": {"overprovision": True}}
    cloud.add_group("web", 3, overrides=spared).counted[-1].running = False

    assert (await connect(cloud).read("web")).group.count == 2


async def test_a_quota_is_a_refusal_in_azures_words(cloud):
    cloud.add_group("web", 1, launches=Launches.OVER_QUOTA)
    provider = connect(cloud)

    with pytest.raises(Refused, match=r"OperationNotAllowed: .* Cores quota"):
        await provider.resize(await provider.read("web"), write(1, 2))


@pytest.mark.parametrize("call", ["update", "delete"])
async def test_a_write_that_met_a_server_error_is_not_sent_again(cloud, call):
    cloud.add_group("web", 2)
    cloud.manager.refusals[call], provider = (500, "InternalServerError", "Oops."), connect(cloud)

    with pytest.raises(Unavailable):
        if call == "delete":
            await delete_first(provider, 2)
        await provider.resize(await provider.read("web"), write(2, 3))
    assert cloud.sent == [call]


@pytest.mark.parametrize("status", [429, 403])
async def test_an_error_after_azure_accepted_a_deletion_is_not_taken_for_its_answer(cloud, status):
    group, provider = cloud.add_group("web", 2), connect(cloud)
    cloud.on_end.append(lambda _: cloud.manager.refusals.update(list_instances=(status, "No", "")))

    with pytest.raises(Unavailable):
        await delete_first(provider, 2)
    assert (cloud.sent, group.desired) == (["delete"], 1)


@pytest.mark.parametrize(
    ("fields", "restarts", "is_logged"),
    [
        ({"queue_s": 900}, False, False),
        ({"queue_s": 900}, True, True),
        ({"queue_s": 120}, True, False),
        ({"queue_s": 120, "preempts": True}, True, True),
    ],
)
async def test_a_queued_deletion_is_never_reported_as_spared(cloud, fields, restarts, is_logged):
    group, provider, change = cloud.add_group("web", 2, **fields), connect(cloud), write(2, 1)
    vm = group.counted[0]
    with pytest.raises(Queued) as queued:
        await delete_first(provider, 2)
    change = replace(change, operation=queued.value.operation if is_logged else "")

    outcome = await settle(connect(cloud) if restarts else provider, vm, change)

    assert (outcome, vm.going, cloud.sent) == (Deletion.LOWERED, True, ["delete"])


async def test_a_deletion_that_has_succeeded_is_not_refused_for_a_list_that_lags(cloud):
    vm, provider = cloud.add_group("web", 2).counted[0], connect(cloud)
    cloud.api_faults.stale_s, cloud.api_faults.always_stale = 90, True
    with pytest.raises(Queued):
        await delete_first(provider, 2)

    assert await settle(provider, vm, write(2, 1)) is Deletion.LOWERED


async def test_a_scale_set_that_stays_busy_does_not_keep_an_unsent_deletion_open_for_ever(cloud):
    group = cloud.add_group("web", 2)
    cloud.roll_out(group)

    assert await settle(connect(cloud), group.counted[0], write(2, 1)) is Deletion.SPARED


async def test_a_deletion_whose_operation_fails_is_refused_with_the_operations_error(cloud):
    group = cloud.add_group("web", 2, deletions_fail=True, queue_s=3)

    with pytest.raises(Refused, match="InternalExecutionError"):
        await delete_first(connect(cloud), 2)
    assert group.desired == 2


async def test_a_new_machine_with_a_deleted_ones_name_is_not_taken_for_it(cloud):
    group, provider = cloud.add_group("web", 2), connect(cloud)
    reading = await provider.read("web")
    group.counted[0].uid = "another"
    await asyncio.sleep(1)

    assert await provider.delete(reading, reading.machines[0], write(2, 1)) is Deletion.SPARED
    assert cloud.sent == []


async def test_a_deletion_is_not_sent_long_after_its_node_was_seen_empty(cloud):
    cloud.add_group("web", 2)
    provider = connect(cloud)
    reading = await provider.read("web")
    await asyncio.sleep(11)

    assert await provider.delete(reading, reading.machines[0], write(2, 1)) is Deletion.SPARED
    assert cloud.sent == []


@pytest.mark.parametrize("flexible", [False, True])
async def test_a_protected_machine_is_vetoed_and_left_out_of_its_batch(cloud, flexible):
    group, provider = cloud.add_group("web", 3, flexible=flexible), connect(cloud)
    machines = (await provider.read("web")).machines
    group.machines[machines[0].name].protected = True
    reading = await provider.read("web")

    veto = await provider.veto(reading, machines[0])
    outcomes = await provider.delete_batch(reading, machines[:2], write(3, 1))

    assert veto.kind is VetoKind.PROTECTED
    assert (outcomes, group.desired) == ([Deletion.SPARED, Deletion.LOWERED], 2)


async def test_an_automatic_upgrade_vetoes_though_it_is_no_rolling_upgrade(cloud):
    busy = {"properties": {"provisioningState": "Updating"}}
    cloud.release(cloud.add_group("web", 2, upgrade_mode="Automatic", overrides=busy))
    provider = connect(cloud)
    reading = await provider.read("web")

    assert (await provider.veto(reading, reading.machines[0])).kind is VetoKind.ROLLOUT


async def test_an_autoscaler_that_is_turned_on_during_a_drain_stops_the_deletion(cloud):
    group, provider = cloud.add_group("web", 2), connect(cloud)
    await provider.read("web")
    cloud.change(group, autoscaled=True)
    await asyncio.sleep(provider.lag_s)
    reading = await provider.read("web")

    assert await provider.veto(reading, reading.machines[0])
    assert await provider.delete(reading, reading.machines[0], write(2, 1)) is Deletion.SPARED


@pytest.mark.parametrize("action", [READ_AUTOSCALE, READ_UPGRADES])
async def test_without_the_right_to_see_a_rival_a_group_grows_and_does_not_shrink(cloud, action):
    cloud.add_group("web", 2)
    cloud.api_faults.denied, provider = {action}, connect(cloud)
    reading = await provider.read("web")

    veto = await provider.veto(reading, reading.machines[0])

    assert (veto.kind, action in veto.detail) == (VetoKind.PAUSED, True)
    assert await provider.resize(reading, write(2, 3))


async def test_a_subscription_that_never_used_azure_monitor_has_no_autoscaler(cloud):
    cloud.add_group("web", 2)
    cloud.manager.refusals["list_autoscale"] = 409, "MissingSubscriptionRegistration", "No."

    assert await delete_first(connect(cloud), 2) is Deletion.LOWERED


async def test_reads_go_on_past_a_scale_sets_own_limit(cloud):
    cloud.add_group("web", 1)
    provider = connect(cloud)

    counts = {(await provider.read("web")).group.count for _ in range(40)}

    assert counts == {1} and cloud.manager.calls["list_sets"]


async def test_reads_do_not_wait_for_each_next_token_of_a_throttled_scale_set(cloud):
    cloud.pace = Pace()
    cloud.add_group("web", 1)
    provider = connect(cloud)
    for _ in range(40):
        await provider.read("web")
    began = cloud.loop.time()

    for _ in range(5):
        await provider.read("web")

    assert cloud.loop.time() - began < 1


async def test_one_scale_sets_throttled_writes_do_not_stop_anothers(cloud):
    for name in ("busy", "web"):
        cloud.add_group(name, max_size=50)
    provider, count = connect(cloud), 0
    while await provider.resize(await provider.read("busy"), write(count, count + 1)):
        count += 1

    assert count >= 12
    assert await provider.resize(await provider.read("web"), write(0, 1))


@pytest.mark.parametrize(
    ("fields", "by_itself"),
    [
        ({}, False),
        ({"spot": True}, True),
        ({"launches": Launches.STOCK_OUT, "shortage": Shortage.CAPACITY_ROLLED_BACK}, True),
    ],
)
async def test_a_count_that_azure_lowers_itself_is_not_a_rivals(cloud, fields, by_itself):
    cloud.set_count(cloud.add_group("web", **fields), 1)
    await asyncio.sleep(60)

    assert (await connect(cloud).read("web")).shrinks_by_itself == by_itself
