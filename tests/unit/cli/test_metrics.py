from datetime import timedelta
from typing import get_args

import pytest

from events import outcomes
from events.base import kind_of
from events.entries import Basis
from events.intents import FLOOR, FloorRaised, Hold, HoldLifted, HoldPlaced
from events.orders import CLUSTER, Pause, PauseOrdered
from events.reasons import Moved, RemovalReason, TimedOut, Unneeded
from events.verdicts import GroupBackedOff
from services.actuator.reports.status_facts import status_of
from services.common.clock import Clock
from tests.unit.builders import Cluster, minutes, seconds, shape
from tests.unit.cli.scraping import Scraped


def test_only_the_deciders_leader_describes_the_cluster():
    cluster = Cluster()
    cluster.group(nodes=2)

    assert Scraped(cluster, ["decider"])["tidemark_group_count"] == {"a": 2}
    assert Scraped(cluster, ["watcher", "actuator"])["tidemark_group_count"] == {}
    assert Scraped(cluster, [])["tidemark_view_fresh"] == {"": 1}


@pytest.mark.parametrize(("leading", "counted"), [(["actuator"], 3), (["decider"], 0), ([], 0)])
async def test_growth_is_counted_only_by_the_process_that_wrote_it(leading, counted):
    cluster = Cluster()
    cluster.group(nodes=1)
    process = Scraped(cluster, leading)

    for name, before, after, applied in (("a", 1, 9, False), ("b", 1, 4, True), ("c", 4, 2, True)):
        sent = outcomes.ResizeSent("a", name, before, after)
        process.hears("actuator", sent, outcomes.ResizeSettled("a", name, applied))

    assert process["cluster_autoscaler_scaled_up_nodes_total"] == {"": counted}


@pytest.mark.parametrize(
    ("reason", "pods", "word"),
    [
        (Unneeded(100), ("default/web",), "underutilized"),
        (Unneeded(100), (), "empty"),
        (Unneeded(0, ready=False), (), "unready"),
        (TimedOut(), (), "timed_out"),
    ],
)
async def test_a_removal_is_counted_by_its_reason(reason, pods, word):
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    key, process = ("a", cluster.request_removal(node, FLOOR, reason).id), Scraped(cluster)

    process.hears("actuator", outcomes.DrainStarted(*key, pods), outcomes.DeletionSent(*key, 1, 0))
    process.hears("actuator", outcomes.MachineDeleted(*key, True))
    process.hears("actuator", outcomes.RemovalFinished(*key, collateral=("other",)))

    counts = process["cluster_autoscaler_scaled_down_nodes_total"]
    assert {each: count for each, count in counts.items() if count} == {word: 1}
    assert process["tidemark_collateral_machines_total"] == {"": 1}


def test_every_reason_for_a_removal_is_counted_from_zero():
    worded = {"underutilized", "empty", "unready", "consolidated", "moved_back"}
    plain = {kind_of(each) for each in get_args(RemovalReason) if each not in (Unneeded, Moved)}

    counts = Scraped(Cluster())["cluster_autoscaler_scaled_down_nodes_total"]

    assert counts == dict.fromkeys(worded | plain, 0)


async def test_a_decision_of_several_events_is_timed_once():
    cluster = Cluster()
    cluster.group()
    process, basis = Scraped(cluster), Basis(1, cluster.now - seconds(2), 1)

    process.hears("decider", FloorRaised("a", 0, 1, ()), FloorRaised("a", 1, 2, ()), basis=basis)

    assert process["tidemark_decision_seconds_sum"] == {"decider": 2}


async def test_a_back_off_is_counted_and_shown_until_it_ends():
    cluster = Cluster()
    cluster.group()
    process = Scraped(cluster)

    process.hears("decider", GroupBackedOff("a", minutes(5), TimedOut()))

    assert process["cluster_autoscaler_failed_scale_ups_total"]["timeout"] == 1
    assert process["cluster_autoscaler_node_group_backoff_status"] == {"a": 1}
    cluster.now += minutes(5)
    assert process["tidemark_group_backed_off"] == {"a": 0}


def test_a_holds_age_comes_from_the_log_and_not_from_the_process():
    cluster = Cluster()
    cluster.group()
    cluster.append(HoldPlaced("a", Hold("rollout")))
    cluster.now += timedelta(days=1)

    assert Scraped(cluster)["tidemark_group_held_seconds"] == {"a rollout": 86_400}
    cluster.append(HoldLifted("a", "rollout"))
    assert Scraped(cluster)["tidemark_group_held_seconds"] == {}


def test_nodes_are_counted_in_cluster_autoscalers_states():
    cluster = Cluster(ok_total_unready_count=0, max_total_unready_percentage=30)
    _, broken = cluster.group(nodes=2)
    cluster.machine()
    cluster.now += minutes(20)
    cluster.change("nodes", broken, ready=False)
    cluster.join(cluster.machine(), ready=False)
    cluster.machine()

    counts = Scraped(cluster)["cluster_autoscaler_nodes_count"]

    states = ("ready", "unready", "notStarted", "unregistered", "longUnregistered")
    assert counts == dict.fromkeys(states, 1)
    assert Scraped(cluster)["cluster_autoscaler_cluster_safe_to_autoscale"] == {"": 0}


def test_the_status_config_map_counts_young_and_lost_nodes_as_the_metric_does():
    cluster = Cluster()
    [lost] = cluster.group(nodes=1)
    cluster.now += minutes(20)
    cluster.drop("nodes", lost)
    cluster.change("nodes", cluster.join(cluster.machine()), ready=False)

    metric = Scraped(cluster)["cluster_autoscaler_nodes_count"]
    status = status_of(cluster.state, Clock(cluster.now))["clusterWide"]["health"]["nodeCounts"]

    assert (metric["unready"], metric["unregistered"]) == (1, 1)
    assert (status["registered"]["unready"]["total"], status["unregistered"]) == (1, 1)


def test_a_pod_is_unplaceable_only_if_no_group_can_take_it():
    cluster = Cluster()
    cluster.group(cpu=4)
    cluster.pods(shape(cpu=1), 3)
    cluster.pods(shape(cpu=64), 2)
    cluster.wait(seconds(10))

    assert Scraped(cluster)["tidemark_unschedulable_pods"] == {"": 5}
    assert Scraped(cluster)["tidemark_unplaceable_pods"] == {"": 2}


def test_malformed_tags_and_pauses_are_shown_by_group():
    cluster = Cluster()
    cluster.group("a", tags={"max-surge": "lots"})
    cluster.group("b", tags={"paused": "true"})
    process = Scraped(cluster)

    assert process["tidemark_group_policy_errors"] == {"a": 1, "b": 0}
    assert process["tidemark_group_paused"] == {"a": 0, "b": 1}
    assert process["tidemark_paused"] == {"": 0}
    cluster.append(PauseOrdered(CLUSTER, Pause("someone")))
    assert process["tidemark_paused"] == {"": 1}


def test_a_shadow_does_not_add_to_cluster_autoscalers_figures():
    names = Scraped(Cluster(shadow=True)).names()

    assert "tidemark_unschedulable_pods" in names
    assert not [name for name in names if name.startswith("cluster_autoscaler_")]


@pytest.mark.parametrize("shadow", [False, True])
def test_a_removal_that_a_shadow_only_wishes_for_is_not_stuck(shadow):
    cluster = Cluster(shadow=shadow)
    [node] = cluster.group(nodes=1)
    cluster.request_removal(node, FLOOR, Unneeded(100))
    cluster.now += timedelta(hours=2)

    waits = Scraped(cluster)["tidemark_removal_stage_seconds"]

    assert max(waits.values(), default=0) == (0 if shadow else 7200)
