"""Six nodes are rolled while demand rises to ten and falls to four, by each roller in turn."""

from datetime import timedelta
from functools import partial

import pytest

from events.intents import FloorRaised, HoldPlaced
from events.outcomes import ForeignWriteSeen
from events.rolls import Delay, RollHalted, RollStarted
from services.common.roles import Role
from services.roller_coordinator import requests
from services.runtime.pace import Pace
from services.sandbox.aws import Cause
from services.sandbox.aws.cloud import TIDEMARK
from services.sandbox.aws.model import ZONES
from tests.fakes.rollers.asg_roller import TAG
from tests.sim.aws.control import PlainAutoscaler
from tests.sim.aws.fights import reversed_twice
from tests.sim.aws.rolls import EKS, HANDLER, NOBODY, OWN, RUNAWAY, TAGGED
from tests.sim.aws.shop import open_shop
from tests.sim.fleet import SPLIT
from tests.sim.process import Trap

ONE_BY_ONE = {
    "tidemark.dev/max-surge": "1",
    "tidemark.dev/max-unavailable": "0",
    "tidemark.dev/max-node-age": "0",
    "tidemark.dev/ready-timeout": "10m",
}
BRISK = Pace(poll_s=20, lease_s=15, renew_s=5, standby_s=5)
STEPS = (
    "roll_started",
    "claim_taken",
    "resize_sent",
    "SetDesiredCapacity",
    "resize_settled",
    "canary_passed",
    "floor_raised",
    "removal_requested",
    "removal_confirmed",
    "PATCH nodes",
    "node_tainted",
    "drain_started",
    "POST eviction",
    "node_drained",
    "deletion_sent",
    "TerminateInstanceInAutoScalingGroup",
    "machine_deleted",
    "removal_finished",
    "roll_ended",
)


def rise_and_fall(shop, rolling=None):
    """The rise comes mid-roll. `rolling` says so of a roller that outdates nothing."""
    shop.until(lambda: shop.cloud.scaling.terminations)
    assert (rolling or (lambda: shop.outdated))()
    shop.scale(10)
    shop.until(lambda: shop.running == 10)
    shop.scale(4)
    shop.until(lambda: shop.rests_at(4) and not shop.outdated)
    shop.settle()
    assert (shop.rests_at(4), shop.intent.floor, shop.outdated) == (True, 4, 0)


@pytest.mark.parametrize("zones", [1, 3])
def test_an_own_roll_ends_at_four_new_nodes_and_costs_demand_nothing(zones):
    with open_shop(OWN, tags=ONE_BY_ONE, zones=ZONES[:zones]) as shop:
        shop.cloud.release(shop.group)
        rise_and_fall(shop)

        assert (shop.undrained(), shop.gauge.worst_dip) == ([], 0)
        assert {each.cause for each in shop.cloud.scaling.terminations} == {Cause.NAMED}


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("role", Role)
def test_an_own_roll_outlives_a_services_death_at_every_step(role, when):
    with open_shop(OWN, tags=ONE_BY_ONE, layout=SPLIT, pace=BRISK) as shop:
        fleet, killed_at = shop.sim.fleet, []

        def kill(step, _call):
            killed_at.append(step)  # If the service is still down from the step before, so be it.
            for process in fleet.running():
                if role in process.services:
                    fleet.kill(process, 0)

        shop.sim.traps.extend(Trap(when, step, partial(kill, step)) for step in STEPS)
        shop.cloud.release(shop.group)
        rise_and_fall(shop)

        assert set(killed_at) == set(STEPS)
        assert (shop.undrained(), shop.gauge.worst_dip) == ([], 0)


@pytest.mark.parametrize("roller", [OWN, TAGGED])
def test_demand_that_lands_on_the_surge_node_and_never_pends_keeps_its_room(roller):
    tags = ONE_BY_ONE | {"tidemark.dev/canary-time": "1m"}
    with open_shop(roller, tags=tags, seed=1) as shop:
        shop.cloud.release(shop.group)
        shop.until(lambda: len(shop.storage["nodes"]) == 7, step_s=0.1)
        shop.scale(7)
        shop.until(lambda: shop.intent.floor == 7, step_s=0.1, patience_s=20)
        pods = shop.storage["pods"].values()
        assert all(pod["spec"].get("nodeName") for pod in pods)

        shop.until(lambda: shop.rests_at(7) and not shop.outdated)
        shop.settle()
        assert (shop.rests_at(7), shop.undrained()) == (True, [])
        assert roller != OWN or shop.gauge.worst_dip == 0


def test_surge_that_demand_takes_at_the_maximum_joins_the_floor_and_the_roll_says_why_it_waits():
    tags = ONE_BY_ONE | {"tidemark.dev/canary-time": "1m"}
    with open_shop(OWN, tags=tags, max_size=7) as shop:
        shop.cloud.release(shop.group)
        shop.until(lambda: len(shop.storage["nodes"]) == 7)
        shop.scale(7)
        shop.wait(200)

        assert (shop.intent.floor, shop.intent.claims, shop.running) == (7, {}, 7)
        assert shop.intent.roll.hindrance.why is Delay.AT_MAXIMUM


def test_a_broken_template_halts_the_roll_and_a_mended_one_finishes_it():
    with open_shop(OWN, tags=ONE_BY_ONE) as shop:
        old = shop.group.counted
        shop.cloud.release(shop.group, broken=True)
        shop.until(lambda: shop.events(RollHalted) and shop.rests_at(6))
        assert shop.group.counted == old

        shop.cloud.release(shop.group)
        shop.until(lambda: shop.rests_at(6) and not shop.outdated)
        assert (shop.undrained(), shop.gauge.worst_dip) == ([], 0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("roller", [TAGGED, HANDLER, EKS])
def test_a_foreign_roller_finishes_and_the_group_ends_at_the_floor(roller, seed):
    with open_shop(roller, seed=seed) as shop:
        shop.sim.world.rolls.release("web")
        rise_and_fall(shop)

        assert reversed_twice(shop.cloud.scaling.writes) == []
        assert roller in shop.events(HoldPlaced)[0].hold.detail
        assert not shop.events(RollStarted)
        # EKS steps down by count, and nothing steers that.
        assert set(shop.undrained()) <= {(Cause.SCALE_IN, EKS)}


@pytest.mark.parametrize("launch_first", [False, True])
def test_an_instance_refresh_finishes_though_its_new_instances_look_outdated(launch_first):
    with open_shop(OWN, tags=ONE_BY_ONE, version="1") as shop:
        version = shop.cloud.release(shop.group)
        shop.sim.world.rolls.refresh("web", version=version, launch_first=launch_first)
        rise_and_fall(shop, rolling=lambda: shop.group.launch_version)

        assert shop.group.refreshes.now[0]["Status"] == "Successful"
        assert not shop.events(RollStarted)
        assert reversed_twice(shop.cloud.scaling.writes) == []
        assert {cause for cause, _ in shop.undrained()} == {Cause.REFRESH}


def test_a_person_rolling_by_hand_keeps_their_surge_and_is_not_fought():
    grace = {"foreign_claim_grace": timedelta(minutes=10)}
    with open_shop(NOBODY, settings=grace) as shop:
        fleet, group = shop.cloud.scaling, shop.group
        shop.cloud.release(group)
        fleet.set_count(group, 8, "a person")
        shop.wait(400)
        assert (len(group.counted), shop.intent.floor, shop.intent.claimed) == (8, 6, 2)

        for instance in list(filter(group.outdates, group.counted)):
            fleet.terminate(instance, Cause.NAMED, "a person")
            shop.until(lambda: shop.running == 6 and not instance.joined)  # noqa: B023
        rise_and_fall(shop, rolling=lambda: True)
        assert reversed_twice(fleet.writes) == []


def test_a_roller_that_runs_away_is_named_and_never_fed():
    with open_shop(RUNAWAY, max_size=12) as shop:
        shop.cloud.release(shop.group)
        shop.wait(1200)

        assert "ROLLER_ORIGINAL_DESIRED_ON_TAG" in shop.intent.holds["runaway-roller"].detail
        assert [each for each in shop.cloud.scaling.writes if each.caller == TIDEMARK] == []
        assert shop.group.desired == 12


def test_a_tools_claim_goes_into_the_rollers_tag_and_expires():
    with open_shop(TAGGED) as shop:
        length = timedelta(minutes=5)
        take = partial(requests.take_claim, owner="patcher", extra=2, length=length, reason="")
        shop.sim.world.rolls.ask("web", take)
        shop.wait(280)
        assert (shop.group.tags[TAG], len(shop.group.counted), shop.intent.floor) == ("8", 8, 6)

        shop.until(lambda: shop.rests_at(6))
        assert (shop.group.tags[TAG], shop.undrained()) == ("6", [])
        assert not shop.events(ForeignWriteSeen)


def test_a_cut_that_protection_holds_off_is_taken_into_the_floor():
    with open_shop(TAGGED) as shop:
        shop.cloud.change(shop.group, suspended=["Launch"])
        shop.cloud.release(shop.group)
        shop.until(lambda: all(each.protected for each in shop.group.counted))
        shop.cloud.change(shop.group, version="1", tags=shop.group.tags | {TAG: "5"}, desired=5)
        shop.wait(200)

        assert shop.events(FloorRaised)
        assert (shop.rests_at(6), shop.cloud.scaling.terminations) == (True, [])
        assert not any(each.protected for each in shop.group.counted)


def test_a_plain_autoscaler_in_tidemarks_place_does_fight_the_roller():
    with open_shop(TAGGED, layout=[]) as shop:
        shop.sim.loop.spawn(PlainAutoscaler(shop.cloud, shop.sim.cluster.kube, shop.group).run())
        shop.cloud.release(shop.group)
        shop.until(lambda: shop.cloud.scaling.terminations)
        shop.scale(10)
        shop.wait(1800)

        assert "plain autoscaler's 10" in reversed_twice(shop.cloud.scaling.writes)
        assert (Cause.SCALE_IN, TAGGED) in shop.undrained()
