"""Scenes in which the order of the scheduler's queue would cost a node, were there no hints."""

import random
from itertools import count

import pytest

from events.orders import CLUSTER
from services.actuator.hints import nominator
from services.actuator.hints.pacing import WRITES_A_POD
from tests.sim import scenes
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.orders import Orders
from tests.sim.features.slow_starts import SlowStarts
from tests.sim.kube.nominations import nominate, nomination_of, nominator_of
from tests.sim.kube.pods import node_of


def play(direct=lambda scene: None, start_s=None):
    """Two nodes of 4 cores hold these pods only if each takes one of 3 cores and one of 1."""
    played = []

    def with_pods(scene):
        sim, turns = scene.sim, count(1)
        starts = SlowStarts(sim, random.Random(0))
        starts.start_s = start_s or (lambda: 20 * next(turns))
        sim.features.append(starts)
        sim.world.add_group("blue", count=0, pool="blue")
        scene.later(30, sim.demand.add, "one", 2, "1", "blue")
        scene.later(30, sim.demand.add, "three", 2, "3", "blue")
        scene.at("after", "floor_raised", lambda _: None)
        direct(scene)
        scene.later(200, lambda: played.append((blue(scene).count, sim.referee.tally)))

    scenes.play(with_pods)
    return played[0]


def blue(scene):
    return next(group for group in scene.sim.world.groups() if group.name.endswith("blue"))


def unbound(scene):
    return [pod for pod in scene.storage["pods"].values() if not node_of(pod)]


def test_hints_save_the_node_that_the_queues_order_would_cost():
    nodes, tally = play()
    assert nodes == 2
    assert 0 < tally["nominated"] <= 4 * WRITES_A_POD


def test_without_the_permission_every_pod_still_gets_a_node():
    nodes, tally = play(lambda scene: scene.storage.forbidden.add("pods/status"))
    assert (nodes, tally["nominated"]) == (3, 0)


def test_a_new_leader_goes_on_with_the_hints_and_buys_nothing_for_nominated_pods():
    def crash(scene):
        scene.at("after", "PATCH status", lambda call: scene.sim.fleet.kill(call.process, down_s=2))

    assert play(crash)[0] == 2


def test_no_pod_waits_for_a_tidemark_that_is_dead():
    waiting = []

    def die(scene):
        def kill(call):
            scene.sim.fleet.kill(call.process, down_s=100)
            scene.later(60, lambda: waiting.append(len(unbound(scene))))

        scene.at("after", "PATCH status", kill)

    play(die)
    assert waiting in ([0], [1]), "at worst, the pods are packed as they would be with no hints"


def test_a_hands_off_pause_withdraws_the_nominations():
    seen = []

    def pause(scene):
        orders = Orders(scene.sim, random.Random(0))

        def look():
            seen.append(sum(nominator_of(pod) == "tidemark" for pod in unbound(scene)))

        def begin(_):
            scene.later(10, look)
            scene.later(11, orders.command, CLUSTER, True, True)
            scene.later(45, look)
            scene.later(50, orders.command, CLUSTER, False)

        scene.at("after", "PATCH status", begin)

    play(pause, start_s=lambda: 60)
    assert seen == [4, 0]


def a_rival_nominates_just_before_tidemark(scene):
    def cut_in(_):
        for pod in unbound(scene):
            if not nomination_of(pod):
                nominate(scene.storage, pod, scene.idle, "rival")

    scene.at("before", "PATCH status", cut_in)


def test_anothers_nomination_is_kept_only_by_the_writes_precondition(monkeypatch):
    play(a_rival_nominates_just_before_tidemark)

    async def blindly(kube, pod, node):
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
        change = {"status": {"nominatedNodeName": node or None}}
        await kube.patch(path, change, version=None, manager="tidemark")

    monkeypatch.setattr(nominator, "nominate", blindly)
    with pytest.raises(Violation) as broken:
        play(a_rival_nominates_just_before_tidemark)
    assert broken.value.rule is Rule.HINTS


def test_a_scheduler_that_clears_every_nomination_gets_only_so_many():
    def clear_all(scene):
        for pod in unbound(scene):
            nominate(scene.storage, pod, None)

    def fight(scene):
        for at_s in range(30, 190):
            scene.later(at_s, clear_all, scene)

    assert play(fight, start_s=lambda: 120)[1]["nominated"] == 4 * WRITES_A_POD


def test_a_refused_nomination_is_not_sent_again():
    sent = []

    def refuse(scene):
        def note(_):
            scene.storage.forbidden.add("pods/status")
            sent.append(1)
            scene.at("before", "PATCH status", note)

        scene.at("before", "PATCH status", note)

    nodes, _ = play(refuse)
    assert (nodes, len(sent)) == (3, 4)
