"""Builders for moves and repairs, and an actuator on paper."""

from events.groups import MachinePhase
from events.moves import MoveStarted
from events.shapes import Taint
from tests.unit import builders
from tests.unit.builders import minutes, of_kind, shape

AT_ONCE = {"eviction-weight": "0"}
"""Every move waits for `move-after`, and no longer."""
ON = {"consolidate": "true", **AT_ONCE}
RIPENED = minutes(6)


def aged(**settings):
    """A cluster whose nodes need not be of any age."""
    return builders.Cluster(**{"scale_down_delay_after_add": minutes(0), **settings})


def crowded(*loads, tags=ON, **settings):
    """A group of 4-core nodes, each with one pod for each number of cores in its load."""
    cluster = aged(**settings)
    nodes = cluster.group("a", len(loads), tags=tags)
    for node, load in zip(nodes, loads, strict=True):
        for cpu in load:
            cluster.pods(shape(cpu), on=node)
    return cluster, nodes


def oversized(tags=ON, **settings):
    """One 8-core node with 5 cores of pods, and a group of 6-core ones that cost a third less."""
    cluster = aged(**settings)
    [node] = cluster.group("dear", 1, cpu=8, tags={"price": "0.3", **tags})
    cluster.group("cheap", cpu=6, tags={"price": "0.2", **tags})
    cluster.pods(shape(1), 5, on=node)
    return cluster, node


def plans(cluster, span=RIPENED):
    return [event.plan for event in of_kind(cluster.wait(span), MoveStarted)]


def deliver(cluster, group):
    cluster.resize(group)
    return cluster.join(cluster.machine(group))


def carry_out(cluster, onto):
    """Take the one open removal to its end."""
    [removal] = [each for each in cluster.state.removals() if each.stage == 0]
    request = removal.request
    for pod in list(cluster.state.pods_on[request.node]):
        cluster.bind(pod, onto)
    cluster.delete(request)
    cluster.change("machines", request.machine, phase=MachinePhase.GOING)
    cluster.change("groups", request.group, count=cluster.state.intents[request.group].count)
    cluster.drop("nodes", request.node)
    return request


def taint(cluster, node, key):
    cluster.change("nodes", node, taints=(Taint(key),))


def sizes(cluster):
    return {name: (it.floor, it.claimed) for name, it in cluster.state.intents.items()}
