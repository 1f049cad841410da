"""One group's count, against a provider that takes no write."""

import random
from itertools import count
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from events.intents import FloorRaised
from services.actuator.sizing.resizer import MOST_MISSES, GroupResizer
from services.common.errors import Unavailable
from services.providers.protocol import Reading
from tests.unit.builders import Cluster


async def test_a_raise_that_never_lands_gives_up_the_groups_turn():
    cluster, ids = Cluster(), count()
    cluster.group(nodes=2)
    cluster.append(FloorRaised("a", 2, 3, ()))
    term = SimpleNamespace(
        state=cluster.state,
        now=lambda: cluster.now,
        new_id=lambda: str(next(ids)),
        append=AsyncMock(side_effect=cluster.append),
        rng=random.Random(0),
    )
    provider = SimpleNamespace(
        read=AsyncMock(return_value=Reading(cluster.state.groups["a"], [])),
        resize=AsyncMock(side_effect=[False] * MOST_MISSES),
        lag_s=0,
    )

    with pytest.raises(Unavailable, match="did not land"):
        await GroupResizer(term, provider, "a").reconcile()

    intent = cluster.state.intents["a"]
    assert (intent.floor, intent.unsettled) == (3, None)
