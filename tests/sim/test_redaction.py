"""Fails when a decision comes to depend on a word that a redacted export does not keep."""

import pytest

from tests.sim.checks.redaction import check_redacted
from tests.sim.features import FEATURES
from tests.sim.simulation import WORLDS, Simulation


@pytest.mark.parametrize("world", WORLDS)
def test_a_stormy_hour_replays_when_it_is_redacted(world):
    with Simulation(0, world, features=FEATURES.keys(), squall=True) as sim:
        sim.run()

        check_redacted(sim.auditor.entries)
