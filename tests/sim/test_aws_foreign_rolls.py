"""Eight full nodes under a budget, and the ways in which the real rollers treat them."""

from dataclasses import replace
from datetime import timedelta

import pytest

from events.intents import FloorRaised
from events.outcomes import DecrementOverwritten, ForeignWriteSeen
from events.verdicts import GroupBackedOff
from services.sandbox.aws import Behaviour, Cause
from services.sandbox.aws.model import NO_CAPACITY, ZONES
from tests.fakes.rollers.asg_roller import TAG
from tests.fakes.rollers.handler import PREFIX
from tests.sim.aws.rolls import HANDLER, NOBODY, TAGGED
from tests.sim.aws.shop import open_shop

FULL = {"pods": 8, "stop_s": 3, "max_unavailable": 1}


def roll(shop, nodes=8):
    shop.cloud.release(shop.group)
    shop.until(lambda: shop.rests_at(nodes) and not shop.outdated)


@pytest.mark.parametrize("shutdown_s", [2, 30], ids=["its node goes at once", "its node lingers"])
def test_the_handlers_unmarked_decrements_are_no_fight_and_cost_no_busy_node(shutdown_s):
    with open_shop(HANDLER, behaviour=Behaviour(shutdown_s=shutdown_s), **FULL) as shop:
        marks, nodes = set(), shop.storage["nodes"]
        shop.storage.listeners["nodes"].append(
            lambda _: marks.update(*(n["metadata"].get("annotations", ()) for n in nodes.values()))
        )
        roll(shop)

        decrements = [each for each in shop.cloud.scaling.writes if each.instance]
        assert (len(decrements) > 8) is (shutdown_s == 30)
        assert f"{PREFIX}/terminated-at" not in marks or shutdown_s == 30
        assert (shop.intent.reversed_at, shop.undrained()) == ((), [])


@pytest.mark.parametrize("can_increase_max", [False, True])
def test_aws_asg_roller_at_the_maximum_fares_as_it_would_alone(can_increase_max):
    def outcome(layout):
        options = FULL | {"pods": 4, "per_node": 2, "max_size": 4, "layout": layout}
        with open_shop(TAGGED, **options) as shop:
            shop.sim.world.rolls.rollers["web"].can_increase_max = can_increase_max
            shop.cloud.release(shop.group)
            shop.wait(900)
            return shop.running, shop.outdated, shop.group.max_size

    assert outcome(None) == outcome([]) == ((8, 0, 5) if can_increase_max else (8, 4, 4))


def test_a_roller_that_the_maximum_has_long_stopped_gets_room_once_demand_falls():
    with open_shop(TAGGED, pods=4, max_size=4) as shop:
        shop.cloud.release(shop.group)
        shop.wait(60)
        shop.scale(3)
        shop.until(lambda: shop.rests_at(3) and not shop.outdated)

        assert shop.undrained() == []


def test_the_tag_of_a_roller_that_is_gone_holds_scale_down_only_for_a_while():
    with open_shop(NOBODY, pods=4, tags={TAG: "4"}) as shop:
        shop.cloud.release(shop.group)
        shop.wait(60)
        shop.scale(2)
        shop.wait(1500)
        assert shop.group.desired == 4

        shop.until(lambda: shop.rests_at(2))
        assert not any(each.protected for each in shop.group.counted)
        assert shop.undrained() == []


def test_a_node_that_goes_before_the_next_poll_buys_nothing_and_the_last_cut_takes_an_idle_one():
    with open_shop(TAGGED, behaviour=Behaviour(shutdown_s=1), **FULL) as shop:
        roll(shop)

        assert max(each.after for each in shop.cloud.scaling.writes) == 9
        assert shop.undrained() == []


def test_a_decrement_that_is_overwritten_between_two_polls_is_logged_once():
    with open_shop(NOBODY, pods=3) as shop:
        seen, missed, _ = shop.group.counted

        def terminate(instance):
            asked = {"InstanceId": instance.id, "ShouldDecrementDesiredCapacity": True}
            shop.cloud.serve("a tool", "autoscaling", "TerminateInstanceInAutoScalingGroup", asked)

        terminate(seen)
        shop.until(lambda: shop.events(FloorRaised) and shop.rests_at(3))
        terminate(missed)
        shop.cloud.scaling.set_count(shop.group, 3, "a tool")
        shop.wait(120)
        shop.scale(2)
        shop.until(lambda: shop.rests_at(2))

        assert len(shop.events(ForeignWriteSeen)) == 1
        assert shop.events(DecrementOverwritten) == [DecrementOverwritten("web", missed.id, 3, 2)]


def test_a_group_that_delivers_in_another_zone_is_not_backed_off():
    short = replace(Behaviour(), launch_error=NO_CAPACITY, failing_zones=ZONES[:1])
    with open_shop(NOBODY, pods=3, zones=ZONES, suspended=["AZRebalance"]) as shop:
        shop.cloud.change(shop.group, behaviour=short)
        shop.scale(5)
        shop.until(lambda: shop.rests_at(5))

        assert "Failed" in [each["StatusCode"] for _, each in shop.group.activities]
        assert shop.events(GroupBackedOff) == []


def test_throttling_of_every_call_and_then_of_most_backs_no_group_off():
    as_by_default = {"max_node_provision_time": timedelta(minutes=15)}
    with open_shop(NOBODY, pods=1, settings=as_by_default) as shop:
        shop.cloud.api_faults.throttled = 1
        shop.scale(3)
        shop.wait(120)
        shop.cloud.api_faults.throttled = 0.6
        shop.until(lambda: shop.rests_at(3))

        assert shop.events(GroupBackedOff) == []


def test_an_idle_instance_that_an_operator_protects_stays_until_that_is_lifted():
    with open_shop(NOBODY, pods=3) as shop:
        kept = shop.group.counted[0]
        kept.protected = True
        shop.cloud.change(shop.group)
        shop.scale(0)
        shop.wait(900)
        assert shop.group.counted == [kept]

        kept.protected = False
        shop.cloud.change(shop.group)
        shop.until(lambda: shop.rests_at(0))
        assert {each.cause for each in shop.cloud.scaling.terminations} == {Cause.NAMED}
