"""Keeping aws-asg-roller's tag where it does no harm."""

import asyncio

import pytest
from msgspec.structs import replace

from events.groups import ForeignRoller, Veto, VetoKind
from services.providers.aws.provider import LAG_S
from services.providers.contract import write
from services.providers.protocol import Aim
from services.sandbox.aws import ApiFaults, Cause
from tests.fakes.rollers.asg_roller import TAG

OPT_OUT = {"tidemark.dev/protect-busy-nodes": "false"}


def kept(account, count, tag, *, rolling=False, tags=None, **options):
    group = account.add_group("web", count, tags={TAG: str(tag), **(tags or {})}, **options)
    if rolling:
        account.release(group)
    return group


async def steer(account, count, busy=(), vetoes=(), **aim):
    watched = (await account.provider().read("web")).group
    watched = replace(watched, vetoes=watched.vetoes + vetoes)
    account.calls.clear()
    await account.provider().steer(watched, Aim(count, frozenset(each.id for each in busy), **aim))


def protected(group):
    return [each for each in group.counted if each.protected]


@pytest.mark.parametrize(
    ("count", "rolling", "max_size", "expected"),
    [(6, False, 20, "9"), (7, True, 20, "8"), (6, True, 20, "9"), (6, True, 9, "8")],
    ids=["at rest", "after its surge", "before its surge", "with no room for its surge"],
)
async def test_to_grow_the_tag_rises_first(account, count, rolling, max_size, expected):
    group, provider = (
        kept(account, count, 6, rolling=rolling, max_size=max_size),
        account.provider(),
    )

    assert await provider.resize(await provider.read("web"), write(count, 9))

    assert account.sent == ["CreateOrUpdateTags", "SetDesiredCapacity"]
    assert group.tags[TAG] == expected


async def test_to_shrink_the_tag_falls_last(account):
    group, provider = kept(account, 3, 3), account.provider()
    reading = await provider.read("web")

    await provider.delete(reading, reading.machines[0], write(3, 2))

    assert account.sent == ["TerminateInstanceInAutoScalingGroup", "CreateOrUpdateTags"]
    assert group.tags[TAG] == "2"


@pytest.mark.parametrize("change", ["grow", "withdraw", "delete"])
async def test_the_tag_follows_the_count_though_a_stale_read_shows_it_there(account, change):
    after = 5 if change == "grow" else 3
    group, provider = kept(account, 3, after), account.provider()
    account.run_out(group)
    account.scaling.set_count(group, 4, "tidemark")
    await asyncio.sleep(60)
    account.change(group, tags={**group.tags, TAG: "4"})
    account.api_faults = ApiFaults(stale_s=LAG_S, always_stale=True)
    reading = await provider.read("web")
    assert reading.group.foreign_roller.count == after

    if change == "delete":
        await provider.delete(reading, reading.machines[0], write(4, after))
    else:
        await provider.resize(reading, write(4, after))

    assert (group.desired, group.tags[TAG]) == (after, str(after))


@pytest.mark.parametrize(
    ("count", "tag", "rolling", "expected"),
    [(5, 6, False, "5"), (7, 6, False, "7"), (9, 6, True, "8"), (5, 8, True, "5")],
    ids=["left high by a crash", "a roll's spare", "raised mid-roll", "a stalled roll"],
)
async def test_a_tag_that_would_move_the_count_is_mended(account, count, tag, rolling, expected):
    group = kept(account, count, tag, rolling=rolling)

    await steer(account, count)

    assert (group.tags[TAG], group.desired) == (expected, count)


@pytest.mark.parametrize(("count", "rolling"), [(6, False), (6, True), (7, True)])
async def test_a_contented_roller_costs_no_call(account, count, rolling):
    kept(account, count, 6, rolling=rolling)

    await steer(account, count)

    assert not account.calls


async def test_a_read_from_between_our_two_writes_does_not_lower_the_tag(account):
    group = kept(account, 6, 9)
    await asyncio.sleep(60)
    account.scaling.set_count(group, 9, "tidemark")
    account.api_faults = ApiFaults(stale_s=LAG_S, always_stale=True)

    await steer(account, 9)

    assert group.tags[TAG] == "9"


async def test_a_tag_that_is_no_number_is_left_alone_and_still_marks_the_roller(account):
    group, provider = kept(account, 2, "paused"), account.provider()
    reading = await provider.read("web")

    assert await provider.resize(reading, write(2, 3))

    assert (reading.group.foreign_roller, group.tags[TAG]) == (
        ForeignRoller("aws-asg-roller"),
        "paused",
    )


async def test_its_roll_lasts_until_the_last_old_instance_is_unlisted(account):
    group, provider = kept(account, 1, 1, rolling=True), account.provider()
    account.scaling.terminate(group.counted[0], Cause.NAMED)
    assert [veto.by for veto in (await provider.read("web")).group.vetoes] == ["aws-asg-roller"]

    await asyncio.sleep(60)
    assert (await provider.read("web")).group.vetoes == ()


async def test_a_roller_that_has_no_room_to_surge_is_not_made_to_start(account):
    group = kept(account, 8, 8, rolling=True, max_size=8)

    await steer(account, 8, busy=group.counted)

    assert group.tags[TAG] == "8"


async def test_a_group_can_opt_out_of_protection(account):
    group = kept(account, 3, 2, rolling=True, tags=OPT_OUT)

    await steer(account, 3, busy=group.counted)

    assert protected(group) == []


async def test_busy_nodes_are_protected_from_a_roller_that_shows_only_on_nodes(account):
    group = account.add_group("web", 2)
    await steer(account, 2, busy=group.counted[:1], rolled=True)
    assert protected(group) == group.counted[:1]

    await steer(account, 2, busy=group.counted[:1])
    assert protected(group) == []


async def test_busy_nodes_are_protected_by_default_and_only_for_the_roll(account):
    group = kept(account, 3, 2, rolling=True)
    first, second, _ = group.counted
    await steer(account, 3, busy=[first])
    await steer(account, 3, busy=[second])
    assert protected(group) == [second]

    account.change(group, version="1")
    await steer(account, 3, busy=[second])
    assert (protected(group), group.tags[TAG]) == ([second], "3")
    await steer(account, 3, busy=[second])
    assert protected(group) == []


async def test_protection_stays_while_a_cut_waits_for_an_instance(account):
    group = kept(account, 3, 2, rolling=True)
    await steer(account, 3, busy=group.counted)
    account.change(group, version="1", desired=2)

    await steer(account, 2, busy=group.counted)
    await asyncio.sleep(60)

    assert len(protected(group)) == 3


async def test_protection_gives_way_to_an_instance_refresh(account):
    group = kept(account, 3, 2, rolling=True)
    await steer(account, 3, busy=group.counted)

    refresh = Veto(VetoKind.ROLLOUT, by="instance refresh")
    await steer(account, 3, busy=group.counted, vetoes=(refresh,))

    assert protected(group) == []
