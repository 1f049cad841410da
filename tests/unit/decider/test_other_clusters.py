"""Groups whose machines serve a cluster other than the one that Tidemark watches."""

import pytest

from events.groups import Group, MachinePhase, Template
from events.intents import GroupAdopted, GroupReleased, RemovalRequested
from events.reasons import NodeLost, TimedOut
from services.app.status import status_of
from services.history.why import inquire, why_group, why_node, why_pod
from tests.unit.builders import Cluster, minutes, of_kind, resources, shape
from tests.unit.history.logs import Diary
from tests.unit.roller.paper import Rolled

NAMES_ITS_NODE = {"phase": MachinePhase.RUNNING, "node": "far", "provider_id": "cloud://far"}
ONLY_RUNS = {"phase": MachinePhase.RUNNING, "provider_id": "cloud://far"}
FAILED_THERE = NAMES_ITS_NODE | {"phase": MachinePhase.FAILED}
ELSEWHERE = pytest.mark.parametrize("joined", [NAMES_ITS_NODE, ONLY_RUNS, FAILED_THERE])


def discover(cluster, joined, min_size=0):
    template = Template(resources(4, 16))
    cluster.put("groups", Group("theirs", min_size, 10, count=6, template=template))
    return [cluster.machine("theirs", **joined) for _ in range(6)]


@ELSEWHERE
@pytest.mark.parametrize("min_size", [0, 6, 8])
def test_a_group_whose_machines_joined_another_cluster_is_not_touched(joined, min_size):
    cluster = Cluster()
    discover(cluster, joined, min_size)
    cluster.pods(shape(cpu=3), 9)

    cluster.wait(minutes(60))

    assert cluster.state.intents == {}


@ELSEWHERE
def test_demand_goes_at_once_to_the_groups_of_this_cluster(joined):
    cluster = Cluster()
    discover(cluster, joined)
    cluster.group("ours")
    cluster.pods(shape(cpu=3), 2)

    assert cluster.floors() == {"ours": 2}


@ELSEWHERE
def test_an_empty_group_is_set_aside_when_what_it_was_grown_by_joins_elsewhere(joined):
    cluster = Cluster()
    cluster.group("theirs")
    cluster.pods(shape(cpu=3))
    cluster.settle()
    cluster.resize("theirs")
    cluster.machine("theirs", **joined)

    said = cluster.wait(minutes(14))
    assert "theirs" in cluster.state.intents

    said += cluster.wait(minutes(60))
    assert cluster.state.intents == {}
    assert of_kind(said, RemovalRequested) == []


def test_a_group_is_taken_up_as_soon_as_one_of_its_nodes_registers():
    cluster = Cluster()
    discover(cluster, ONLY_RUNS)
    assert cluster.floors() == {}

    cluster.node("far", provider_id="cloud://far")

    assert cluster.floors() == {"theirs": 6}


def test_a_group_is_taken_up_once_an_operator_has_deleted_the_machines_that_never_joined():
    cluster = Cluster()
    machines = discover(cluster, ONLY_RUNS)
    cluster.settle()

    cluster.drop("machines", *machines)
    cluster.change("groups", "theirs", count=0)

    assert cluster.floors() == {"theirs": 0}


@pytest.mark.parametrize("joined", [NAMES_ITS_NODE, FAILED_THERE])
def test_even_in_our_own_group_a_machine_whose_node_was_never_seen_stays(joined):
    cluster = Cluster()
    [ours] = cluster.group(nodes=1, count=2)
    cluster.pods(shape(cpu=3), on=ours)
    cluster.machine(**joined)

    cluster.wait(minutes(60))
    assert cluster.removed() == []

    cluster.pods(shape(cpu=3))
    assert cluster.floors() == {"a": 3}


def test_an_instance_that_never_joins_goes_if_its_group_is_known_to_join_this_cluster():
    cluster = Cluster()
    [earlier] = cluster.group(nodes=1)
    cluster.settle()
    cluster.drop("nodes", earlier)
    cluster.drop("machines", earlier)
    machine = cluster.machine(**ONLY_RUNS)

    cluster.wait(minutes(16))

    [removal] = cluster.state.removals()
    assert (removal.request.machine, removal.request.reason) == (machine, TimedOut())


def test_a_machine_whose_node_was_seen_and_deleted_goes():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.drop("nodes", node)

    cluster.wait(minutes(16))

    assert [each.request.reason for each in cluster.state.removals()] == [NodeLost()]


def test_a_roll_leaves_a_machine_whose_node_was_never_seen():
    cluster = Rolled(nodes=2)
    cluster.change("groups", "a", count=3)
    cluster.append(GroupReleased("a"), GroupAdopted("a", 3))
    stranger = cluster.machine(**NAMES_ITS_NODE)
    cluster.made_from[stranger] = ""
    cluster.set_template("v2")

    cluster.run(minutes(40))

    assert sorted(cluster.gone) == cluster.old


async def test_status_and_why_say_that_the_group_is_set_aside():
    cluster = Diary()
    machine, *_ = discover(cluster, NAMES_ITS_NODE)
    [pod] = cluster.pods()
    cluster.settle()
    inquiry = await inquire(cluster.log())

    status = status_of("test", cluster.state, {}, cluster.now)
    assert "--kubeconfig" in status.set_aside["groups:theirs"]
    for why, name in ((why_group, "theirs"), (why_node, machine), (why_pod, pod)):
        answer = await why(inquiry, name)
        assert "no node of it has been seen in this cluster" in " ".join(answer.sentences)
        assert "--kubeconfig" in answer.next_step


def test_an_empty_group_is_set_aside_with_the_other_groups_of_its_cluster():
    cluster = Cluster()
    discover(cluster, NAMES_ITS_NODE)
    cluster.change("groups", "theirs", cluster="far")
    for name, of in (("also theirs", "far"), ("ours", "near")):
        cluster.put("groups", Group(name, 0, 1, 0, Template(resources(4, 16)), cluster=of))

    cluster.pods(shape(cpu=3), 2)

    assert cluster.floors() == {"ours": 1}
