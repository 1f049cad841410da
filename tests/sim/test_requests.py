"""ProvisioningRequests from end to end, and scenes which show that their rule can be broken."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from msgspec.structs import replace

from events.provisioning_requests import RequestProvisioned
from services.cluster.state import ClusterState
from services.decider import demand
from services.decider.requests import planner
from tests.sim.checks.violation import Violation
from tests.sim.features.requests import Requests
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.process import Trap
from tests.sim.simulation import Simulation


@contextmanager
def scene(**settings):
    with Simulation(1) as sim:
        fleet, sim.calm_at = sim.fleet, 400
        fleet.layout, fleet.pace = EMBEDDED, LEISURELY
        sim.features = [requests := Requests(sim, sim.rng)]
        fleet.settings = replace(fleet.settings, **settings)
        yield sim, requests


def counts(sim):
    return [group.count for group in sim.world.groups()]


def test_a_part_is_given_back_across_a_crash_and_the_next_group_holds_the_whole():
    slow = {"scale_down_unneeded_time": timedelta(hours=1)}
    with scene(initial_node_group_backoff_duration=timedelta(seconds=180), **slow) as (sim, it):
        cheap = sim.world.add_group("cheap", 0, cpu=2)
        sim.world.add_group("dear", 0, cpu=3)
        sim.world.configure(cheap, boot_s=5, boot_spread_s=40)

        def run_out(change):
            if change.old is None and len(sim.cluster.storage["nodes"]) == 1:
                sim.loop.after(0, lambda: sim.world.configure(cheap, failure_message="sold out"))

        sim.cluster.storage.listeners["nodes"].append(run_out)
        sim.traps.append(Trap("after", "claim_taken", lambda call: sim.fleet.kill(call.process, 5)))
        name = it.request(4, "1600m")
        sim.fleet.start()
        sim.loop.run_until(400)

        assert not sim.traps
        assert counts(sim) == [0, 4]
        assert [pod["status"]["phase"] for pod in it.pods_of(name)] == ["Running"] * 4
        assert not any(intent.claims for intent in sim.auditor.state.intents.values())


def say_provisioned_at_once(monkeypatch):
    def take_claims(state, request, plan):
        return [RequestProvisioned(request.name, ())]

    monkeypatch.setattr(planner, "take_claims", take_claims)


def buy_for_consumers(monkeypatch):
    monkeypatch.setattr(demand, "awaits_request", lambda *_: False)


def forget_bookings(monkeypatch):
    monkeypatch.setattr(ClusterState, "bookings", [])


@pytest.mark.parametrize(
    ("mutant", "nodes", "has_pods", "broken"),
    [
        (say_provisioned_at_once, 0, False, "never fitted"),
        (buy_for_consumers, 0, True, "a floor rose"),
        (forget_bookings, 2, False, "though booked"),
    ],
)
def test_the_simulator_sees_a_request_that_is_served_wrongly(
    monkeypatch, mutant, nodes, has_pods, broken
):
    def play():
        with scene(scale_down_unneeded_time=timedelta(seconds=60)) as (sim, requests):
            red = sim.world.add_group("red", nodes)
            sim.loop.run_until(60)
            name = requests.request(2, "3", starts_after_s=None)
            sim.fleet.start()
            if has_pods:
                sim.loop.after(0, lambda: sim.world.configure(red, boot_s=60))
                sim.loop.after(20, requests.start_pods, name)
            sim.loop.run_until(240)
            assert name in requests.provisioned_at
            assert counts(sim) == [2]

    play()
    mutant(monkeypatch)
    with pytest.raises(Violation, match=broken):
        play()
