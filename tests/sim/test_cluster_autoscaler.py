"""Beside a Cluster Autoscaler, and after one."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
import yaml
from msgspec.structs import replace

from events.intents import FloorRaised
from events.outcomes import ForeignWriteSeen, ResizeSent
from events.state import State
from events.verdicts import GroupBackedOff
from services.actuator.reports import Reports
from services.actuator.takeover.detection import OtherAutoscaler
from services.actuator.takeover.leftovers import LeftoverCleaner
from services.actuator.takeover.liveness import Liveness
from services.actuator.takeover.shadow import Shadow
from services.history.shadow.report import ShadowTracker
from services.sandbox import manifests
from services.sandbox.kubelet import STOP_SECONDS
from tests import autoscaler
from tests.autoscaler import HARD, SOFT
from tests.sim.checks.violation import Rule, Violation
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.process import Trap
from tests.sim.scenes import SEED, Scene
from tests.sim.simulation import Simulation

STATUS = "kube-system/cluster-autoscaler-status"
LEASE = "kube-system/cluster-autoscaler"
DELAY = "delay-deletion.cluster-autoscaler.kubernetes.io/logs"


@contextmanager
def staged(reports=None, **settings):
    with Simulation(SEED) as sim:
        fleet = sim.fleet
        fleet.layout, fleet.pace, fleet.reports = EMBEDDED, LEISURELY, reports or Reports()
        settings.setdefault("scale_down_unneeded_time", timedelta(seconds=20))
        fleet.settings = replace(fleet.settings, **settings)
        yield Scene(sim)


def play(scene, until):
    scene.sim.fleet.start()
    scene.sim.loop.run_until(until)


def logged(scene, kind):
    return [each.event for each in scene.sim.auditor.entries if isinstance(each.event, kind)]


def reasons(scene, kind):
    events = scene.storage["events"].values()
    return {each["reason"] for each in events if each["involvedObject"]["kind"] == kind}


def outwait_and_fight(scene):
    """The other autoscaler buys long after the provision time, and then goes to and fro."""
    scene.later(100, scene.sim.demand.scale, "big", 4)
    scene.later(500, lambda: scene.edit_group(spec={"replicas": 4}))
    scene.later(700, scene.sim.demand.scale, "big", 2)
    for number, count in enumerate((5, 4, 5, 4, 5, 4)):
        scene.later(
            800 + 5 * number, lambda count=count: scene.edit_group(spec={"replicas": count})
        )
    play(scene, 1000)


def test_a_shadow_writes_nothing_follows_the_count_and_neither_backs_off_nor_contests():
    with staged(Reports("cluster-autoscaler-status", scaling_events=True), shadow=True) as scene:
        writes = []
        scene.sim.traps += [
            Trap("before", verb, writes.append) for verb in ("POST ", "PATCH ", "DELETE ")
        ]
        outwait_and_fight(scene)
        scene.sim.auditor.finish()

        assert writes == []
        assert logged(scene, GroupBackedOff | ForeignWriteSeen) == []
        assert scene.sim.auditor.state.intents[scene.group].count == 4
        assert len(logged(scene, FloorRaised)) <= 2, "a standing wish is not made again"
        tracker = ShadowTracker(State())
        for entry in scene.sim.auditor.entries:
            tracker.see(entry)
        purchases = tracker.report("sim").purchases
        assert purchases.machines["tidemark_first"] == 1
        assert purchases.machines["only_other"] == 3
        assert purchases.median_lead_seconds == pytest.approx(400, abs=10)


def test_a_decider_that_does_not_know_of_the_shadow_would_back_off(monkeypatch):
    monkeypatch.setattr("services.app.assembly.Actuator", lambda term, *_: Shadow(term))
    with staged() as scene:
        outwait_and_fight(scene)

        assert logged(scene, GroupBackedOff)


def hold_the_lease(scene, until):
    """Unknown to the referee, for whom any write of Tidemark's meanwhile is then a violation."""
    listeners = scene.storage.listeners["leases"]
    muted, listeners[:] = listeners[:], []
    lease = {"holderIdentity": "host", "renewTime": scene.sim.cluster.now().isoformat()}
    if LEASE not in scene.storage["leases"]:
        metadata = {"namespace": "kube-system", "name": "cluster-autoscaler"}
        scene.storage.create("leases", {"kind": "Lease", "metadata": metadata})
    scene.storage.patch("leases", LEASE, {"spec": lease})
    listeners[:] = muted
    if scene.sim.loop.now < until:
        scene.later(10, hold_the_lease, scene, until)


@pytest.mark.parametrize("waits_s", [200, 600])
def test_what_the_other_bought_while_tidemark_waited_is_not_bought_again(waits_s):
    """One wait ends with the purchase still wanted, the other with the group backed off."""
    times = dict.fromkeys(
        ("initial_node_group_backoff_duration", "max_node_group_backoff_duration"),
        timedelta(minutes=30),
    )
    with staged(
        scale_down_enabled=False, max_node_provision_time=timedelta(minutes=6), **times
    ) as scene:
        hold_the_lease(scene, until=waits_s)
        scene.later(40, scene.sim.demand.scale, "big", 4)
        scene.later(60, lambda: scene.edit_group(spec={"replicas": 4}))
        play(scene, waits_s + 150)
        assert logged(scene, FloorRaised)
        assert logged(scene, ResizeSent) == []

        scene.sim.demand.scale("big", 5)
        scene.sim.loop.run_until(waits_s + 180)

        assert [(each.before, each.after) for each in logged(scene, ResizeSent)] == [(4, 5)]


def leave_marks(scene, *keys, **age):
    node = min(scene.storage["nodes"])
    scene.storage.patch("nodes", node, autoscaler.marks(scene.sim.cluster.now(), *keys, **age))
    return node


def permit_clearing(scene, node):
    scene.sim.referee._marks[node] |= {HARD, SOFT, "cordon"}


def is_marked(scene, node):
    spec = scene.storage["nodes"][node]["spec"]
    return bool(spec.get("taints") or spec.get("unschedulable"))


def keep_reporting(scene, groups, until):
    def report():
        status = autoscaler.status_map(scene.sim.cluster.now(), groups)
        if STATUS in scene.storage["configmaps"]:
            scene.storage.patch("configmaps", STATUS, status)
        else:
            scene.storage.create("configmaps", status)
        if scene.sim.loop.now < until:
            scene.later(10, report)

    report()


def test_the_marks_of_the_leases_last_holder_are_cleared_at_once():
    with staged() as scene:
        node = leave_marks(scene, HARD, SOFT)
        permit_clearing(scene, node)
        play(scene, 100)

        assert not is_marked(scene, node)
        assert "ClusterAutoscalerCleanup" in reasons(scene, "Node")


def test_a_soft_taint_is_cleared_without_asking_the_provider(monkeypatch):
    monkeypatch.delattr(LeftoverCleaner, "_keep_machine")
    with staged(scale_down_enabled=False) as scene:
        node = leave_marks(scene, SOFT)
        permit_clearing(scene, node)
        play(scene, 100)

        assert not is_marked(scene, node)


def test_a_mark_made_after_the_handover_stands_for_as_long_as_a_removal_can_take():
    with staged(scale_down_enabled=False) as scene:
        play(scene, 100)
        node = leave_marks(scene, HARD)
        scene.sim.loop.run_until(100 + 19 * 60)
        permit_clearing(scene, node)
        scene.sim.loop.run_until(100 + 21 * 60)

        assert not is_marked(scene, node)


def beside_one_that_sizes_the_group(scene):
    keep_reporting(scene, [scene.group], until=300)
    node = leave_marks(scene, HARD, ago=timedelta(hours=1))
    play(scene, 300)
    return node


def test_a_live_autoscaler_keeps_its_marks_and_its_status_until_it_falls_silent():
    with staged(Reports("cluster-autoscaler-status")) as scene:
        node = beside_one_that_sizes_the_group(scene)
        assert (
            "tidemark.dev/last-updated"
            not in scene.storage["configmaps"][STATUS]["metadata"]["annotations"]
        )

        permit_clearing(scene, node)
        scene.sim.loop.run_until(960)

        assert not is_marked(scene, node)
        assert "cloudProviderTarget" in scene.storage["configmaps"][STATUS]["data"]["status"]


def test_the_simulator_notices_marks_taken_from_a_live_autoscaler(monkeypatch):
    monkeypatch.setattr(OtherAutoscaler, "may_size", lambda *_: False)
    monkeypatch.setattr(Liveness, "judge", lambda *_: [])
    with pytest.raises(Violation) as caught, staged() as scene:
        beside_one_that_sizes_the_group(scene)

    assert caught.value.rule is Rule.MARKS


def test_a_node_whose_count_was_already_lowered_keeps_its_marks():
    with staged() as scene:
        scene.later(0, lambda: scene.sim.world.configure(scene.group, reconcile_lag_s=200))
        scene.sim.loop.run_until(61)
        node = leave_marks(scene, HARD)
        scene.edit_group(spec={"replicas": 2})
        play(scene, 150)

        assert is_marked(scene, node)


def test_the_status_and_the_events_follow_a_removal_and_a_purchase_and_then_cease():
    with staged(Reports("cluster-autoscaler-status", scaling_events=True)) as scene:
        written = []
        scene.storage.listeners["configmaps"].append(
            lambda change: (
                "status" in change.new["data"]
                and written.append(
                    (scene.sim.loop.now, yaml.safe_load(change.new["data"]["status"]))
                )
            )
        )
        scene.later(200, scene.sim.demand.scale, "big", 4)
        play(scene, 400)
        scene.sim.settle(until=1300)

        wide = [status["clusterWide"] for _, status in written]
        assert "CandidatesPresent" in {each["scaleDown"]["status"] for each in wide}
        assert "InProgress" in {each["scaleUp"]["status"] for each in wide}
        assert wide[-1]["health"]["nodeCounts"]["registered"]["ready"] == 4
        assert len({each["health"]["lastTransitionTime"] for each in wide}) == 1
        assert written[-1][0] < 400
        assert reasons(scene, "ConfigMap") == {"ScaleDown", "ScaledUpGroup"}
        assert reasons(scene, "Pod") == {"ScaleDown", "TriggeredScaleUp"}


@pytest.mark.parametrize(("lifted_after_s", "waits_s"), [(40, 40), (900, 120)])
def test_a_delay_annotation_holds_a_drained_node_until_it_is_lifted_or_times_out(
    lifted_after_s, waits_s
):
    with staged() as scene:
        times = []

        def annotate(value):
            scene.storage.patch("nodes", scene.idle, {"metadata": {"annotations": {DELAY: value}}})

        def drained(_):
            times.append(scene.sim.loop.now)
            scene.later(lifted_after_s, annotate, None)

        scene.at("after", "node_tainted", lambda _: annotate("true"))
        scene.at("after", "node_drained", drained)
        scene.at("after", "DELETE machines", lambda _: times.append(scene.sim.loop.now))
        play(scene, 400)

        assert waits_s <= times[1] - times[0] < waits_s + 10


@pytest.mark.parametrize(
    ("tiers", "graces"), [("1000:20,0:100", (100, 20)), ("1000:0,0:100", (100, 300))]
)
def test_pods_leave_tier_by_tier_each_with_its_grace_and_zero_is_no_cap(tiers, graces):
    with staged(drain_priority_config=tiers, max_pod_eviction_time=timedelta(seconds=30)) as scene:
        for name, priority, stop_s in (("high", 2000, "15"), ("low", -5, "90")):
            options = {"annotations": {STOP_SECONDS: stop_s}, "terminationGracePeriodSeconds": 300}
            app = manifests.deployment(name, 0, cpu="100m", priority=priority, **options)
            scene.storage.create("replicasets", app | {"kind": "ReplicaSet"})
            scene.sim.demand.bind_new_pod(name, scene.idle, after_s=0)
        evicted = {}

        def note(change):
            meta = (change.new or change.old)["metadata"]
            if scene.storage.writer:
                evicted[meta["labels"]["app"]] = (
                    scene.sim.loop.now,
                    meta["deletionGracePeriodSeconds"],
                )

        scene.storage.listeners["pods"].append(note)
        play(scene, 400)

        assert (evicted["low"][1], evicted["high"][1]) == graces
        assert evicted["high"][0] - evicted["low"][0] >= 90
        assert scene.idle not in scene.storage["nodes"]
