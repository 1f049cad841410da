"""Orders that remove nodes, through the real actuator, with crashes, restores and cancellations."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from events.intents import NOBODY, FloorLowered, RemovalRequested
from events.outcomes import DrainStarted, RemovalAborted
from events.reasons import Verb
from services.actuator.outage.memory import OutageMemory
from services.actuator.removal import checks
from services.actuator.sizing import resizer
from services.cluster import health
from services.cluster.evacuations import closing_order
from services.cluster.readiness import WARNINGS
from services.decider import repair
from services.decider.evacuations import EvacuationPlan, plan
from services.disruption.breadth import Breadth
from services.disruption.drains import DrainSimulation
from services.providers.clusterapi import groups
from services.sandbox.clusterapi.api import MAX_SIZE, MIN_SIZE
from tests.sim.checks.drains import STALE_S
from tests.sim.checks.violation import Violation
from tests.sim.faults import set_database_down
from tests.sim.features.evacuations import ZONE, Evacuations
from tests.sim.fleet import EMBEDDED, SPLIT
from tests.sim.kube.soft_taints import leaving_on
from tests.sim.mutants import blind
from tests.sim.test_availability import story
from tests.sim.test_lost_orders import order_unled_and_restore
from tests.sim.test_placement import label_zone
from tests.sim.test_safeguards import always
from tests.sim.world import POOL

RED = f"{POOL}=general"


def people_of(told):
    return Evacuations(told.sim, random.Random(0))


def add_blue(told, count=0):
    told.sim.world.add_group("blue", count=count, pool="batch", size=(count, 5))
    told.wait(60)


def need_red(told):
    told.sim.demand.add("tied", 2, cpu="3", pool="general")


def test_a_replacement_goes_on_through_a_crash_and_leaves_the_count_as_it_was():
    with story(EMBEDDED) as told:
        told.at("after", "claim_taken", lambda call: told.fleet.kill(call.process, down_s=5))
        people_of(told).command(Verb.REPLACE, told.idle)

        told.wait_for(lambda: told.sim.auditor.state.evacuations.past, within_s=200)

        assert (told.sprung, told.idle in told.storage["nodes"], told.count()) == (True, False, 3)


def cancelled_in_mid_drain():
    """The budget lets only one of the node's pods go at a time."""
    with story(EMBEDDED) as told:
        people = people_of(told)
        for _ in range(2):
            told.sim.demand.bind_new_pod("small", told.idle, after_s=0)
        told.wait(3)
        people.command(Verb.REMOVE, told.idle)
        told.wait_for(lambda: told.logged(DrainStarted), within_s=30)
        assert leaving_on(told.storage["nodes"][told.idle])
        people.command(Verb.REMOVE, told.idle, is_on=False)
        told.wait(40)

        [abort] = told.logged(RemovalAborted)
        assert "cancelled" in abort.reason.detail
        assert not told.storage["nodes"][told.idle]["spec"].get("taints")


def unannotated_in_mid_drain_with_no_decider():
    with story(SPLIT, lambda told: add_blue(told, count=3)) as told:
        people = people_of(told)
        people.annotate_cluster(RED)
        told.wait_for(lambda: told.logged(DrainStarted), within_s=30)
        told.fleet.kill(told.leader("decider"), down_s=100)
        people.annotate_cluster(RED, is_on=False)
        told.wait(30)

        assert told.idle in told.storage["nodes"]


def retired_while_everything_is_stopped_and_then_restored():
    with story(EMBEDDED) as told:
        people = people_of(told)
        order_unled_and_restore(
            told, lambda: people.command(Verb.RETIRE, told.group), told.fleet.running()
        )
        need_red(told)
        told.wait(20)

        assert (len(told.sim.auditor.state.evacuations.standing), told.count()) == (1, 3)


def retired_after_a_raise_that_was_not_yet_sent():
    with story(SPLIT) as told:
        people = people_of(told)
        told.fleet.kill(told.leader("actuator"), down_s=10)
        need_red(told)
        told.wait_for(lambda: told.sim.auditor.state.intents[told.group].floor == 4, within_s=9)
        told.fleet.kill(told.leader("decider"), down_s=60)
        people.command(Verb.RETIRE, told.group)
        told.wait(80)

        intent = told.sim.auditor.state.intents[told.group]
        assert (told.count(), intent.floor, len(told.logged(FloorLowered))) == (3, 3, 1)


def annotated_while_no_actuator_can_log_it():
    with story(SPLIT, add_blue) as told:
        told.fleet.kill(told.leader("actuator"), down_s=10)
        people_of(told).annotate_cluster(RED)
        need_red(told)
        told.wait_for(lambda: told.sim.auditor.state.intents[told.group].floor == 4, within_s=9)
        told.fleet.kill(told.leader("decider"), down_s=40)
        told.wait(60)

        assert (len(told.sim.auditor.state.evacuations.standing), told.count()) == (1, 3)


def annotated_and_then(lose_the_log):
    """Once blue has shrunk, red is most of the cluster, and the annotation would be refused."""
    with story(EMBEDDED, lambda told: add_blue(told, count=3)) as told:
        told.sim.demand.bind_new_pod("big", told.idle, after_s=0)
        people_of(told).annotate_cluster(RED, key="evacuate")
        told.wait_for(lambda: told.sim.auditor.state.evacuations.standing, within_s=5)
        may_be_empty = {"metadata": {"annotations": {MIN_SIZE: "0"}}}
        told.storage.patch("machinedeployments", "default/blue", may_be_empty)
        told.wait_for(lambda: len(told.storage["nodes"]) == 3, within_s=120)
        lose_the_log(told)
        need_red(told)
        told.wait(60)
        set_database_down(told.sim, False)

        assert told.count() == 3


def annotated_before_an_outage():
    def lose_the_log(told):
        set_database_down(told.sim, True)
        told.restart_all()

    annotated_and_then(lose_the_log)


def annotated_before_the_database_is_emptied():
    def lose_the_log(told):
        told.restart_all(down_s=2)
        told.sim.database.restore(told.sim.database.empty)

    annotated_and_then(lose_the_log)


def retired_while_the_provider_is_to_replace_a_node():
    with story(EMBEDDED) as told:
        people = people_of(told)
        told.edit_group(metadata={"annotations": {MIN_SIZE: "3"}})
        told.wait(2)
        people.command(Verb.REMOVE, told.idle)
        told.wait_for(lambda: told.logged(DrainStarted), within_s=30)
        assert [each.request.payer for each in told.sim.auditor.state.removals()] == [NOBODY]
        people.command(Verb.RETIRE, told.group)
        told.wait(40)

        assert told.idle in told.storage["nodes"]


def closed_at_its_minimum_and_then(ail):
    """The provider would replace the ailing machine, perhaps in the zone that is to be emptied."""

    def prepare(told):
        label_zone(told, "west", told.storage["nodes"])
        label_zone(told, "east", told.busy[:1])
        policy = {"repair": "true", "repair-after": "10s", "replace-interrupted": "true"}
        annotations = {f"tidemark.dev/{key}": value for key, value in policy.items()}
        told.edit_group(metadata={"annotations": annotations | {MIN_SIZE: "3"}})
        patience = timedelta(seconds=10)
        told.fleet.settings = replace(told.fleet.settings, max_node_provision_time=patience)

    with story(EMBEDDED, prepare) as told:
        people_of(told).command(Verb.EVACUATE, f"{ZONE}=east")
        told.wait_for(lambda: told.sim.auditor.state.evacuations.standing, within_s=5)
        ail(told)
        told.wait(30)

        assert not told.logged(RemovalRequested)


def closed_before_a_node_fails():
    closed_at_its_minimum_and_then(lambda told: told.sim.cluster.set_ready(told.idle, False))


def closed_before_a_node_is_lost():
    def lose(told):
        told.sim.demand.scale("small", 0)
        told.storage.delete("nodes", told.idle)

    closed_at_its_minimum_and_then(lose)


def closed_before_the_cloud_warns_of_a_node():
    warned = {"spec": {"taints": [{"key": WARNINGS[0], "effect": "NoSchedule"}]}}
    closed_at_its_minimum_and_then(lambda told: told.storage.patch("nodes", told.idle, warned))


def evacuated_from_a_dead_and_undeclared_zone():
    """Only ready nodes teach a group's zones, so its next node seems to come up in the west."""

    def prepare(told):
        label_zone(told, "west", told.busy)
        label_zone(told, "east", [told.idle])
        told.sim.cluster.set_ready(told.idle, False)

    with story(EMBEDDED, prepare) as told:
        people_of(told).command(Verb.EVACUATE, f"{ZONE}=east")
        told.wait_for(lambda: told.idle not in told.storage["nodes"], within_s=90)
        need_red(told)
        told.wait(20)

        assert told.count() == 2


def evacuated_from_an_empty_groups_domain():
    def prepare(told):
        label_zone(told, "east", told.busy[:1])
        add_blue(told)
        placed = {"spec": {"template": {"spec": {"failureDomain": "east"}}}}
        told.storage.patch("machinedeployments", "default/blue", placed)

    with story(EMBEDDED, prepare) as told:
        people_of(told).command(Verb.EVACUATE, f"{ZONE}=east")
        told.wait_for(lambda: told.sim.auditor.state.evacuations.standing, within_s=5)
        told.sim.demand.add("batch", 1, pool="batch")
        told.wait(20)

        assert told.count(1) == 0


def removed_from_a_full_cluster():
    with story(EMBEDDED) as told:
        told.sim.demand.add("large", 0, cpu="3")
        told.sim.demand.bind_new_pod("large", told.idle, after_s=0)
        told.edit_group(metadata={"annotations": {MAX_SIZE: "3"}})
        told.wait(STALE_S)
        people_of(told).command(Verb.REMOVE, told.idle)
        told.wait(30)
        told.edit_group(metadata={"annotations": {MAX_SIZE: "4"}})

        told.wait_for(lambda: told.idle not in told.storage["nodes"], within_s=200)


def mistyped():
    with story(EMBEDDED) as told:
        people_of(told).mistype("!typo")
        told.wait(10)


def is_closed_in_the_log(cluster, group):
    return closing_order(cluster.state, group)


SAFEGUARDS = [
    (cancelled_in_mid_drain, checks.RemovalChecks, "_is_still_ordered", always(None)),
    (unannotated_in_mid_drain_with_no_decider, checks, "is_lifted", always(False)),
    (retired_while_everything_is_stopped_and_then_restored, health, "closing_order", always(None)),
    (retired_after_a_raise_that_was_not_yet_sent, resizer, "is_closing", always(False)),
    (retired_after_a_raise_that_was_not_yet_sent, EvacuationPlan, "withdrawals", always([])),
    (annotated_while_no_actuator_can_log_it, resizer, "is_closing", is_closed_in_the_log),
    (annotated_before_an_outage, OutageMemory, "_lost_closures", always(())),
    (annotated_before_the_database_is_emptied, OutageMemory, "_lost_closures", always(())),
    (retired_while_the_provider_is_to_replace_a_node, checks, "closing_order", always(None)),
    (closed_before_a_node_fails, repair, "closing_order", always(None)),
    (closed_before_a_node_is_lost, repair, "closing_order", always(None)),
    (closed_before_the_cloud_warns_of_a_node, repair, "closing_order", always(None)),
    (evacuated_from_a_dead_and_undeclared_zone, plan, "strays_into", always(False)),
    (evacuated_from_an_empty_groups_domain, *blind(groups, "Group", failure_domain="")),
    (removed_from_a_full_cluster, DrainSimulation, "add", always(None)),
    (mistyped, Breadth, "is_refused", always(False)),
]


@pytest.fixture(autouse=True)
def _no_retries(monkeypatch):
    """No write of these scenes is delayed, so the rule need make no allowance for that."""
    monkeypatch.setattr("tests.sim.features.evacuations.RETRYING_S", 0)


@pytest.mark.parametrize("scene", dict.fromkeys(each[0] for each in SAFEGUARDS))
def test_a_scene_passes(scene):
    scene()


@pytest.mark.parametrize(("scene", "owner", "name", "broken"), SAFEGUARDS)
def test_a_scene_fails_without_its_safeguard(scene, owner, name, broken, monkeypatch):
    monkeypatch.setattr(owner, name, broken)

    with pytest.raises((Violation, AssertionError)):
        scene()
