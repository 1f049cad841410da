"""Each part goes down in turn, at the production pace."""

import asyncio
from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from events.intents import FloorRaised, LogRewound
from events.orders import CLUSTER, Orders
from events.outcomes import DeletionSent, ForeignWriteSeen, RemovalAborted
from events.reasons import GrownInOutage
from services.actuator.outage.memory_store import MemoryStore
from services.actuator.removal import checks
from services.actuator.sizing.resizer import GroupResizer
from services.app import assembly
from services.common.roles import Role
from services.runtime.pace import Pace
from services.sandbox.clusterapi import api
from store import rows
from store.errors import DatabaseDown
from tests.sim import scenes
from tests.sim.checks.violation import Rule, Violation
from tests.sim.faults import set_database_down
from tests.sim.features import orders
from tests.sim.features.sleepers import Sleeper
from tests.sim.features.workloads import serve_workloads
from tests.sim.fleet import EMBEDDED, PAIR, SPLIT, SPLIT_WITH_STANDBYS
from tests.sim.simulation import Simulation

UNNEEDED_S = 20


class Story(scenes.Scene):
    """The scene's idle node would go after `UNNEEDED_S`, and each more big pod needs a node."""

    def __init__(self, sim):
        super().__init__(sim)
        self.fleet, self.tally = sim.fleet, sim.referee.tally
        self.operator = orders.Orders(sim, sim.rng)

    def wait(self, seconds):
        self.sim.loop.run_until(self.sim.loop.now + seconds)

    def wait_for(self, condition, within_s):
        deadline = self.sim.loop.now + within_s
        while not condition():
            assert self.sim.loop.now < deadline, f"still not so after {within_s} s"
            self.wait(0.25)

    def count(self, group=0):
        return self.sim.world.groups()[group].count

    def logged(self, kind):
        return [each.event for each in self.sim.auditor.entries if isinstance(each.event, kind)]

    def leader(self, role):
        return next(each for each in self.fleet.running() if role in each.follower.leading)

    def restart_all(self, down_s=0):
        for process in self.fleet.running():
            self.fleet.kill(process, down_s)

    def stuck(self, for_s):
        found = []
        for process in self.fleet.running():
            self.later(0, lambda each=process: found.extend(each.follower.watchdog.stuck(for_s)))
        self.wait(0.1)
        return found


@contextmanager
def story(layout, prepare=None):
    with Simulation(scenes.SEED) as sim:
        fleet = sim.fleet
        fleet.layout, fleet.pace = layout, Pace()
        fleet.settings = replace(
            fleet.settings,
            scale_down_unneeded_time=timedelta(seconds=UNNEEDED_S),
            scale_down_delay_after_add=timedelta(seconds=30),
        )
        told = Story(sim)
        if prepare:
            prepare(told)
        fleet.start()
        told.wait(6)
        yield told
        sim.auditor.finish()


def test_a_pause_that_is_logged_just_ahead_of_a_deletion_spares_the_machine():
    def pause_meanwhile(call):
        call.delay_s = 0.15  # Long enough for the pause, and too short for the roller's hold.
        told.operator.command(CLUSTER, paused=True)

    with story(EMBEDDED) as told:
        told.at("before", "deletion_sent", pause_meanwhile)
        told.wait_for(lambda: told.logged(DeletionSent), within_s=120)
        told.wait(20)

        assert (told.count(), told.idle in told.storage["nodes"]) == (3, True)


@pytest.mark.parametrize("role", Role)
def test_a_standby_goes_on_from_the_log(role):
    with story(PAIR) as told:
        told.fleet.kill(told.leader(role), down_s=500)
        told.sim.demand.scale("big", 4)

        told.wait_for(lambda: told.count() == 4, within_s=10)


def test_a_frozen_leader_blocks_nobody_and_does_no_harm_when_it_thaws():
    with story(PAIR) as told:
        told.at("before", "PATCH nodes", lambda call: call.process.freeze(60))
        told.wait_for(lambda: told.sprung, within_s=30)

        told.wait_for(lambda: told.count() == 2, within_s=55)
        told.wait(60)
        assert (told.count(), told.tally["deleted"], told.sim.referee.marks_left()) == (2, 1, [])


@pytest.mark.parametrize("layout", [PAIR, SPLIT_WITH_STANDBYS], ids=["pair", "split"])
def test_a_decision_that_outlasts_the_lease_loses_no_lease_and_still_counts(layout):
    with story(layout) as told:
        leaders = {role: told.leader(role) for role in Role}
        told.sim.loop.thread_s = 3 * told.fleet.pace.lease_s
        told.sim.demand.scale("big", 4)

        told.wait_for(lambda: told.count() == 4, within_s=4 * told.sim.loop.thread_s)

        assert {role: told.leader(role) for role in Role} == leaders


def test_scaling_goes_on_without_nats():
    with story(SPLIT) as told:
        told.sim.broker.loss = 1
        told.wait_for(lambda: told.count() == 2, within_s=60)
        told.sim.demand.scale("big", 3)
        told.wait_for(lambda: told.count() == 3, within_s=4)


def test_nothing_goes_on_a_stale_view_and_liveness_holds():
    def outlast_a_fresh_view(told):
        wait = timedelta(seconds=2 * UNNEEDED_S)
        told.fleet.settings = replace(told.fleet.settings, scale_down_unneeded_time=wait)

    with story(EMBEDDED, outlast_a_fresh_view) as told:
        network = told.sim.cluster.network
        network.link.down = True
        network.break_watches("cut")
        told.wait(130)
        assert told.stuck(for_s=120) == []

        network.link.down = False
        told.wait(2 * UNNEEDED_S - 1)
        assert told.tally["tainted"] == 0
        told.wait_for(lambda: told.count() == 2, within_s=60)


def test_a_malformed_group_is_set_aside_and_the_others_go_on():
    def spoil_another(told):
        told.sim.world.add_group("blue", count=0)
        bounds = {"metadata": {"annotations": {api.MAX_SIZE: "many"}}}
        told.storage.patch("machinedeployments", "default/blue", bounds)

    with story(EMBEDDED, spoil_another) as told:
        told.sim.demand.scale("big", 4)
        told.wait_for(lambda: told.tally["raised"], within_s=5)
        assert list(told.sim.auditor.state.problems) == ["groups:MachineDeployment/default/blue"]


@pytest.mark.parametrize("restarts", ["never", "before it grows", "after it grows"])
def test_without_sql_it_only_grows_and_that_is_recorded_as_floor(restarts):
    with story(SPLIT) as told:
        told.wait_for(lambda: told.count() == 2, within_s=60)  # So that growth undoes a write.
        told.wait(5)
        set_database_down(told.sim, True)
        if restarts == "before it grows":
            told.restart_all()
        told.sim.demand.scale("big", 4)
        told.wait(26)
        assert told.count() == 2

        told.wait_for(lambda: told.count() == 4, within_s=17)
        if restarts == "after it grows":
            told.restart_all()
        told.sim.demand.scale("big", 2)
        told.wait(130 if restarts == "never" else 15)
        assert (told.count(), told.stuck(for_s=120)) == (4, [])

        set_database_down(told.sim, False)
        told.wait(12)
        intent = told.sim.auditor.state.intents[told.group]
        assert (intent.floor, intent.count, intent.claims, intent.reversed_at) == (4, 4, {}, ())
        assert told.logged(FloorRaised) == [FloorRaised(told.group, 2, 4, (GrownInOutage(),))]
        assert told.logged(ForeignWriteSeen) == []


def test_a_full_disk_that_still_renews_leases_is_an_outage_and_restarts_nothing(monkeypatch):
    with story(SPLIT) as told:

        def insert(connection, *row, really=rows.insert):
            if connection is told.sim.database.connection:
                raise DatabaseDown("could not extend file")
            really(connection, *row)

        with monkeypatch.context() as patch:
            patch.setattr(rows, "insert", insert)
            told.sim.demand.scale("big", 4)
            told.wait_for(lambda: told.count() == 4, within_s=45)
            told.wait(20)
            assert told.stuck(for_s=30) == []

        told.wait(12)
        assert told.sim.auditor.state.intents[told.group].floor == 4
        assert (told.count(), told.tally["tainted"], told.logged(ForeignWriteSeen)) == (4, 0, [])


def test_without_sql_a_sleeper_wakes_and_does_not_sleep_again():
    sleepers = {}

    def add_sleeper(told):
        serve_workloads(told.sim, sleepers, poll_s=2)
        sleepers["worker"] = Sleeper(told.sim, "worker", "statefulsets", idle_s=5, cpu="100m")

    with story(EMBEDDED, add_sleeper) as told:
        worker = sleepers["worker"]
        told.wait_for(lambda: worker.replicas == 0, within_s=20)
        set_database_down(told.sim, True)
        worker.set_queue(5)
        told.wait_for(lambda: worker.replicas, within_s=35)
        worker.set_queue(0)
        told.wait(40)
        assert worker.replicas == 1

        set_database_down(told.sim, False)
        told.wait_for(lambda: worker.replicas == 0, within_s=60)


def test_anothers_increase_after_an_outages_own_is_still_a_claim():
    with story(EMBEDDED) as told:
        set_database_down(told.sim, True)
        told.sim.demand.scale("big", 4)
        told.wait_for(lambda: told.count() == 4, within_s=35)
        told.edit_group(spec={"replicas": 5})
        set_database_down(told.sim, False)
        told.wait(5)

        intent = told.sim.auditor.state.intents[told.group]
        assert (intent.floor, intent.claimed) == (4, 1)


def test_a_start_in_an_outage_knows_the_last_settings_and_pauses():
    def limit(told):
        told.sim.world.add_group("blue", count=0)
        told.fleet.settings = replace(told.fleet.settings, max_nodes_total=5)

    with story(SPLIT, limit) as told:
        told.operator.command(told.group, paused=True, hands_off=True)
        told.wait(2)
        set_database_down(told.sim, True)
        told.fleet.settings = replace(told.fleet.settings, max_nodes_total=0)
        told.restart_all()
        told.sim.demand.scale("big", 8)
        told.wait(60)

        assert (told.count(0), told.count(1)) == (3, 2)


def test_a_removal_that_an_outage_cuts_short_keeps_its_marks_and_goes_no_further():
    with story(EMBEDDED) as told:
        told.at("after", "node_tainted", lambda _: set_database_down(told.sim, True))
        told.wait(90)
        assert [each.follower.growing_only for each in told.fleet.running()] == [True]
        assert (told.tally["tainted"], told.tally["untainted"], told.tally["evicted"]) == (1, 0, 0)

        set_database_down(told.sim, False)
        told.wait_for(lambda: told.count() == 2, within_s=120)


def test_the_annotation_stops_growth_with_sql_and_nats_down():
    with story(SPLIT) as told:
        told.sim.broker.loss = 1
        set_database_down(told.sim, True)
        told.wait(35)
        told.operator.write(CLUSTER, "hands-off: an incident")
        told.wait(3)
        told.sim.demand.scale("big", 4)
        told.wait(10)
        assert told.count() == 3

        told.operator.write(CLUSTER, None)
        told.wait_for(lambda: told.count() == 4, within_s=4)


def test_grow_only_lifts_a_commanded_hands_off_while_sql_is_down_and_no_longer():
    with story(SPLIT) as told:
        told.operator.command(CLUSTER, paused=True, hands_off=True)
        told.wait(3)
        set_database_down(told.sim, True)
        told.sim.demand.scale("big", 4)
        told.wait(45)
        assert told.count() == 3

        told.operator.write(CLUSTER, "grow-only")
        told.sim.referee.hands_off_is(told.group, False, "command on the cluster")
        told.wait_for(lambda: told.count() == 4, within_s=6)

        set_database_down(told.sim, False)
        told.wait(30)
        told.sim.demand.scale("big", 5)
        told.wait(30)
        assert told.count() == 4


def restore_under_a_removal(told, emptied=False):
    """The backup holds a removal that a pause has since stopped. No process sees the restore."""
    database, backups = told.sim.database, []
    told.at("after", "removal_confirmed", lambda _: backups.append(database.back_up()))
    told.wait_for(lambda: backups, within_s=30)
    told.operator.command(CLUSTER, paused=True)
    told.wait_for(lambda: told.logged(RemovalAborted), within_s=5)
    told.wait(3)
    told.restart_all()
    database.restore(database.empty if emptied else backups[0])
    told.wait(45)


@pytest.mark.parametrize("emptied", [False, True])
def test_a_restore_that_no_process_saw_voids_intents_and_keeps_the_pause(emptied):
    with story(SPLIT_WITH_STANDBYS) as told:
        restore_under_a_removal(told, emptied)

        state = told.sim.auditor.state
        assert (len(told.logged(LogRewound)), state.removals(), told.count()) == (1, [], 3)
        assert list(state.orders.pauses) == [CLUSTER]


def test_the_simulator_notices_the_lack_of_the_memory(monkeypatch):
    monkeypatch.setattr(MemoryStore, "recover", AsyncMock())
    monkeypatch.setattr(MemoryStore, "_put_back_orders", AsyncMock())
    with pytest.raises(Violation) as caught, story(EMBEDDED) as told:
        restore_under_a_removal(told)
    assert caught.value.rule is Rule.VETO


def test_a_pause_gives_up_a_removal_covers_new_groups_and_lets_growth_go_on():
    with story(EMBEDDED) as told:
        told.at("after", "node_tainted", lambda _: told.operator.write(CLUSTER, "true"))
        told.wait_for(lambda: told.tally["untainted"], within_s=40)
        told.wait(1)
        told.sim.world.add_group("blue", count=1, cpu=1)
        told.sim.demand.scale("big", 4)
        told.wait(100)

        assert (told.count(0), told.count(1), told.tally["evicted"]) == (4, 1, 0)


@pytest.mark.parametrize(
    ("step", "append", "harm"),
    [("removal_confirmed", "append", "tainted"), ("node_drained", "deletion_sent", "deleted")],
)
def test_a_pause_that_begins_while_an_append_is_retried_is_seen(monkeypatch, step, append, harm):
    monkeypatch.setattr(assembly, "keep_annotation_logged", lambda *_: asyncio.Event().wait())
    with story(EMBEDDED) as told:

        def stumble(_):
            told.sim.database.link.down = True
            told.later(0.5, told.operator.write, CLUSTER, "true")
            told.later(2.5, setattr, told.sim.database.link, "down", False)

        told.at("after", step, lambda _: told.at("before", append, stumble))
        told.wait_for(lambda: told.logged(RemovalAborted), within_s=70)
        assert (told.tally[harm], told.count()) == (0, 3)


def test_the_simulator_notices_a_pause_that_is_ignored(monkeypatch):
    monkeypatch.setattr(Orders, "pauses_on", lambda *_: [])
    monkeypatch.setattr(checks, "standing_pause", AsyncMock(return_value=None))
    with pytest.raises(Violation) as caught, story(EMBEDDED) as told:
        told.operator.write(told.group, "true")
        told.wait(40)
    assert caught.value.rule is Rule.VETO


def test_an_ordered_minimum_stands_for_its_time():
    with story(EMBEDDED) as told:
        told.operator.scale(told.group, at_least=5, seconds=100)
        told.wait(99)
        assert (told.count(), told.tally["tainted"]) == (5, 0)
        told.wait_for(lambda: told.count() < 5, within_s=60)


def test_waiting_in_line_behind_slow_writes_is_not_being_stuck(monkeypatch):
    counts, keep = [], GroupResizer.keep
    monkeypatch.setattr(GroupResizer, "keep", lambda count: counts.append(count) or keep(count))

    async def write_slowly():
        async with counts[0].turn:
            await asyncio.sleep(10)

    with story(EMBEDDED) as told:
        for _ in range(4):
            told.sim.loop.spawn(write_slowly(), told.leader(Role.ACTUATOR))
        told.sim.demand.scale("big", 4)
        told.wait(30)

        assert (told.count(), told.stuck(for_s=25)) == (3, [])


def test_liveness_names_a_service_that_is_stuck(monkeypatch):
    with story(EMBEDDED) as told:
        monkeypatch.setattr(GroupResizer, "reconcile", lambda _: told.sim.loop.create_future())
        told.sim.demand.scale("big", 4)
        told.wait(30)

        assert told.stuck(for_s=25) == [f"sizing {told.group}"]
