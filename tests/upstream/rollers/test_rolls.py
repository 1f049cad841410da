"""Each real roller replaces 8 full nodes under a disruption budget, beside Tidemark."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.e2e.harness import eventually, leftovers
from tests.upstream.rollers.stage import ASG_ROLLER, HANDLER, ROLL_S

pytestmark = pytest.mark.timeout(2 * ROLL_S)


@pytest.mark.parametrize("nodes", [8, 11, 5], ids=["steady", "rising", "falling"])
@pytest.mark.parametrize("roller", [ASG_ROLLER, HANDLER])
async def test_the_roll_finishes_and_the_group_ends_at_what_demand_needs(stage, roller, nodes):
    shop = await stage.open(roller)

    stage.cloud.release(shop.group)
    await eventually(lambda: len(stage.cloud.scaling.terminations) >= 2)
    await shop.scale(nodes)
    await stage.rolled(nodes)

    assert shop.undrained() == []
    assert stage.fewest_running >= min(8, nodes) - 1
    assert not stage.tidemark.said("contested")
    assert not await stage.tidemark.events("group_backed_off")
    # One machine is the roller's surge. Tidemark buys none beyond that and demand.
    assert [each for each in stage.writes() if each.after > max(8, nodes) + 1] == []
    await eventually(lambda: not any(each.protected for each in shop.group.counted))
    await eventually(lambda: not leftovers(stage.sandbox))


async def test_the_handlers_second_decrement_for_one_instance_costs_no_busy_node(stage):
    shop = await stage.open(HANDLER, nodes=3)
    # The Node outlasts the handler's cache, which is all that remembers the first terminate.
    lingering = replace(shop.group.behaviour, shutdown_s=15, unlist_s=17)
    stage.cloud.change(shop.group, behaviour=lingering)

    stage.cloud.release(shop.group)
    await stage.rolled(3)

    decrements = Counter(each.instance for each in stage.writes(HANDLER) if each.instance)
    assert max(decrements.values()) > 1
    assert shop.undrained() == []
    assert not stage.tidemark.said("contested")


async def test_aws_asg_roller_in_its_default_mode_raises_the_alert_that_names_the_cause(stage):
    setting = "ROLLER_ORIGINAL_DESIRED_ON_TAG"
    shop = await stage.open(ASG_ROLLER, {setting: "false"}, nodes=4, max_size=10)

    stage.cloud.release(shop.group)
    placed = await stage.tidemark.logged("hold_placed")
    await eventually(lambda: shop.group.desired == 10)
    await stage.passes(10)

    assert placed["hold"]["name"] == "runaway-roller"
    assert setting in (await stage.why())["next_step"]
    assert not await stage.tidemark.events("hold_lifted")
    assert (stage.writes(), shop.running) == ([], 4)
