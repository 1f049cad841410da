"""Pods that each have labels or a size of their own, as in CI, Spark and ML clusters."""

import random
from collections import Counter

import numpy as np
import pytest

from events.cluster import Volume, VolumeClaim
from events.intents import FloorRaised
from events.reasons import Unneeded
from events.shapes import Requirement, Taint, Toleration
from events.verdicts import PodsJudged, ShapeRefused
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.decider.demand import Demand
from services.decider.packing import mix
from services.decider.packing.greedy import plan_cost
from services.decider.packing.problem import PackingProblem
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.suitability import Suitability
from tests.unit.builders import HOST, Cluster, in_zone, minutes, near, of_kind, selector, shape


def job(number, cpu=1, **fields):
    return shape(cpu, **{"labels": {"app": "ci", "job": f"job-{number}"}, **fields})


def class_sizes(cluster):
    demand = Demand(ClusterState(cluster.state, Clock(cluster.now)))
    return sorted(demand.pod_counts.values())


def test_a_label_that_nothing_selects_makes_no_class_and_one_that_is_selected_does():
    cluster = Cluster()
    node = cluster.node("other")
    for number in range(5):
        cluster.pods(job(number))
    assert class_sizes(cluster) == [5]

    [watchful] = cluster.pods(shape(anti_affinity=near(HOST, job="job-3")), on=node)
    assert class_sizes(cluster) == [1, 4]

    cluster.drop("pods", watchful)
    assert class_sizes(cluster) == [5]


def test_a_raise_for_like_pods_names_each_ones_own_shape_and_is_not_repeated():
    cluster = Cluster()
    cluster.group()
    shapes = [job(number) for number in range(8)]
    for each in shapes:
        cluster.pods(each)

    [raised] = of_kind(cluster.settle(), FloorRaised)

    assert raised.after == 2
    assert raised.reasons[0].pods == raised.reasons[0].awaited == {s.name: 1 for s in shapes}


def test_a_new_label_does_not_evade_the_back_off_of_a_like_pod():
    cluster = Cluster()
    cluster.group()
    [first] = cluster.pods(job(1))
    cluster.append(ShapeRefused("a", job(1).name, "a-1", minutes(5)))
    cluster.drop("pods", first)
    cluster.pods(job(2))
    assert cluster.floors() == {"a": 0}

    cluster.pods(job(3, cpu=2))
    assert cluster.floors() == {"a": 1}


def test_a_node_that_stays_unused_backs_like_pods_off_with_one_event_and_ever_longer():
    cluster, lengths = Cluster(), []
    cluster.group()
    for wave in (0, 10):
        pods = [pod for number in range(3) for pod in cluster.pods(job(wave + number))]
        assert cluster.floors() == {"a": 1}
        cluster.resize()
        node = cluster.join(cluster.machine())
        lengths += [each.length for each in of_kind(cluster.wait(minutes(2)), ShapeRefused)]
        cluster.drop("pods", *pods)
        cluster.delete(cluster.request_removal(node, "floor", Unneeded(0)))
        cluster.drop("nodes", node)
        cluster.drop("machines", node)
        cluster.change("groups", "a", count=0)
        cluster.wait(minutes(5))

    assert lengths == [minutes(5), minutes(10)]


def test_one_decision_judges_many_pods_in_events_that_each_fit_a_message():
    cluster = Cluster(check_cold=False)
    for name in "abcdefghi":
        cluster.group(name)
    for number in range(500):
        cluster.pods(job(number, cpu=5 + number / 100))

    events = of_kind(cluster.decide().events, PodsJudged)

    assert [len(event.unplaceable) for event in events] == [400, 100]


def packing_problem(rng, classes, options):
    cores = rng.choice([4, 8, 16, 32], options)
    room = np.array(
        [cores * 1000, cores * rng.choice([2048, 4096, 8192], options), 0 * cores + 110]
    )
    cpu = rng.integers(100, 4000, classes)
    requests = np.array([cpu, cpu * rng.uniform(1, 8, classes) // 1, 0 * cpu + 1])
    admits = (room[:, :, None] >= requests[:, None, :]).all(axis=0)
    admits[0, ::3] = False  # A third of the pods do not tolerate the first group.
    usable = admits.any(axis=0)
    return PackingProblem(
        requests[:, usable],
        (requests[0] + requests[1] / 8)[usable],
        room.astype(float),
        room[0] + room[1] / 8,
        admits[:, usable],
        (np.arange(options) > 0).astype(np.int64),
        np.full(options, 1000.0),
        np.ones((1, options)),
        np.array([1000.0]),
    )


def placed_by(problem, plan):
    placed = Counter()
    for option, pods, times in plan:
        assert problem.admits[option, list(pods)].all()
        assert (
            problem.requests[:, list(pods)] @ list(pods.values()) <= problem.room[:, option]
        ).all()
        placed.update({pod_class: count * times for pod_class, count in pods.items()})
    return [placed[pod_class] for pod_class in range(len(problem.worths))]


@pytest.mark.parametrize("seed", range(3))
def test_many_sizes_are_all_packed_onto_nodes_that_hold_them_near_their_worth(seed):
    rng = np.random.default_rng(seed)
    problem = packing_problem(rng, classes=3 * mix.MOST_CLASSES, options=12)
    counts = rng.choice([1.0, 1.0, 3.0], len(problem.worths))

    plan = mix.cheapest_mix(problem, counts, thorough=True)

    assert placed_by(problem, plan) == counts.tolist()
    assert plan_cost(problem, plan)[1] < 1.05 * (problem.worths @ counts)


def test_many_sizes_are_packed_only_as_far_as_the_limits_allow():
    problem = packing_problem(np.random.default_rng(0), classes=3 * mix.MOST_CLASSES, options=4)
    problem = problem._replace(max_increase=np.full(4, 6.0), limits=np.array([20.0]))

    plan = mix.cheapest_mix(problem, np.ones(len(problem.worths)), thorough=True)

    nodes = Counter(batch.option for batch in plan for _ in range(batch.times))
    assert nodes.total() == 20 and max(nodes.values()) == 6
    assert max(placed_by(problem, plan)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_all_groups_at_once_say_of_a_pod_what_each_group_says(seed):
    rng, cluster = random.Random(seed), Cluster()
    for name in "abcdef":
        zones = tuple(rng.sample("xyz", rng.randint(1, 3)))
        taints = rng.choice([(), (Taint("gpu"),)])
        stalled = rng.choice(["", "", "", "paused"])
        cluster.group(name, cpu=rng.choice([2, 4]), zones=zones, taints=taints, stalled=stalled)
    cluster.put("volumes", Volume("disk", node_terms=((Requirement("disks/zone", "In", ("x",)),),)))
    cluster.put("volume_claims", VolumeClaim("default/data", "disk"))
    for number in range(30):
        wants = rng.choice([(), (), in_zone("x"), in_zone("x", "y"), selector(group="b")])
        tolerations = rng.choice([(), (Toleration("gpu", "Exists"),)])
        each = job(number, rng.choice([1, 3, 5]), node_selector=wants, tolerations=tolerations)
        cluster.pods(each, volume_claims=rng.choice([(), (), ("default/data",)]))
    now = ClusterState(cluster.state, Clock(cluster.now))
    classes, options = list(Demand(now).pods), ExpansionOptionCache().options(now)
    options[0].refused_shapes = {classes[0].name}
    templates = now.snapshot.template_table(tuple(option.template_node for option in options))
    suitability = Suitability(options, templates)

    for anywhere in (False, True):
        objections = [[o.objection(c, in_any_zone=anywhere) for c in classes] for o in options]
        suits = suitability.suits(classes, in_any_zone=anywhere)
        assert suits.tolist() == [[not each for each in row] for row in objections]
    by_key = dict(zip(suitability.keys(classes), zip(*objections, strict=True), strict=True))
    assert [by_key[key] for key in suitability.keys(classes)] == list(zip(*objections, strict=True))
