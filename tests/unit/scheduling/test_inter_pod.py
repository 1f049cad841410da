"""The indexed filters against the scheduler's definitions, worked out pair by pair."""

import random

import pytest

from events.shapes import HostPort, PodTerm, Requirement
from services.scheduling.matching import matches
from services.scheduling.simulation import Simulation
from services.scheduling.snapshot import Snapshot
from tests.unit.builders import HOST, ZONE, Cluster, shape

KEYS, VALUES, NAMESPACES = ("job", "team", "tier"), ("a", "b", "c"), ("default", "other")


def some(rng, items, least=0):
    return tuple(rng.sample(items, rng.randint(least, len(items) - 1)))


def term(rng):
    selector = tuple(
        Requirement(key, operator, some(rng, VALUES, 1) if operator.endswith("In") else ())
        for key in rng.choices(KEYS, k=rng.randint(0, 2))
        for operator in [rng.choice(("In", "NotIn", "NotIn", "Exists", "DoesNotExist"))]
    )
    everywhere = () if rng.random() < 0.2 else None
    return PodTerm(rng.choice((HOST, HOST, ZONE)), selector, some(rng, NAMESPACES, 1), everywhere)


def any_shape(rng):
    ports = (HostPort(rng.choice((80, 81)), ip=rng.choice(("", "::1", "::2"))),)
    return shape(
        cpu=0,
        namespace=rng.choice(NAMESPACES),
        labels={key: rng.choice(VALUES) for key in some(rng, KEYS)},
        anti_affinity=tuple(term(rng) for _ in range(rng.choice((0, 0, 0, 1, 2)))),
        host_ports=ports if rng.random() < 0.2 else (),
    )


def repels(one, other, here, there):
    return any(
        here[each.topology_key] == there[each.topology_key]
        and (other.namespace in each.namespaces or each.namespace_selector == ())
        and matches(each.selector, other.labels)
        for each in one.anti_affinity
    )


def clash(one, other, here, there):
    same_port = here is there and any(
        a.port == b.port and (not a.ip or not b.ip or a.ip == b.ip)
        for a in one.host_ports
        for b in other.host_ports
    )
    return same_port or repels(one, other, here, there) or repels(other, one, here, there)


@pytest.mark.parametrize("seed", range(40))
def test_a_pod_fits_exactly_where_no_other_pod_clashes_with_it(seed):
    rng, cluster, snapshot = random.Random(seed), Cluster(), Snapshot()
    nodes = [cluster.node(f"n{number}", {ZONE: f"z{number % 5}"}) for number in range(10)]
    labels = [cluster.state.nodes[node].labels for node in nodes]
    for _ in range(3):  # One snapshot follows pods that come and go.
        cluster.drop("pods", *list(cluster.state.pods)[::2])
        for _ in range(4):
            cluster.pods(any_shape(rng), on=rng.choice(nodes))
        state = cluster.state
        placed = [(state.shape_of(pod), nodes.index(pod.node)) for pod in state.pods.values()]
        classes = snapshot.refresh(state).classes
        new = [classes.pod_class(each.name, each) for each in (any_shape(rng) for _ in range(8))]
        simulation = Simulation(state, snapshot, new)
        for pod_class in new:
            expected = [
                not any(clash(pod_class.shape, other, here, labels[at]) for other, at in placed)
                for here in labels
            ]
            assert simulation.fits(pod_class).tolist() == expected
            simulation.put(pod_class, row := rng.randrange(len(nodes)), 1)
            placed.append((pod_class.shape, row))


def apart_from_other_jobs(job):
    others = (Requirement("job", "Exists"), Requirement("job", "NotIn", (job,)))
    return shape(cpu=0, labels={"job": job}, anti_affinity=(PodTerm(HOST, others, ("default",)),))


def steps_to_place_jobs(jobs):
    cluster = Cluster()
    for number in range(jobs):
        cluster.node(f"n{number}")
    snapshot = Snapshot().refresh(cluster.state)
    shapes = [apart_from_other_jobs(f"job-{number}") for number in range(jobs)]
    pods = {snapshot.classes.pod_class(each.name, each): 2 for each in shapes}
    simulation = Simulation(cluster.state, snapshot, pods)
    assert simulation.schedule_all(pods) == {}
    assert sorted(simulation.received.values()) == [2] * jobs
    return simulation.steps


def test_jobs_that_avoid_every_other_job_cost_steps_in_proportion_to_their_number():
    assert steps_to_place_jobs(300) <= 10.5 * steps_to_place_jobs(30)
