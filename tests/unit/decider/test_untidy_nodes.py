"""Nodes that work, and are not as their group declares: no GPUs, or a taint that was lifted."""

import pytest
from msgspec.structs import replace

from events.groups import MachinePhase
from events.intents import FloorRaised
from events.shapes import Taint
from events.verdicts import GroupBackedOff, ShapeRefused
from tests.unit.builders import Cluster, minutes, of_kind, resources, seconds, shape
from tests.unit.roller.paper import Rolled

GPU = {"nvidia.com/gpu": 1}
NO_GPUS = resources(4, 16, pods=110)
WITH_GPUS = pytest.mark.parametrize(
    "declared", [{"extra": GPU}, {"labels": {"k8s.amazonaws.com/accelerator": "a10g"}}]
)
SETUP = Taint("example.com/setup")


def without_a_device_plugin(cluster, nodes, **declared):
    cluster.group("gpu", count=nodes, **declared)
    names = [cluster.join(cluster.machine("gpu"), allocatable=NO_GPUS) for _ in range(nodes)]
    for name in names:
        cluster.pods(shape(cpu=3), on=name)
    return names


@WITH_GPUS
def test_gpu_instances_with_no_device_plugin_halt_nothing(declared):
    cluster = Cluster()
    without_a_device_plugin(cluster, 4, **declared)
    assert of_kind(cluster.wait(minutes(20)), GroupBackedOff) == []

    cluster.pods(shape(cpu=1, app="fits"), 4)
    assert cluster.floors() == {"gpu": 4}
    cluster.pods(shape(cpu=3, app="needs a node"))
    assert cluster.floors() == {"gpu": 5}


def test_such_nodes_halt_nothing_when_they_are_in_no_group():
    cluster = Cluster()
    cluster.group("cpu")
    for number in range(4):
        node = cluster.node(f"theirs-{number}", {"k8s.amazonaws.com/accelerator": "a10g"})
        cluster.pods(shape(cpu=3), on=node)
    cluster.wait(minutes(20))

    cluster.pods(shape(cpu=3))

    assert cluster.floors() == {"cpu": 1}


def test_a_device_plugin_that_fails_on_most_nodes_does_not_halt_the_other_groups():
    cluster = Cluster()
    cluster.group("cpu")
    working, *failing = cluster.group("gpu", nodes=5, extra=GPU, min_size=5)
    cluster.pods(shape(cpu=3), on=working)
    for node in failing:
        cluster.change("nodes", node, allocatable=NO_GPUS)
    cluster.wait(minutes(20))

    cluster.pods(shape(cpu=3))

    assert cluster.floors() == {"cpu": 1, "gpu": 5}


def test_a_pod_that_needs_a_gpu_waits_for_one_node_and_then_stops_buying():
    cluster = Cluster()
    cluster.group("gpu", extra=GPU)
    cluster.pods(shape(extra=GPU))
    cluster.settle()
    cluster.resize("gpu")
    cluster.join(cluster.machine("gpu"), allocatable=NO_GPUS)

    said = cluster.wait(minutes(19))

    assert (len(of_kind(said, ShapeRefused)), of_kind(said, FloorRaised)) == (1, [])


class RolledWithGpus(Rolled):
    def __init__(self, old_nodes_have):
        super().__init__(nodes=2)
        template = replace(self.state.groups["a"].template, allocatable=NO_GPUS | GPU)
        self.change("groups", "a", template=template)
        for node in self.old:
            self.change("nodes", node, allocatable=old_nodes_have)

    def join(self, machine, **fields):
        return super().join(machine, allocatable=NO_GPUS)


@pytest.mark.parametrize(("old_nodes_have", "replaced"), [(NO_GPUS, 2), (NO_GPUS | GPU, 0)])
def test_a_roll_waits_for_gpus_only_if_the_old_nodes_offer_some(old_nodes_have, replaced):
    cluster = RolledWithGpus(old_nodes_have)
    cluster.set_template("v2")

    assert len(set(cluster.run(minutes(40)).gone) & set(cluster.old)) == replaced


def with_lifted_taint(nodes=2):
    cluster = Cluster()
    names = cluster.group(nodes=nodes, taints=(SETUP,))
    for name in names:
        cluster.change("nodes", name, taints=())
        cluster.pods(shape(cpu=3, app="old"), on=name)
    cluster.wait(minutes(1))
    return cluster, names


def test_a_declared_taint_that_every_node_has_lost_does_not_block_growth():
    cluster, _ = with_lifted_taint()

    cluster.pods(shape(cpu=3))

    assert cluster.floors() == {"a": 3}


def test_a_declared_taint_that_one_old_node_still_has_does():
    cluster, names = with_lifted_taint(nodes=12)
    cluster.change("nodes", names[-1], taints=(SETUP,))
    cluster.wait(minutes(16))

    cluster.pods(shape(cpu=3))

    assert cluster.floors() == {"a": 12}


@pytest.mark.parametrize("revision", ["", "v2"])
def test_the_lifted_taint_is_remembered_at_zero_and_through_a_new_template(revision):
    cluster, names = with_lifted_taint()
    for table, gone in (("pods", cluster.state.pods), ("machines", names), ("nodes", names)):
        cluster.drop(table, *gone)
    template = replace(cluster.state.groups["a"].template, revision=revision)
    cluster.change("groups", "a", template=template)

    cluster.pods(shape(cpu=3), 3)

    assert cluster.floors() == {"a": 3}


@pytest.mark.parametrize("is_lifted", [True, False])
def test_a_new_node_is_on_its_way_until_the_taint_is_lifted_and_nothing_is_bought_twice(is_lifted):
    cluster, _ = with_lifted_taint()
    cluster.pods(shape(cpu=3))
    cluster.settle()
    cluster.resize()
    node = cluster.join(cluster.machine(phase=MachinePhase.RUNNING))

    said = cluster.wait(minutes(5))
    assert of_kind(said, ShapeRefused | FloorRaised) == []

    if is_lifted:
        cluster.change("nodes", node, taints=())
    assert of_kind(cluster.wait(seconds(30) if is_lifted else minutes(19)), FloorRaised) == []


def test_a_lifted_taint_blocks_nothing_when_every_node_is_outdated_at_first_sight():
    cluster = Cluster()
    cluster.group(count=2, taints=(SETUP,))
    for _ in range(2):
        cluster.pods(shape(cpu=3), on=cluster.join(cluster.machine(outdated=True), taints=()))

    cluster.pods(shape(cpu=3))

    assert cluster.floors() == {"a": 3}


def test_a_group_in_which_only_one_node_has_a_device_plugin_still_grows():
    cluster = Cluster()
    working, *_ = without_a_device_plugin(cluster, 5, extra=GPU)
    cluster.change("nodes", working, allocatable=NO_GPUS | GPU)
    cluster.wait(minutes(50))

    cluster.pods(shape(cpu=3))

    assert cluster.floors() == {"gpu": 6}
