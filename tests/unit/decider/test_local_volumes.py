"""Data that only one node can reach keeps that node, whatever the method."""

import pytest

from events.cluster import DISCARD_LOCAL_DATA, StorageClass, Volume, VolumeClaim
from events.groups import MachinePhase
from events.reasons import LocalVolume, Protected
from events.shapes import NODE_NAME, Requirement
from services.actuator.sizing.steering import _busy_machines
from services.cluster.baseline import baseline
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.disruption.drains import DrainSimulation
from services.disruption.rules import Method
from services.history.why import inquire, why_node
from tests.unit.builders import HOST, ZONE, Cluster, in_zone, minutes, shape
from tests.unit.history.logs import Diary
from tests.unit.roller.paper import Rolled

CLAIM = "default/data"


def on(*nodes, key=HOST):
    return (Requirement(key, "In", nodes),)


def bind(cluster, term, **volume):
    cluster.put("volumes", Volume("pv", node_terms=(term,), claim=CLAIM, **volume))
    cluster.put("volume_claims", VolumeClaim(CLAIM, "pv", "disks"))


@pytest.mark.parametrize(
    ("term", "is_local", "stays"),
    [
        (on("a-1"), True, True),
        (on("a-1", key=NODE_NAME), False, True),
        (on("a-1", key="topology.topolvm.io/node"), False, True),
        (in_zone("z1") + on("a-1"), False, True),
        ((Requirement("disk", "Exists"),), True, True),
        (in_zone("z1"), True, True),
        (in_zone("z1"), False, False),
        (on("z1", key="topology.ebs.csi.aws.com/zone"), False, False),
        (on("another"), True, False),
    ],
)
def test_an_empty_node_stays_for_a_volume_on_it_and_not_for_one_in_its_zone(term, is_local, stays):
    cluster = Cluster()
    own = {ZONE: "z1", "topology.ebs.csi.aws.com/zone": "z1", "topology.topolvm.io/node": "a-1"}
    [node] = cluster.group(nodes=1, labels=own | {"disk": "ssd"})
    bind(cluster, term, is_local=is_local)

    cluster.wait(minutes(11))

    assert cluster.removed() == ([] if stays else [node])
    assert cluster.state.verdicts.kept.get(node) == (LocalVolume(CLAIM) if stays else None)


def test_of_the_nodes_that_share_a_volume_the_last_stays():
    cluster = Cluster()
    nodes = cluster.group(nodes=3)
    bind(cluster, on(*nodes))

    cluster.wait(minutes(30))

    assert len(cluster.removed()) == 2


@pytest.mark.parametrize(
    "let_go",
    [
        lambda cluster: cluster.change("volumes", "pv", claim=""),
        lambda cluster: cluster.drop("volumes", "pv"),
        lambda cluster: cluster.change("volume_claims", CLAIM, discardable=True),
        lambda cluster: cluster.put("storage_classes", StorageClass("disks", discardable=True)),
        lambda cluster: cluster.change("nodes", "a-1", annotations={DISCARD_LOCAL_DATA: "true"}),
    ],
)
def test_the_node_goes_once_the_claim_is_released_or_the_user_allows_it(let_go):
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    bind(cluster, on(node))
    cluster.wait(minutes(11))

    let_go(cluster)
    cluster.wait(minutes(11))

    assert cluster.removed() == [node]


def hold_data(cluster, node):
    bind(cluster, on(node))
    return LocalVolume(CLAIM)


def protect(cluster, node):
    cluster.change("machines", node, protection="protected from scale-in")
    return Protected("protected from scale-in")


def be_idle(cluster, node):
    pass


def be_consolidated(cluster, node):
    cluster.change("groups", "a", tags={"consolidate": "true"})
    cluster.pods(shape(cpu=2.5), on=node)
    cluster.pods(shape(cpu=1, safe_to_evict="false"), on=cluster.node("roomy"))


def break_down(cluster, node):
    cluster.change("groups", "a", tags={"repair": "true", "repair-max-unready": "100%"}, min_size=1)
    cluster.change("nodes", node, ready=False)


def be_interrupted(cluster, node):
    cluster.change("groups", "a", tags={"replace-interrupted": "true"}, min_size=1)
    cluster.change("machines", node, notice="spot interruption")


def lose_the_node(cluster, node):
    cluster.drop("nodes", node)


@pytest.mark.parametrize("keep", [None, hold_data, protect])
@pytest.mark.parametrize(
    "fate", [be_idle, be_consolidated, break_down, be_interrupted, lose_the_node]
)
def test_no_method_removes_a_machine_that_holds_data_or_is_protected(fate, keep):
    cluster = Cluster(check_cold=False)
    [node] = cluster.group(nodes=1)
    if keep:
        keep(cluster, node)
    fate(cluster, node)

    cluster.wait(minutes(45))

    assert cluster.removed() == ([] if keep else [node])


@pytest.mark.parametrize("keep", [hold_data, protect])
def test_a_roll_leaves_such_a_machine_names_why_and_buys_no_surge_for_it(keep):
    cluster = Rolled(nodes=3)
    kept, *others = cluster.old
    reason = keep(cluster, kept)
    cluster.set_template("v2")

    cluster.run(minutes(15))

    assert sorted(cluster.gone) == others
    assert (cluster.intent.roll.hindrance, cluster.intent.desired) == (reason, 3)


@pytest.mark.parametrize("fate", [be_idle, break_down, lose_the_node])
async def test_why_names_the_claim(fate):
    cluster = Diary()
    [node] = cluster.group(nodes=1)
    hold_data(cluster, node)
    fate(cluster, node)
    cluster.wait(minutes(16))

    answer = await why_node(await inquire(cluster.log()), node)

    assert f"PersistentVolumeClaim {CLAIM}" in " ".join(answer.sentences)
    assert DISCARD_LOCAL_DATA in answer.next_step


@pytest.mark.parametrize(("volume_is_on", "stays"), [("deleted long ago", True), ("a-1", False)])
def test_an_instance_found_with_no_node_stays_while_a_volume_is_on_no_known_one(
    volume_is_on, stays
):
    cluster = Cluster()
    cluster.pods(shape(cpu=3), on=cluster.group(nodes=1, count=2)[0])
    found = cluster.machine(phase=MachinePhase.RUNNING, provider_id="aws:///z/i-1")
    cluster.change("nodes", "a-1", provider_id="aws:///z/i-0")
    bind(cluster, on(volume_is_on))

    cluster.wait(minutes(16))

    assert cluster.removed() == ([] if stays else [found])


def test_a_node_with_only_a_volume_is_protected_from_a_foreign_rollers_cut():
    cluster = Cluster()
    with_data, _ = cluster.group(nodes=2)
    bind(cluster, on(with_data))

    assert _busy_machines(ClusterState(cluster.state, Clock(cluster.now)), "a") == {with_data}


def test_a_node_that_is_about_to_be_interrupted_does_not_count_as_reaching_a_volume():
    cluster = Cluster()
    last, doomed = cluster.group(nodes=2, tags={"replace-interrupted": "true"})
    bind(cluster, on(last, doomed), is_local=True)
    cluster.change("nodes", doomed, annotations={"karpenter.sh/do-not-disrupt": "true"})
    cluster.change("machines", doomed, notice="spot interruption")

    cluster.wait(minutes(11))

    assert cluster.removed() == []
    assert cluster.state.verdicts.kept[last] == LocalVolume(CLAIM)


@pytest.mark.parametrize(("going", "objection"), [((), None), (("a-2",), LocalVolume(CLAIM))])
def test_a_node_that_a_claim_will_take_does_not_count_as_reaching_a_volume(going, objection):
    cluster = Cluster()
    bind(cluster, on(*cluster.group(nodes=2)), is_local=True)
    now = ClusterState(cluster.state, Clock(cluster.now))
    drains = DrainSimulation(now, baseline(now, also_going=going), also_going=going)

    assert drains.add(cluster.state.machines["a-1"], Method.SCALE_DOWN) == objection


def test_a_deleted_node_of_no_group_does_not_count_as_reaching_a_volume():
    cluster = Cluster()
    [last] = cluster.group(nodes=1)
    cluster.node("other", deleting=True)
    bind(cluster, on(last, "other"), is_local=True)

    cluster.wait(minutes(11))

    assert cluster.state.verdicts.kept[last] == LocalVolume(CLAIM)
