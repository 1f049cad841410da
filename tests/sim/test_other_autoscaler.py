"""Beside a Cluster Autoscaler whose Lease is not Tidemark's."""

import asyncio

import pytest

from events.moves import LEAVING
from events.orders import OtherAutoscalersSeen
from events.outcomes import ResizeSent
from services.actuator.reports import Reports
from services.actuator.takeover.liveness import Liveness
from services.actuator.takeover.monitor import AutoscalerMonitor
from services.app.status import status_of
from services.cli.output.status import say_status
from tests.sim.checks.violation import Rule, Violation
from tests.sim.faults import set_database_down
from tests.sim.features.other_autoscaler import OtherAutoscaler
from tests.sim.fleet import EMBEDDED, SPLIT
from tests.sim.kube.soft_taints import leaving_on
from tests.sim.process import Trap
from tests.sim.test_availability import story


def beside(*groups, signs=("leases", "configmaps")):
    def install(told):
        told.fleet.reports = Reports("cluster-autoscaler-status", scaling_events=True)
        told.other = OtherAutoscaler(told.sim, told.sim.rng)
        told.other.start(groups or [told.group], signs)

    return install


def writes_of(told):
    """All but those to its own Lease and its memory."""
    writes = []
    for kind in ("nodes", "eviction", "events", "machine"):
        told.sim.traps += [Trap("before", f"{verb} {kind}", writes.append) for verb in VERBS]
    return writes


VERBS = ("POST", "PATCH", "DELETE")


@pytest.mark.parametrize("signs", [("leases", "configmaps"), ("leases",), ("configmaps",)])
def test_tidemark_writes_nothing_says_why_and_goes_on_when_the_other_stops(signs, capsys):
    def prepare(told):
        beside(signs=signs)(told)
        told.writes = writes_of(told)
        told.sim.demand.scale("big", 4)

    with story(EMBEDDED, prepare) as told:
        told.wait(50)
        assert told.writes == []
        assert "kube-system/cluster-autoscaler-status" not in told.storage["configmaps"]
        say_status(status_of("sim", told.sim.auditor.state, {}, told.sim.cluster.now()))
        assert "while Cluster Autoscaler in autoscaling is live" in capsys.readouterr().out

        told.edit_group(spec={"replicas": 4})
        told.other.stop()
        told.wait_for(lambda: not told.sim.auditor.state.orders.other_autoscalers, within_s=62)
        told.wait(10)
        assert told.logged(ResizeSent) == [], "what the other bought is not bought again"
        told.sim.demand.scale("big", 5)
        told.wait_for(lambda: told.count() == 5, within_s=10)


def test_one_that_starts_during_a_removal_spares_the_machine():
    with story(SPLIT) as told:
        told.at("after", "node_tainted", lambda _: told.later(0, beside(), told))
        told.wait_for(lambda: told.tally["untainted"], within_s=40)
        told.wait(40)

        assert (told.count(), told.tally["evicted"], told.sim.referee.marks_left()) == (3, 0, [])


def test_only_the_groups_that_both_size_are_left_alone():
    def prepare(told):
        told.sim.world.add_group("blue", count=0)
        beside()(told)
        told.sim.demand.scale("big", 4)

    with story(EMBEDDED, prepare) as told:
        told.wait(30)

        assert (told.count(0), told.count(1)) == (3, 1)


def test_one_that_sizes_other_groups_stops_nothing():
    with story(EMBEDDED, beside("MachineDeployment/another-cluster/red")) as told:
        told.wait_for(lambda: told.count() == 2, within_s=60)


def test_tidemark_stands_by_without_its_database_too():
    with story(EMBEDDED) as told:
        set_database_down(told.sim, True)
        beside()(told)
        told.sim.demand.scale("big", 4)
        told.wait(50)
        assert told.count() == 3

        told.other.stop()
        told.wait_for(lambda: told.count() == 4, within_s=70)


@pytest.mark.parametrize("api_is_down", [False, True])
def test_watches_that_bring_nothing_are_no_sign_that_the_other_stopped(api_is_down):
    with story(EMBEDDED, beside()) as told:
        told.wait(20)
        network = told.sim.cluster.network
        network.lag_s |= {"leases": 200, "configmaps": 200}
        told.wait(55)
        network.link.down = api_is_down
        told.wait(10)
        network.link.down = False
        told.wait(20)

        assert all(each.live for each in told.logged(OtherAutoscalersSeen))


def test_a_soft_taint_that_is_logged_during_the_first_look_is_taken_off(monkeypatch):
    async def read_slowly(monitor, *, afresh):
        await asyncio.sleep(5)
        return await read(monitor, afresh=afresh)

    def leave_a_taint(told):
        taint = {"key": LEAVING, "value": "old", "effect": "PreferNoSchedule"}
        told.later(3, told.storage.patch, "nodes", told.busy[0], {"spec": {"taints": [taint]}})

    read = AutoscalerMonitor._read
    monkeypatch.setattr(AutoscalerMonitor, "_read", read_slowly)
    with story(EMBEDDED, leave_a_taint) as told:
        told.wait(20)

        assert not leaving_on(told.storage["nodes"][told.busy[0]])


def test_the_simulator_notices_two_autoscalers_at_work(monkeypatch):
    monkeypatch.setattr(Liveness, "judge", lambda *_: [])
    with pytest.raises(Violation) as caught, story(EMBEDDED, beside()) as told:
        told.wait(70)
        told.sim.demand.scale("big", 5)
        told.wait(10)
    assert caught.value.rule is Rule.VETO
