"""A gRPC server's writes are deltas, so whoever takes over must wait for one that still runs."""

from dataclasses import replace

import pytest

from services.actuator.sizing.resizer import GroupResizer
from tests.fakes.externalgrpc import FRESH
from tests.sim.checks.violation import Violation
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.simulation import Simulation

WRITE_S = 115
PACE = replace(LEISURELY, lease_s=25, renew_s=10, standby_s=10, outage_s=30)


def lose_the_database(sim):
    sim.database.link.down = True


def regain_the_database(sim):
    sim.database.link.down = False


def restart(sim):
    sim.fleet.kill(sim.fleet.running()[0], down_s=1)


def restart_without_the_database(sim):
    lose_the_database(sim)
    restart(sim)


def restart_on_an_empty_database(sim):
    restart(sim)
    empty_the_database(sim)


def lose_the_config_map(sim):
    sim.cluster.storage.forbidden.add("configmaps")


def empty_the_database(sim):
    sim.database.restore(sim.database.empty)


def increases(before, during):
    """Pods need two machines. `during` happens while the server works on that increase."""
    with Simulation(1, "externalgrpc") as sim:
        cloud, loop = sim.world.cloud, sim.loop
        sim.fleet.layout, sim.fleet.pace, sim.calm_at = EMBEDDED, PACE, 600
        cloud.kind, cloud.write_s, cloud.api_faults.stale_s = FRESH, WRITE_S, 0
        group = sim.world.add_group("red", 0, cores=2, max_size=7)
        sim.fleet.start()
        loop.run_until(60)
        if before:
            before(sim)
        sim.demand.add("web", 2, cpu="1500m")
        while not cloud.running["red"] and loop.now < 300:
            loop.run_until(loop.now + 1)
        # The memory in the ConfigMap lags by one renewal of the lease.
        loop.run_until(loop.now + PACE.renew_s + 1)
        assert cloud.running["red"]
        during(sim)
        loop.run_until(loop.now + 2 * WRITE_S)
        return cloud.calls["NodeGroupIncreaseSize"], group.desired


HANDOVERS = [
    (None, lose_the_database),
    (None, restart_without_the_database),
    (None, restart_on_an_empty_database),
    (lose_the_database, restart),
    (lose_the_database, regain_the_database),
    (lose_the_config_map, empty_the_database),
]


@pytest.mark.parametrize(("before", "during"), HANDOVERS)
def test_an_increase_that_still_runs_is_not_sent_again(before, during):
    assert increases(before, during) == (1, 2)


def test_without_the_wait_it_would_be_sent_again(monkeypatch):
    monkeypatch.setattr(GroupResizer, "_asked_elsewhere", lambda _: 0)

    with pytest.raises(Violation, match="while an earlier write was running"):
        increases(None, lose_the_database)
