"""A Node's deletion is seen at once, and its instance's end only at the next poll of the cloud."""

from events.groups import MachinePhase
from events.intents import FloorRaised
from events.outcomes import ForeignWriteSeen
from tests.unit.builders import Cluster, of_kind, seconds, shape


def instance(cluster, **fields):
    name = cluster.machine(phase=MachinePhase.RUNNING, **fields)
    cluster.change("machines", name, provider_id=f"aws:///z/{name}")
    return cluster.node(name, {"group": "a"}, provider_id=f"aws:///z/{name}")


def test_a_rolled_node_that_goes_before_its_instance_buys_nothing():
    cluster = Cluster()
    cluster.group(count=2)
    drained, busy = (instance(cluster, outdated=True) for _ in range(2))
    cluster.append(ForeignWriteSeen("a", "surge", 2, 3, "", cluster.now))
    cluster.change("groups", "a", count=3)
    for node in (busy, instance(cluster)):
        cluster.pods(shape(cpu=3), on=node)

    cluster.drop("nodes", drained)
    said = cluster.wait(seconds(15))
    cluster.change("machines", drained, phase=MachinePhase.GOING)

    assert of_kind(said + cluster.wait(seconds(60)), FloorRaised) == []


def test_pods_wait_for_a_lost_nodes_replacement_only_until_a_poll_would_have_shown_it():
    cluster = Cluster()
    cluster.group(count=1)
    cluster.drop("nodes", instance(cluster))
    cluster.pods()

    assert of_kind(cluster.wait(seconds(29)), FloorRaised) == []
    assert len(of_kind(cluster.wait(seconds(2)), FloorRaised)) == 1


def test_a_rollers_decrement_that_the_actuator_sees_before_the_watcher_buys_nothing_extra():
    cluster = Cluster()
    cluster.group(count=2)
    drained, busy = (instance(cluster, outdated=True) for _ in range(2))
    cluster.change("nodes", drained, cordoned=True)
    cluster.pods(shape(cpu=3), on=busy)
    cluster.append(ForeignWriteSeen("a", "w", 2, 1, "", cluster.now, True, (drained,)))
    cluster.pods(shape(cpu=3))
    assert cluster.floors() == {"a": 2}

    cluster.resize()
    assert of_kind(cluster.wait(seconds(15)), FloorRaised) == []
