"""Commitments and the on-demand share hold, and the simulator sees it if they do not."""

from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from services.decider.scale_down.purchases import PurchaseQuotas
from tests.sim.checks.violation import Violation
from tests.sim.features.purchases import Purchases
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.simulation import Simulation


@pytest.mark.parametrize("is_blind", [False, True])
@pytest.mark.parametrize(
    ("committed", "percent", "left", "broken"),
    [(3, 0, 1, "is paid for"), (0, 100, 3, "too few on-demand")],
)
def test_nodes_with_little_on_them_stay_for_how_they_are_paid_for(
    monkeypatch, committed, percent, left, broken, is_blind
):
    if is_blind:
        monkeypatch.setattr(PurchaseQuotas, "objection", lambda *_: None)
    with Simulation(1, "aws") as sim:
        fleet, sim.calm_at = sim.fleet, 300
        sim.world.add_group("ours", 3)
        sim.world.add_group("spot", 1, min_size=1)
        sim.demand.add("web", 8, cpu="100m")
        sim.features = [purchases := Purchases(sim, sim.rng)]
        purchases.committed, purchases.spot = committed, {"spot"}
        fleet.layout, fleet.pace = EMBEDDED, LEISURELY
        fleet.settings = replace(fleet.settings, min_on_demand_percentage=percent)

        with pytest.raises(Violation, match=broken) if is_blind else nullcontext():
            fleet.start()
            sim.loop.run_until(600)
            assert [group.count for group in sim.world.groups()] == [left, 1]
