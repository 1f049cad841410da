"""At the group's maximum, each roller runs alone and then beside Tidemark."""

from typing import NamedTuple

import pytest

from tests.upstream.rollers.stage import ASG_ROLLER, HANDLER, ROLL_S

pytestmark = pytest.mark.timeout(3 * ROLL_S)

PASSES = 25
"""Enough to span two refreshes of the handler's cache, and a whole roll's first step."""


class Outcome(NamedTuple):
    fewest_running: int
    running: int
    outdated: int
    undrained: int


async def roll_at_the_maximum(stage, roller, settings, *, alone):
    shop = await stage.open(roller, settings, alone=alone, max_size=8, per_node=2)
    stage.cloud.release(shop.group)
    if settings:
        await stage.rolled(8)
    else:
        await stage.passes(PASSES)
    return Outcome(stage.fewest_running, shop.running, shop.outdated, len(shop.undrained()))


@pytest.mark.parametrize(
    ("roller", "settings"),
    [(ASG_ROLLER, {}), (ASG_ROLLER, {"ROLLER_CAN_INCREASE_MAX": "true"}), (HANDLER, {})],
    ids=[ASG_ROLLER, f"{ASG_ROLLER} that may raise it", HANDLER],
)
async def test_the_roller_is_no_worse_off_than_without_tidemark(stage, roller, settings):
    alone = await roll_at_the_maximum(stage, roller, settings, alone=True)
    await stage.clear()
    beside = await roll_at_the_maximum(stage, roller, settings, alone=False)
    print(f"alone: {alone}\nbeside Tidemark: {beside}")

    assert beside.fewest_running >= alone.fewest_running
    assert beside.running >= alone.running
    assert beside.outdated <= alone.outdated
    assert beside.undrained == 0
    if beside.outdated:
        assert (await stage.why())["next_step"] == "Raise the maximum size of web."
        stage.cloud.change(stage.shop.group, max_size=9)
        await stage.replaced(2)
