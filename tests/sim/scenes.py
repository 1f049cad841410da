"""Directed runs. Each brings about the one moment that some safeguard is there for."""

import random
from datetime import timedelta

from msgspec.structs import replace

from events.orders import CLUSTER
from services.sandbox.clusterapi import api
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.orders import Orders
from tests.sim.fleet import EMBEDDED, LEISURELY, PAIR
from tests.sim.process import Trap
from tests.sim.simulation import Simulation

SEED = 1
CALM_AT_S = 400
END_AT_S = 1300


class Scene:
    """Three nodes: two are full and pinned, and the last runs one small pod that could move."""

    def __init__(self, sim):
        self.sim = sim
        self.later = sim.loop.after
        self.storage = sim.cluster.storage
        self.sprung = False
        self.end_at_s = END_AT_S
        self.group = sim.world.add_group("red", count=3, size=(0, 5))
        sim.loop.run_until(60)
        *self.busy, self.idle = sorted(self.storage["nodes"])
        sim.demand.add("big", 0, cpu="3", pinned=True)
        sim.demand.add("small", 0, cpu="300m", stop_s=8, max_unavailable=1)
        sim.demand.add("late", 0, cpu="300m")
        for app, node in (*(("big", node) for node in self.busy), ("small", self.idle)):
            sim.demand.bind_new_pod(app, node, after_s=0)

    def at(self, when, write, effect):
        def spring(call):
            self.sprung = True
            effect(call)

        self.sim.traps.append(Trap(when, write, spring))

    def edit_group(self, **change):
        self.storage.patch("machinedeployments", "default/red", change)

    def land_pod(self, after_s):
        self.sim.demand.bind_new_pod("late", self.idle, after_s)

    def pause_unseen(self):
        """Only a fresh read of the provider can tell: the watcher is 12 s behind."""
        self.sim.cluster.network.lag_s["machinedeployments"] = 12
        self.edit_group(metadata={"annotations": {api.PAUSED: ""}})
        self.later(20, self.sim.cluster.network.lag_s.clear)
        self.later(60, lambda: self.edit_group(metadata={"annotations": {api.PAUSED: None}}))


def play(direct):
    """Raises the `Violation`, if there is one."""
    with Simulation(SEED) as sim:
        fleet, sim.calm_at = sim.fleet, CALM_AT_S
        fleet.layout, fleet.pace = EMBEDDED, LEISURELY
        fleet.settings = replace(fleet.settings, scale_down_unneeded_time=timedelta(seconds=20))
        scene = Scene(sim)
        direct(scene)
        fleet.start()
        sim.loop.run_until(CALM_AT_S)
        assert scene.sprung, "the moment that this scene waits for never came"
        sim.settle(until=scene.end_at_s)


def a_calm_removal(scene):
    scene.at("after", "DELETE machines", lambda _: None)


def a_leader_freezes_before_it_appends(scene):
    scene.sim.fleet.layout = PAIR
    scene.at("before", "nodes_judged", lambda call: call.process.freeze(LEISURELY.lease_s * 2))


def a_pause_begins_just_before_the_removal(scene):
    scene.at("after", "nodes_judged", lambda _: scene.later(17, scene.pause_unseen))


def a_pause_begins_during_the_drain(scene):
    scene.at("after", "POST eviction", lambda _: scene.pause_unseen())


def a_pod_lands_while_the_actuator_is_down(scene):
    def crash(call):
        scene.sim.fleet.kill(call.process, down_s=5)
        scene.land_pod(after_s=1)

    scene.at("after", "node_drained", crash)


def a_binding_is_in_flight_at_the_taint(scene):
    scene.later(1, scene.sim.demand.scale, "small", 0)
    scene.at("before", "PATCH nodes", lambda _: scene.land_pod(after_s=3))


def a_person_undoes_a_decrement_whose_answer_was_lost(scene):
    def undo(call):
        call.answer_lost = True
        scene.edit_group(spec={"replicas": 3})

    scene.at("after", "PATCH machinedeployments", undo)


def the_controllers_see_machines_late(scene):
    world = scene.sim.world
    scene.at("after", "node_drained", lambda _: world.configure(scene.group, machine_cache_lag_s=8))


def a_delete_lands_after_its_removal_was_given_up(scene):
    def hold_up(call):
        call.delay_s = 25
        scene.later(20, scene.land_pod, 0)

    scene.at("before", "DELETE machines", hold_up)


def the_minimum_rises_at_the_point_of_no_return(scene):
    bounds = {"annotations": {api.MIN_SIZE: "3"}}
    scene.at("after", "DELETE machines", lambda _: scene.edit_group(metadata=bounds))


def the_clock_is_an_hour_ahead_of_the_cluster(scene):
    scene.sim.database.skew_s = 3600
    a_calm_removal(scene)


def the_clock_steps_back_as_a_group_is_backed_off(scene):
    def block(blocked):
        scene.sim.world.configure(scene.group, preflight_blocked=blocked)

    def step_back(_):
        scene.sim.database.skew_s = -300
        scene.later(60, block, False)

    scene.later(0, block, True)
    scene.later(1, scene.sim.demand.scale, "big", 4)
    scene.at("before", "group_backed_off", step_back)


def a_removal_of_a_cordoned_node_is_given_up(scene):
    def cordon(_):
        scene.storage.patch("nodes", scene.idle, {"spec": {"unschedulable": True}})
        scene.sim.demand.bind_new_pod("big", scene.idle, after_s=3)

    scene.at("after", "removal_requested", cordon)


def a_pinned_pod_lands_after_the_taint(scene):
    demand = scene.sim.demand
    scene.at("after", "PATCH nodes", lambda _: demand.bind_new_pod("big", scene.idle, after_s=1))


def demand_rises(scene):
    scene.at("after", "removal_finished", lambda _: scene.sim.demand.scale("big", 4))


def a_person_takes_one_of_the_taints_off(scene):
    def untaint():
        taints = scene.storage["nodes"][scene.idle]["spec"]["taints"]
        kept = [each for each in taints if each["key"] != "tidemark.dev/removing"]
        scene.storage.patch("nodes", scene.idle, {"spec": {"taints": kept}})

    scene.at("after", "node_tainted", lambda _: untaint())


def the_maximum_falls_as_the_count_is_raised(scene):
    bounds = {"annotations": {api.MAX_SIZE: "4"}}
    scene.later(1, scene.sim.demand.scale, "big", 5)
    scene.at("before", "PATCH machinedeployments", lambda _: scene.edit_group(metadata=bounds))


def a_person_deletes_a_node(scene):
    """Its Machine goes on naming it."""
    fleet = scene.sim.fleet
    fleet.settings = replace(fleet.settings, max_node_provision_time=timedelta(seconds=120))
    scene.at("after", "nodes_judged", lambda _: scene.storage.delete("nodes", scene.idle))


def a_pause_is_ordered_while_the_provider_is_kept_waiting(scene):
    """The referee excuses a process that waits for an answer, so the scene judges for itself."""

    def hold_up(call):
        call.delay_s = 8
        scene.later(0.5, orders.command, CLUSTER, True)
        scene.later(30, judge)
        scene.later(60, orders.command, CLUSTER, False)

    def judge():
        if scene.sim.referee.tally["deleted"]:
            raise Violation(Rule.VETO, "a deletion that was not yet sent outran a pause")

    orders = Orders(scene.sim, random.Random(0))
    scene.at("before", "PATCH machines", hold_up)
