"""More pending pods than one decision has steps for. The budgets here are for a few dozen."""

import random

import pytest

from events.intents import FloorRaised
from events.outcomes import RemovalFinished
from events.reasons import PodBlocks, PodRule
from events.shapes import PodTerm, Requirement, Unmodelled
from events.verdicts import NodesJudged, PodsJudged
from services.decider.steps import TURN, UNBOUNDED, StepBudget
from services.scheduling import match_counts
from tests.unit.builders import HOST, Cluster, near, of_kind, seconds, selector, shape

SMALL = StepBudget(new_pods=2000, waiting_pods=700, unplaceable_pods=500, drains=1000)


def pend(cluster, count, cpu=1.0, group="a", first=0):
    """Pods that each have a size of their own, a little above `cpu`."""
    for number in range(first, first + count):
        cluster.pods(shape(cpu + number / 1000, node_selector=selector(group=group)))


def raised_by(events):
    return {each.group: each.after - each.before for each in of_kind(events, FloorRaised)}


@pytest.mark.parametrize("cpu", [3, 5], ids=["waiting for nodes", "too large for any"])
@pytest.mark.parametrize("decisions_before", [0, 1, 20])
def test_a_new_pod_is_bought_for_in_the_next_decision_whatever_the_backlog(cpu, decisions_before):
    cluster = Cluster(steps=SMALL, scale_up_batch_time=seconds(0))
    cluster.group("a", max_size=1000)
    cluster.group("b")
    cluster.settle()
    pend(cluster, 150, cpu)
    for _ in range(decisions_before):
        cluster.append(*cluster.decide().events)
    cluster.now += seconds(1)
    cluster.pods(shape(node_selector=selector(group="b")))

    assert raised_by(cluster.decide().events)["b"] == 1


def test_a_backlog_is_bought_for_over_several_decisions_and_each_pod_once():
    cluster = Cluster(steps=SMALL)
    cluster.group(max_size=1000)
    pend(cluster, 150, cpu=2.1)

    raises = of_kind(cluster.wait(4 * TURN), FloorRaised)

    assert len(raises) > 3
    assert cluster.floors() == {"a": 150}


def test_one_class_with_more_pods_than_steps_is_bought_for_in_parts():
    cluster = Cluster(steps=SMALL)
    cluster.group(max_size=1000)
    cluster.pods(shape(0.1, anti_affinity=near(HOST, app="web")), 120)

    raises = of_kind(cluster.wait(4 * TURN), FloorRaised)

    assert len(raises) > 3
    assert cluster.floors() == {"a": 120}


def test_a_second_wave_of_one_shape_is_bought_for_in_full():
    cluster, apart = (
        Cluster(steps=SMALL, check_cold=False),
        shape(anti_affinity=near(HOST, app="web")),
    )
    cluster.group(max_size=1000)
    first = cluster.pods(apart, 60)
    cluster.wait(TURN)
    cluster.resize()
    for pod in first:
        cluster.bind(pod, cluster.join(cluster.machine()))

    cluster.pods(apart, 60)
    cluster.wait(2 * TURN)

    assert cluster.floors() == {"a": 120}


def test_pods_that_many_different_terms_repel_are_planned_together():
    cluster = Cluster(steps=SMALL)
    [node] = cluster.group(nodes=1, cpu=64)
    for number in range(40):
        term = PodTerm(HOST, (Requirement("app", "In", ("web", str(number))),), ("default",))
        cluster.pods(shape(0.01, app="job", anti_affinity=(term,)), on=node)
    cluster.pods(shape(), 10)

    assert cluster.floors() == {"a": 2}


def test_pods_with_long_node_affinities_use_up_the_budget_sooner():
    cluster = Cluster(steps=SMALL)
    cluster.group()
    for pod in range(10):
        terms = tuple((Requirement(f"{pod}-{n}", "DoesNotExist"),) for n in range(30))
        cluster.pods(shape(3, node_terms=terms))

    assert [each.after for each in of_kind(cluster.decide().events, FloorRaised)] == [3]


def test_newcomers_share_new_nodes_and_take_none_that_deferred_pods_wait_for():
    cluster = Cluster(steps=SMALL)
    cluster.group(max_size=1000)
    pend(cluster, 60, cpu=3.5)
    assert cluster.floors() == {"a": 60}

    for number in range(8):
        cluster.pods(shape(0.9 + number / 1000))
        cluster.wait(seconds(3))

    assert cluster.floors() == {"a": 62}


def test_pods_without_a_node_keep_their_verdicts_and_each_has_its_turn():
    cluster = Cluster(steps=SMALL, check_cold=False)
    cluster.group(max_size=0)
    pend(cluster, 60, cpu=3)
    cluster.settle()
    assert len(cluster.state.verdicts.unplaceable) == 60
    assert of_kind(cluster.wait(4 * TURN), PodsJudged) == []

    cluster.change("groups", "a", max_size=100)
    cluster.wait(12 * TURN)

    assert cluster.floors() == {"a": 60}


def test_new_pods_that_seem_to_fit_do_not_keep_older_ones_from_their_turn():
    cluster = Cluster(steps=SMALL, check_cold=False)
    cluster.group("b")
    cluster.pods(shape(node_selector=selector(group="b")))
    cluster.now += seconds(1)
    cluster.node("huge", {"group": "a"}, allocatable={"cpu": 10**6, "pods": 1000})
    pend(cluster, 100)

    cluster.wait(12 * TURN)

    assert cluster.floors() == {"b": 1}


@pytest.mark.parametrize("seed", range(4))
def test_a_small_budget_buys_about_what_an_unbounded_one_does(seed):
    def nodes(steps):
        rng, cluster = random.Random(seed), Cluster(steps=steps, check_cold=seed == 0)
        cluster.group(max_size=1000, cpu=16, memory=64)
        for _ in range(3):
            for _ in range(50):
                cluster.pods(shape(rng.uniform(0.5, 4), rng.uniform(1, 8)), rng.choice((1, 1, 3)))
            cluster.wait(TURN)
            cluster.resize()
        cluster.wait(2 * TURN)
        return cluster.floors()["a"]

    assert 0 <= nodes(SMALL) - nodes(UNBOUNDED) + 1 <= 6


def wary(rules):
    """A pod that avoids every job, over each of that many topology keys."""
    jobs = (Requirement("job", "Exists"),)
    terms = (PodTerm(f"rack-{number}", jobs, ("default",)) for number in range(rules))
    return shape(3, anti_affinity=tuple(terms))


@pytest.fixture
def with_jobs(monkeypatch):
    monkeypatch.setattr(match_counts, "MOST_PAIRS", 40)
    cluster = Cluster()
    cluster.group(nodes=2, cpu=8)
    for number in range(20):
        cluster.pods(shape(0.01, labels={"job": str(number)}), on="a-1")
    return cluster


@pytest.mark.parametrize(("rules", "floor"), [(3, 3), (4, 2)])
def test_a_pod_whose_rules_would_use_a_decision_up_is_set_aside_by_name(with_jobs, rules, floor):
    for node in ("a-1", "a-2"):
        with_jobs.pods(shape(6), on=node)
    with_jobs.pods(wary(rules))

    assert with_jobs.floors() == {"a": floor}
    needs = [each.unmodelled for each in with_jobs.state.verdicts.unplaceable.values()]
    assert needs == ([] if floor == 3 else [Unmodelled.TOO_BROAD_POD_RULES])


@pytest.mark.parametrize("rules", [3, 4])
def test_a_running_pod_with_such_rules_keeps_its_node(with_jobs, rules):
    [pod] = with_jobs.pods(wary(rules), on="a-2")

    blocks = PodBlocks(pod, PodRule.UNMODELLED)
    assert with_jobs.drain_objection("a-2") == (None if rules == 3 else blocks)


def lightly_used(count, **settings):
    """Each node has one pod with a size of its own, and any three pods fit one node."""
    cluster = Cluster(steps=SMALL._replace(drains=100), **settings)
    for number, node in enumerate(cluster.group(nodes=count)):
        cluster.pods(shape(1 + number / 1000), on=node)
    return cluster


def test_nodes_that_a_decision_has_no_steps_for_are_judged_in_turn():
    cluster = lightly_used(60)
    while not (judged := of_kind(events := cluster.decide().events, NodesJudged)):
        cluster.append(*events)

    cluster.wait(24 * TURN)

    verdicts = cluster.state.verdicts
    assert len(judged[0].unneeded) < 15
    assert len(verdicts.unneeded_since) + len(verdicts.kept) == 60


def test_a_cluster_shrinks_as_far_with_few_steps_for_drains_and_no_further():
    cluster = lightly_used(30, check_cold=False, scale_down_unneeded_time=TURN)
    state = cluster.state

    for _ in range(80):
        cluster.wait(TURN)
        for removal in state.removals():
            node = removal.request.node
            others = [each for each in state.nodes if each not in cluster.removed()]
            for pod in list(state.pods_on[node]):
                with_room = (each for each in others if len(state.pods_on[each]) < 3)
                cluster.bind(pod, max(with_room, key=lambda each: len(state.pods_on[each])))
            cluster.delete(removal.request)
            cluster.append(RemovalFinished("a", removal.request.id))
            cluster.drop("nodes", node)
            cluster.drop("machines", node)
            cluster.change("groups", "a", count=len(state.nodes))

    assert len(state.nodes) == 10
