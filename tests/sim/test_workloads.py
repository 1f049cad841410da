"""Directed runs of scaling to zero, and proof that the simulator's judge of it can fail."""

from unittest.mock import AsyncMock

import pytest

from events import encode
from events.orders import CLUSTER
from services.actuator.workloads import scaler
from services.kube.workloads.targets import Target
from services.watcher.workloads import tracker
from tests.sim.checks.violation import Rule, Violation
from tests.sim.faults import set_database_down
from tests.sim.features.orders import Orders
from tests.sim.features.sleepers import ASLEEP, HPAS, Sleeper
from tests.sim.features.workloads import serve_workloads, unmet_by
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.kube.scaling import write_object
from tests.sim.process import Trap
from tests.sim.simulation import Simulation


def play(direct, plural="statefulsets"):
    with Simulation(1) as sim:
        sim.fleet.layout, sim.fleet.pace = EMBEDDED, LEISURELY
        sim.world.add_group("red", count=1, size=(0, 5))
        sleepers = {}
        serve_workloads(sim, sleepers)
        worker = sleepers["worker"] = Sleeper(sim, "worker", plural, cpu="3")

        def wait(seconds):
            sim.loop.run_until(sim.loop.now + seconds)

        sim.fleet.start()
        direct(sim, worker, wait)
        if fault := next(unmet_by(worker), None):
            raise Violation(*fault)
        sim.auditor.finish()


def running(sim):
    return sum(pod["status"]["phase"] == "Running" for pod in sim.cluster.storage["pods"].values())


def work_arrives_as_a_sleep_is_decided(sim, worker, wait):
    def arrive(_call):
        worker.set_queue(5)
        sim.cluster.network.link.down = True
        sim.loop.after(3, setattr, sim.cluster.network.link, "down", False)

    sim.traps.append(Trap("after", "sleep_requested", arrive))
    wait(150)
    assert (worker.queue, sim.referee.tally["slept"]) == (5, 0)


def a_pause_is_logged_during_the_last_look_at_the_queue(sim, worker, wait):
    operator, answer = Orders(sim, sim.rng), worker.answer

    def pause_meanwhile():
        worker.answer, sim.cluster.network.link.slow_s = answer, 3
        operator.command(CLUSTER, paused=True)
        return answer()

    def arm(_call):
        worker.answer = pause_meanwhile

    sim.traps.append(Trap("after", "sleep_requested", arm))
    wait(150)
    assert (sim.cluster.network.link.slow_s, sim.referee.tally["slept"]) == (3, 0)
    worker.set_queue(1)


def a_person_stops_a_busy_worker(sim, worker, wait):
    worker.set_queue(5)
    wait(60)
    worker.scale(0)
    wait(100)
    assert worker.replicas == 0


def the_hpa_and_the_database_go_while_tidemark_is_down(sim, worker, wait):
    wait(100)
    assert worker.zero_by == "tidemark"
    sim.fleet.kill(sim.fleet.running()[0], down_s=20)
    worker.set_leaving("deletion")
    sim.database.restore(sim.database.empty)
    wait(300)


def work_arrives_while_sql_is_down(sim, worker, wait):
    wait(300)
    assert (worker.replicas, len(sim.cluster.storage["nodes"])) == (0, 0)
    set_database_down(sim, True)
    worker.set_queue(25)
    wait(400)
    assert running(sim) == 3
    set_database_down(sim, False)
    wait(200)
    assert sim.auditor.state.workload_lives.of["StatefulSet/default/worker"].resets is None


def tidemark_dies_between_the_mark_and_the_count(sim, worker, wait):
    sim.traps.append(Trap("after", "PATCH crews", lambda call: sim.fleet.kill(call.process, 5)))
    wait(400)
    assert (sim.traps, worker.zero_by) == ([], "tidemark")


def the_watcher_sees_a_mark_whose_count_never_follows(sim, worker, wait):
    def die_later(call):
        call.delay_s = 5
        sim.loop.after(1, sim.fleet.kill, call.process, 10)
        sim.loop.after(2, sim.cluster.storage.patch, "crews", worker.key, {"status": {"a": 1}})

    sim.traps.append(Trap("before", "PATCH scale", die_later))
    wait(400)
    assert (sim.traps, worker.zero_by) == ([], "tidemark")


def a_person_stops_it_between_the_mark_and_the_count(sim, worker, wait):
    sim.traps.append(Trap("after", "PATCH crews", lambda _call: worker.scale(0)))
    wait(100)
    worker.set_queue(5)
    wait(60)
    assert (sim.traps, worker.replicas, worker.is_marked) == ([], 0, False)


def hpas_may_not_be_read(sim, worker, wait):
    wait(100)
    assert worker.zero_by == "tidemark"
    sim.cluster.storage.forbidden.add(HPAS)
    sim.fleet.kill(sim.fleet.running()[0], down_s=1)
    sim.demand.add("web", 2, cpu="3")
    wait(300)
    assert running(sim) == 3
    sim.demand.scale("web", 0)
    wait(300)
    assert len(sim.cluster.storage["nodes"]) == 1
    worker.set_queue(1)


def the_metric_fails_and_quotes_a_password(sim, worker, wait):
    worker.set_outage("failed")
    wait(150)
    assert worker.replicas == 1
    assert b"answered 500" in encode(sim.auditor.entries)
    assert b"hunter2" not in encode([sim.auditor.entries, sim.cluster.storage["events"]])
    worker.set_queue(1)


def an_api_is_down_as_the_marks_are_searched_for(sim, worker, wait):
    wait(100)
    sim.fleet.kill(sim.fleet.running()[0], down_s=1)
    worker.set_leaving("deletion")
    sim.database.restore(sim.database.empty)
    sim.cluster.server.broken.add("example.com/v1")
    wait(200)
    assert worker.replicas == 0
    sim.cluster.server.broken.clear()
    wait(100)


def another_kind_can_never_be_listed(sim, worker, wait):
    sim.cluster.server.broken.add("crews")
    the_hpa_and_the_database_go_while_tidemark_is_down(sim, worker, wait)


def its_kind_is_not_served_just_as_the_hpa_goes(sim, worker, wait):
    wait(100)
    kinds = sim.cluster.server.kinds.pop("example.com/v1")
    worker.set_leaving("deletion")
    wait(10)
    sim.cluster.server.kinds["example.com/v1"] = kinds
    wait(100)


def the_api_server_refuses_everything_for_a_moment_at_each_start(sim, worker, wait):
    wait(100)
    for _ in range(3):
        sim.cluster.storage.forbidden |= {HPAS, worker.plural}
        sim.cluster.network.break_watches("cut")
        wait(15)
        sim.cluster.storage.forbidden.clear()
        wait(60)
    assert (worker.replicas, sim.referee.tally["woke"]) == (0, 0)


def an_operator_undoes_each_sleep_before_it_can_be_seen(sim, worker, wait):
    def restore(_call):
        whole = {"metadata": {"labels": {ASLEEP: None}}, "spec": {"replicas": 1}}
        sim.loop.after(0, write_object, sim.cluster.storage, worker.plural, worker.key, whole, "op")
        sim.traps.append(Trap("after", "PATCH statefulsets", restore, skip=1))

    sim.traps.append(Trap("after", "PATCH statefulsets", restore, skip=1))
    wait(500)
    assert sim.referee.tally["slept"] == 3
    assert b"op has undone 3 sleeps" in encode(sim.cluster.storage[HPAS])
    worker.set_queue(1)


SCENES = {
    an_api_is_down_as_the_marks_are_searched_for: "crews",
    another_kind_can_never_be_listed: "statefulsets",
    its_kind_is_not_served_just_as_the_hpa_goes: "crews",
    the_api_server_refuses_everything_for_a_moment_at_each_start: "statefulsets",
    an_operator_undoes_each_sleep_before_it_can_be_seen: "statefulsets",
    work_arrives_as_a_sleep_is_decided: "statefulsets",
    a_pause_is_logged_during_the_last_look_at_the_queue: "statefulsets",
    a_person_stops_a_busy_worker: "crews",
    the_hpa_and_the_database_go_while_tidemark_is_down: "crews",
    work_arrives_while_sql_is_down: "statefulsets",
    tidemark_dies_between_the_mark_and_the_count: "crews",
    the_watcher_sees_a_mark_whose_count_never_follows: "crews",
    a_person_stops_it_between_the_mark_and_the_count: "crews",
    hpas_may_not_be_read: "statefulsets",
    the_metric_fails_and_quotes_a_password: "statefulsets",
}
SAFEGUARDS = {
    "a last look at the queue": (
        work_arrives_as_a_sleep_is_decided,
        Rule.SLEEP,
        (scaler, "objection", AsyncMock(return_value=None)),
    ),
    "the mark": (
        a_person_stops_a_busy_worker,
        Rule.SLEEP,
        (Target, "is_asleep", property(lambda target: not target.replicas)),
    ),
    "the search for marks": (
        the_hpa_and_the_database_go_while_tidemark_is_down,
        Rule.CONVERGES,
        (tracker, "find_marked", AsyncMock(return_value=([], {}))),
    ),
}


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.__name__)
def test_tidemark_comes_through(scene):
    play(scene, SCENES[scene])


@pytest.mark.parametrize("late_ms", range(0, 45, 5))
def test_each_undone_sleep_counts_once_however_much_of_it_the_watcher_saw(late_ms):
    def scene(sim, worker, wait):
        def let_the_mark_be_seen(call):
            call.delay_s = 1

        def meddle(_change):
            if not worker.replicas:
                sim.loop.after(late_ms / 1000, worker.reset, "op")
            elif worker.is_marked and sim.cluster.storage.writer:
                sim.traps.append(Trap("before", "PATCH statefulsets", let_the_mark_be_seen))

        sim.cluster.storage.listeners[worker.plural].append(meddle)
        wait(250)
        assert (sim.referee.tally["slept"], worker.is_marked) == (3, False)
        assert b"op has undone 3 sleeps" in encode(sim.cluster.storage[HPAS])
        worker.set_queue(1)

    play(scene)


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_the_simulator_notices_the_lack_of(name, monkeypatch):
    scene, rule, patch = SAFEGUARDS[name]
    monkeypatch.setattr(*patch)

    with pytest.raises(Violation) as caught:
        play(scene, SCENES[scene])

    assert caught.value.rule is rule, caught.value
