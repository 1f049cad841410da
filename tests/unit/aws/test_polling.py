"""What the watch notices, how soon, and at what cost in calls."""

import asyncio

import pytest

from events.groups import MachinePhase, VetoKind
from services.common.errors import Unavailable
from services.providers.aws import notices
from services.providers.aws.api import AwsError
from services.providers.aws.provider import LAG_S
from services.providers.contract import eventually, read, watching, write
from services.sandbox.aws import ApiFaults, Behaviour, Cause
from services.sandbox.aws.model import NO_CAPACITY
from tests.fakes.rollers import InstanceRefresh, manage_by_eks


async def calls_in_a_minute(account):
    account.calls.clear()
    await asyncio.sleep(60)
    return account.calls.total()


async def test_two_hundred_calm_groups_cost_at_most_thirty_calls_a_minute(account):
    for number in range(200):
        group = account.add_group(f"group-{number}", 1, market="" if number % 3 else "spot")
        if number % 2:
            manage_by_eks(account, group)
        account.release(group)

    async with watching(account.provider()):
        await asyncio.sleep(20)
        assert await calls_in_a_minute(account) <= 30


async def test_polling_is_quick_only_while_something_is_in_flight(account):
    group = account.add_group("web", 1, behaviour=Behaviour(in_service_s=100))
    async with watching(account.provider()):
        calm = await calls_in_a_minute(account)
        account.scaling.set_count(group, 2, "someone")
        assert await calls_in_a_minute(account) > 2 * calm
        await asyncio.sleep(80)
        assert await calls_in_a_minute(account) <= calm + 2


async def test_a_failed_launch_is_reported_within_seconds(account):
    account.run_out(account.add_group("web"))
    provider = account.provider()
    async with watching(provider) as seen:
        await provider.resize(await read(provider, "web"), write(0, 1))
        await eventually(lambda: seen.groups["web"].failure, patience_s=10)

    assert seen.groups["web"].failure.message == NO_CAPACITY


async def test_spot_notices_are_read_only_for_a_group_that_asks_and_a_denial_stops_nothing(account):
    group = account.add_group("web", 2)
    interrupted = group.counted[0]
    async with watching(account.provider()) as seen:
        await asyncio.sleep(30)
        assert not account.calls["ec2:DescribeSpotInstanceRequests"]

        account.api_faults.denied = {"DescribeSpotInstanceRequests"}
        account.change(group, tags=group.tags | {"tidemark.dev/replace-interrupted": "true"})
        account.scaling.interrupt(interrupted)
        await eventually(lambda: seen.groups["web"].tags, patience_s=20)

        account.api_faults.denied = set()
        await eventually(lambda: any(m.notice for m in seen.machines["web"]), patience_s=11)

    noticed = [(each.name, each.notice) for each in seen.machines["web"] if each.notice]
    assert noticed == [(interrupted.id, "instance-terminated-no-capacity")]


@pytest.mark.parametrize("silent_s", [0, 600])
async def test_groups_are_read_though_ec2_gives_no_answer_on_notices(
    account, monkeypatch, silent_s
):
    async def unanswered(*_):
        await asyncio.sleep(silent_s)
        raise Unavailable("AWS did not answer")

    monkeypatch.setattr(notices, "list_all", unanswered)
    group = account.add_group("web", 1)
    async with watching(account.provider()) as seen:
        account.change(group, tags=group.tags | {notices.OPT_IN: "true"})
        await eventually(lambda: seen.groups["web"].tags, patience_s=25)


async def test_a_failure_of_long_ago_is_not_held_against_a_new_launch(account):
    group = account.add_group("web")
    account.run_out(group)
    account.scaling.launch(group)
    await asyncio.sleep(600)
    account.change(group, behaviour=Behaviour(react_s=30), desired=1)

    async with watching(account.provider()) as seen:
        await eventually(lambda: seen.machines["web"])

    assert seen.groups["web"].failure is None


async def test_stale_reads_never_bring_a_machine_back(account):
    group = account.add_group("web", 12, behaviour=Behaviour(unlist_s=6))
    account.api_faults = ApiFaults(stale_s=LAG_S)
    alive = []
    async with watching(account.provider()) as seen:
        for instance in group.counted:
            account.scaling.set_count(group, group.desired - 1, "someone")
            account.scaling.terminate(instance, Cause.NAMED)
            for _ in range(4):
                await asyncio.sleep(1)
                alive.append(sum(m.phase is MachinePhase.RUNNING for m in seen.machines["web"]))

    assert alive == sorted(alive, reverse=True)
    assert alive[-1] < 4


async def test_the_view_stands_still_under_throttling_and_then_catches_up(account):
    group, provider = account.add_group("web", 1), account.provider()
    async with watching(provider) as seen:
        account.api_faults.throttled, known_at = 1, provider.current_at()
        account.scaling.set_count(group, 2, "someone")
        await asyncio.sleep(120)
        assert (provider.current_at(), seen.groups["web"].count) == (known_at, 1)
        assert await calls_in_a_minute(account) <= 12

        account.api_faults.throttled = 0
        await eventually(lambda: seen.groups["web"].count == 2)


async def test_a_group_that_loses_its_tag_is_dropped(account):
    group = account.add_group("web")
    async with watching(account.provider()) as seen:
        account.change(group, tags={})
        await eventually(lambda: not seen.groups)


async def test_an_instance_refresh_is_a_rollout_until_it_has_baked(account):
    group = account.add_group("web", 2)
    account.api_faults = ApiFaults(stale_s=LAG_S)
    async with watching(account.provider()) as seen:
        refresh = asyncio.create_task(InstanceRefresh(account, None, group, bake_s=200).run())
        await eventually(lambda: seen.groups["web"].vetoes, patience_s=20)
        while not refresh.done():
            assert [veto.by for veto in seen.groups["web"].vetoes] == ["instance refresh"]
            await asyncio.sleep(5)
        await eventually(lambda: not seen.groups["web"].vetoes)


async def test_a_refresh_that_has_changed_nothing_yet_still_vetoes_a_removal(account):
    group, provider = account.add_group("web", 1), account.provider()
    reading = await provider.read("web")
    group.refreshes.set(0, [{"InstanceRefreshId": "r", "Status": "Pending"}])

    assert (await provider.veto(reading, reading.machines[0])).kind is VetoKind.ROLLOUT


async def test_an_eks_update_is_a_rollout(account):
    group = account.add_group("web", 1)
    manage_by_eks(account, group, status="UPDATING")

    async with watching(account.provider()) as seen:
        assert [veto.by for veto in seen.groups["web"].vetoes] == ["EKS"]


@pytest.mark.parametrize("operation", ["DescribeInstanceRefreshes", "DescribeNodegroup"])
async def test_a_missing_permission_stops_removals_by_name_and_not_growth(account, operation):
    manage_by_eks(account, account.add_group("web", 1))
    account.api_faults.denied = {operation, "DescribeScalingActivities"}
    provider = account.provider()

    async with watching(provider) as seen:
        reading = await provider.read("web")
        assert operation in (await provider.veto(reading, reading.machines[0])).detail
        assert await provider.resize(reading, write(1, 2))
        await eventually(lambda: len(seen.machines["web"]) == 2)


async def test_a_call_that_is_denied_for_one_group_blinds_no_other(account):
    account.add_group("calm", 1)
    provider = account.provider()

    async with watching(provider) as seen:
        await asyncio.sleep(30)
        account.api_faults = ApiFaults(denied={"DescribeLaunchTemplateVersions"})
        account.add_group("new", 1)
        await asyncio.sleep(60)
        assert provider.current_at() > asyncio.get_running_loop().time() - 20

    assert list(seen.groups) == ["calm"]


@pytest.mark.parametrize(
    ("code", "status"),
    [("TooManyRequestsException", 429), ("ExpiredTokenException", 403), ("ServerException", 500)],
)
async def test_an_error_that_is_not_a_groups_own_sets_no_group_aside(account, code, status):
    def fail():
        raise AwsError("DescribeNodegroup", code, "", status)

    manage_by_eks(account, account.add_group("web", 1))
    async with watching(account.provider()) as seen:
        account.before["DescribeNodegroup"] = fail
        await eventually(lambda: not account.before)

        assert (list(seen.groups), seen.rejected) == (["web"], {})
