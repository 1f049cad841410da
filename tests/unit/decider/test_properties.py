"""What must hold of any cluster. Every decision here is also compared with a cold one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from events.cluster import PodPhase
from events.groups import MachinePhase
from events.intents import FloorRaised
from events.shapes import HostPort
from tests.unit.builders import HOST, ZONE, Cluster, minutes, near, of_kind, seconds, shape, spread

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)

RULES = [
    lambda app: {},
    lambda app: {},
    lambda app: {"anti_affinity": near(HOST, app=app)},
    lambda app: {"anti_affinity": near(HOST, app="app-0")},
    lambda app: {"affinity": near(ZONE, app=app)},
    lambda app: {"spread": spread(ZONE, app)},
    lambda app: {"spread": spread(HOST, app, max_skew=2)},
    lambda app: {"host_ports": (HostPort(80),)},
]
machine_types = st.lists(
    st.tuples(st.sampled_from([4, 8, 16]), st.sampled_from([16, 64])), min_size=1, max_size=3
)


def workloads(rules):
    sizes = st.integers(1, 16), st.integers(1, 16), st.integers(1, 9)
    return st.lists(st.tuples(*sizes, st.sampled_from(rules)), min_size=1, max_size=5)


def cluster_of(types, nodes=0, **settings):
    cluster = Cluster(**settings)
    for zone, (cpu, memory) in zip("xyz", types, strict=False):
        cluster.group(zone, nodes, cpu, memory, labels={ZONE: zone})
    return cluster


def shapes_of(work):
    return [
        (shape(quarters / 4, gib, f"app-{number}", **rules(f"app-{number}")), replicas)
        for number, (quarters, gib, replicas, rules) in enumerate(work)
    ]


@settings(seeded, max_examples=15)
@given(machine_types, workloads(RULES), st.randoms(use_true_random=False))
def test_the_same_pods_never_buy_twice_in_whatever_order_their_machines_show_up(types, work, rng):
    cluster = cluster_of(types, check_cold=False)
    for each in shapes_of(work):
        cluster.pods(*each)
    cluster.append(*cluster.decide().events)
    floors = {name: intent.floor for name, intent in cluster.state.intents.items()}
    arrivals = [_arrival(cluster, group) for group, floor in floors.items() for _ in range(floor)]

    while arrivals:
        assert of_kind(cluster.wait(seconds(0.6)), FloorRaised) == []
        if not next(arrival := rng.choice(arrivals), False):
            arrivals.remove(arrival)


def _arrival(cluster, group):
    name = cluster.machine(group)
    yield True
    template = cluster.state.groups[group].template
    cluster.node(name, template.labels, allocatable=template.allocatable, ready=False)
    yield True
    cluster.change("machines", name, node=name, phase=MachinePhase.RUNNING)
    yield True
    cluster.change("nodes", name, ready=True)


@seeded
@given(machine_types, workloads(RULES[:1]))
def test_what_is_bought_has_room_for_all_that_was_asked(types, work):
    cluster = cluster_of(types)
    for each in shapes_of(work):
        cluster.pods(*each)

    floors = cluster.floors().values()
    for resource, unit in enumerate((4, 1)):
        bought = sum(floor * size[resource] for floor, size in zip(floors, types, strict=True))
        assert bought * unit >= sum(each[resource] * each[2] for each in work)
    assert cluster.state.verdicts.unplaceable == {}


@pytest.mark.parametrize("rules", RULES[1:])
def test_when_no_group_can_grow_a_pod_with_any_rule_is_told_so(rules):
    cluster = Cluster()
    for node in cluster.group(nodes=2, max_size=2, labels={ZONE: "x"}):
        cluster.pods(shape(4, app="other"), on=node)
    cluster.pods(pending := shape(**rules("web")))

    assert cluster.floors() == {"a": 2}
    assert list(cluster.state.verdicts.unplaceable) == [pending.name]


@settings(seeded, max_examples=15)
@given(machine_types, workloads(RULES), st.randoms(use_true_random=False))
def test_a_warm_decider_agrees_with_a_cold_one_through_any_changes(types, work, rng):
    cluster, shapes = (
        cluster_of(types, nodes=2, scale_down_unneeded_time=minutes(1)),
        shapes_of(work),
    )
    state = cluster.state
    changes = [
        lambda node, pod: cluster.pods(*rng.choice(shapes)),
        lambda node, pod: cluster.pods(rng.choice(shapes)[0], on=node),
        lambda node, pod: pod and cluster.bind(pod, node),
        lambda node, pod: pod and cluster.drop("pods", pod),
        lambda node, pod: pod and cluster.change("pods", pod, phase=PodPhase.TERMINATING),
        lambda node, pod: cluster.change("nodes", node, ready=not state.nodes[node].ready),
        lambda node, pod: cluster.change("machines", node, phase=MachinePhase.GOING),
        lambda node, pod: (cluster.drop("nodes", node), cluster.join(cluster.machine("x"))),
        lambda node, pod: cluster.daemon_set(rng.choice(shapes)[0]),
        lambda node, pod: cluster.wait(minutes(2)),
    ]
    for _ in range(12):
        rng.choice(changes)(rng.choice(list(state.nodes)), rng.choice([*state.pods, None]))
        cluster.settle()


@seeded
@given(machine_types, workloads(RULES), st.randoms(use_true_random=False))
def test_the_actuator_finds_no_obstacle_to_a_drain_that_the_decider_asked_for(types, work, rng):
    cluster = cluster_of(types, nodes=3, check_cold=False)
    state = cluster.state
    for pod_shape, _ in shapes_of(work):
        for node in rng.sample(list(state.nodes), 2):
            cluster.pods(pod_shape, on=node)
    cluster.wait(minutes(10))

    for node in cluster.removed():
        assert cluster.drain_objection(node) is None
