"""What a group's next node will be: its labels, its taints and its daemons."""

import msgspec
import pytest
from msgspec.structs import replace

from events.cluster import Volume, VolumeClaim
from events.shapes import HostPort, Requirement, Taint
from events.verdicts import TemplateLearned
from services.decider import Decider
from services.history.export.redaction import NameCollector, Redaction
from services.kube.nodes import WireNode, node_fact
from tests.unit.builders import (
    HOST,
    ZONE,
    Cluster,
    minutes,
    near,
    of_kind,
    seconds,
    selector,
    shape,
    spread,
)

ARCH, OLD_ARCH = "kubernetes.io/arch", "beta.kubernetes.io/arch"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
DISK_ZONE = "topology.disks.example.com/zone"
OWN = "lvm.example.com/place"
RETIRE = Taint("retire")


def needing(key, value, **fields):
    return shape(node_selector=selector(**{key: value}), **fields)


def pod_with_volume(cluster, key, value):
    cluster.put("volumes", Volume("pv", "disks", (selector(**{key: value}),), "default/data"))
    cluster.put("volume_claims", VolumeClaim("default/data", "pv"))
    cluster.pods(shape(has_volume_claims=True), volume_claims=("default/data",))


def full_node(cluster, group="a", labels=None, **fields):
    labels = cluster.state.groups[group].template.labels | (labels or {})
    node = cluster.join(cluster.machine(group), labels=labels, **fields)
    cluster.pods(shape(4, app="full"), on=node)
    return node


def remove(cluster, *nodes):
    cluster.drop("pods", *(pod for node in nodes for pod in cluster.state.pods_on[node]))
    cluster.drop("machines", *nodes)
    cluster.drop("nodes", *nodes)


def redeclare(cluster, **fields):
    cluster.change("groups", "a", template=replace(cluster.state.groups["a"].template, **fields))


def growth(cluster):
    return cluster.floors()["a"] - cluster.state.groups["a"].count


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        (ARCH, OLD_ARCH),
        ("kubernetes.io/os", "beta.kubernetes.io/os"),
        ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"),
        (ZONE, OLD_ZONE),
        (REGION, "failure-domain.beta.kubernetes.io/region"),
    ],
)
def test_an_empty_group_has_a_label_in_both_spellings(keys, is_reversed):
    declared, selected = reversed(keys) if is_reversed else keys
    cluster = Cluster()
    cluster.group("a", labels={declared: "one"})
    cluster.group("b", labels={declared: "other"})
    cluster.pods(needing(selected, "other"))

    assert cluster.floors() == {"a": 0, "b": 1}


def test_a_pod_that_shuns_an_old_spelling_gets_no_such_node():
    cluster = Cluster()
    cluster.group(labels={ARCH: "arm64"})
    cluster.pods(shape(node_terms=((Requirement(OLD_ARCH, "NotIn", ("arm64",)),),)))

    assert growth(cluster) == 0


def test_nodes_without_a_cloud_controller_show_that_the_old_zone_label_will_be_missing():
    cluster = Cluster()
    cluster.group(count=1, labels={ZONE: "east"})
    full_node(cluster)
    cluster.pods(needing(OLD_ZONE, "east"))

    assert growth(cluster) == 0


@pytest.mark.parametrize(("wanted", "nodes"), [("new", 1), ("old", 0)])
@pytest.mark.parametrize(("key", "repeat"), [(ARCH, OLD_ARCH), (ZONE, DISK_ZONE)])
def test_a_new_declaration_changes_the_labels_that_repeat_it(key, repeat, wanted, nodes):
    cluster = Cluster()
    cluster.group(count=1, labels={key: "old"})
    full_node(cluster, labels={key: "old", repeat: "old"})
    cluster.settle()
    redeclare(cluster, labels={key: "new"})
    cluster.pods(needing(repeat, wanted))

    assert growth(cluster) == nodes


@pytest.mark.parametrize(
    ("declared", "place", "nodes"),
    [
        ({"labels": {ZONE: "east"}}, "east", 1),
        ({"labels": {ZONE: "east"}}, "west", 0),
        ({"labels": {REGION: "north"}}, "north", 1),
        ({"zones": ("east", "west")}, "west", 2),
        ({"zones": ("east", "west")}, "south", 0),
        ({}, "", 1),
        ({}, "east", 0),
    ],
)
def test_an_empty_group_reaches_the_volumes_of_its_zone_under_any_key(declared, place, nodes):
    cluster = Cluster()
    cluster.group(**declared)
    pod_with_volume(cluster, DISK_ZONE, place)

    assert growth(cluster) == nodes


def test_a_group_whose_nodes_lack_the_driver_does_not_reach_its_volumes():
    cluster = Cluster()
    cluster.group(count=1, labels={ZONE: "east"})
    full_node(cluster)
    pod_with_volume(cluster, DISK_ZONE, "east")

    assert growth(cluster) == 0


@pytest.mark.parametrize(("on_all", "nodes"), [(True, 1), (False, 0)])
def test_an_empty_group_gets_the_zone_key_that_all_other_groups_have(on_all, nodes):
    cluster = Cluster()
    cluster.group("a", labels={ZONE: "east"})
    for group, has_key in (("b", True), ("c", on_all)):
        cluster.group(group, count=1)
        full_node(cluster, group, labels={ZONE: "west"} | ({DISK_ZONE: "west"} if has_key else {}))
    cluster.pods(needing(DISK_ZONE, "east"))

    assert growth(cluster) == nodes


@pytest.mark.parametrize("is_gone", [False, True])
@pytest.mark.parametrize(
    ("value", "fields", "nodes"),
    [
        ("a-1", {}, 0),
        ("short", {"labels": {HOST: "short"}}, 0),
        ("i-123", {"provider_id": "aws:///east/i-123"}, 0),
        ("9f2c", {"identity_labels": (OWN,)}, 0),
        ("rack-7", {}, 1),
    ],
)
def test_a_label_that_names_the_only_node_is_not_the_next_ones(value, fields, nodes, is_gone):
    cluster = Cluster()
    cluster.group(count=1)
    node = full_node(cluster, **fields | {"labels": {OWN: value, **fields.get("labels", {})}})
    cluster.settle()
    if is_gone:
        remove(cluster, node)
    pod_with_volume(cluster, OWN, value)

    assert growth(cluster) == (0 if is_gone else nodes)  # The floor replaces a lost machine.
    assert len(cluster.state.verdicts.unplaceable) == 1 - nodes


def test_a_declared_label_is_shared_even_if_it_is_also_the_only_nodes_name():
    cluster = Cluster()
    cluster.group(count=1, labels={"pool": "a-1"})
    full_node(cluster)
    cluster.pods(needing("pool", "a-1"))

    assert growth(cluster) == 1


@pytest.mark.parametrize(("operator", "values", "unplaced"), [("In", ("x",), 1), ("Exists", (), 0)])
def test_a_label_that_differed_on_each_node_still_does_when_one_is_left(operator, values, unplaced):
    cluster = Cluster()
    cluster.group(count=2)
    _, second = (full_node(cluster, labels={OWN: value}) for value in "xy")
    cluster.settle()
    remove(cluster, second)
    cluster.pods(shape(node_selector=(Requirement(OWN, operator, values),)))
    cluster.settle()

    assert len(cluster.state.verdicts.unplaceable) == unplaced


@pytest.mark.parametrize(
    "apart", [{"anti_affinity": near(OWN, app="web")}, {"spread": spread(OWN, "web")}]
)
def test_each_new_node_is_a_new_domain_of_a_label_that_differs_on_each(apart):
    cluster = Cluster()
    cluster.group(count=1)
    full_node(cluster, labels={OWN: "a-1"})
    cluster.pods(shape(**apart), 3)

    assert growth(cluster) == 3


def test_a_node_names_the_labels_that_are_its_own():
    own = {
        "a.example/short": "ip-1",
        "b.example/by-driver": "9f2c",
        "openebs.io/nodeid": "custom",
        "topology.hostpath.csi/node": "other",
    }
    shared = {HOST: "ip-1", "node-role.kubernetes.io/node": "", "example.com/node": "big"}
    ids = {"csi.volume.kubernetes.io/nodeid": '{"b.example": "9f2c"}'}
    meta = {"name": "ip-1.internal", "labels": own | shared, "annotations": ids}

    assert node_fact(msgspec.convert({"metadata": meta}, WireNode)).identity_labels == tuple(own)


@pytest.mark.parametrize("ids", ["", "[", "[1]", '{"a": 1}', '{"a": "\\ud800"}'])
def test_unreadable_driver_ids_do_not_set_a_node_aside(ids):
    meta = {"name": "n", "annotations": {"csi.volume.kubernetes.io/nodeid": ids}}

    assert node_fact(msgspec.convert({"metadata": meta}, WireNode)).identity_labels == ()


def found_tainted(nodes):
    """A group whose nodes all had a taint before Tidemark first saw them."""
    cluster = Cluster()
    cluster.now += minutes(5)
    cluster.group(count=nodes)
    for _ in range(nodes):
        full_node(cluster, taints=(RETIRE,))
    cluster.confirm()
    return cluster


def bought_for_one_pod(cluster, arrive):
    """How many nodes two hours bring, if the pod never lands and none is removed."""
    cluster.pods()
    bought = 0
    for _ in range(24):
        if growth(cluster):
            cluster.resize()
            arrive(cluster.machine())
            bought += 1
        cluster.wait(minutes(5))
    return bought


def test_a_taint_that_all_nodes_have_at_first_sight_is_not_the_next_ones():
    cluster = found_tainted(2)
    cluster.pods()

    assert growth(cluster) == 1


@pytest.mark.parametrize("nodes", [1, 9])
def test_one_new_node_shows_that_the_nodes_were_born_with_it(nodes):
    cluster = found_tainted(nodes)
    cluster.check_cold = False

    def arrive(machine):
        cluster.pods(shape(0.1, controller=""), on=cluster.join(machine, taints=(RETIRE,)))

    assert bought_for_one_pod(cluster, arrive) == 1


def test_two_new_nodes_show_that_a_controller_taints_each_after_it_registers():
    cluster = Cluster(check_cold=False, scale_down_enabled=False)
    cluster.group()

    def arrive(machine):
        cluster.join(machine)
        cluster.wait(seconds(2))
        cluster.change("nodes", machine, taints=(RETIRE,))

    assert bought_for_one_pod(cluster, arrive) == 2


def test_a_taint_that_once_refused_a_pod_is_not_learned_when_a_person_adds_it_again():
    cluster = Cluster(scale_down_enabled=False)
    cluster.group()
    [pod] = cluster.pods(shape(4))
    for age in (seconds(2), minutes(6)):
        cluster.wait(minutes(6))
        cluster.resize()
        node = cluster.join(cluster.machine())
        if age > minutes(1):
            cluster.bind(pod, node)
        cluster.wait(age)
        cluster.change("nodes", node, taints=(RETIRE,))
    cluster.pods(shape(4, app="later"))

    assert growth(cluster) == 1


DAEMONS = {
    "annotated": {"controller": "AgentSet", "daemon_set": "default/agent"},
    "annotated and bare": {"controller": "", "daemon_set": "default/"},
    "of another DaemonSet kind": {"controller": "DaemonSet", "daemon_set": "default/agent"},
    "static": {"controller": "Node"},
}
EACH_DAEMON = pytest.mark.parametrize("kind", DAEMONS)


def with_daemon(kind="annotated", nodes=1, on=None, **fields):
    """Full nodes, of which the first `on` run a daemon of one core."""
    cluster = Cluster(scale_down_enabled=False)
    names = cluster.group(nodes=nodes)
    daemon = shape(1, app="agent", **DAEMONS[kind], **fields)
    daemons = [cluster.pods(daemon, on=name)[0] for name in names[:on]]
    for name in names:
        cluster.pods(shape(3, app="rest"), on=name)
    cluster.wait(minutes(1))
    return cluster, names, daemons


def nodes_for_four_halves(cluster):
    cluster.pods(shape(2), 4)
    return growth(cluster)


@EACH_DAEMON
def test_a_daemon_without_a_daemon_set_takes_room_on_each_new_node(kind):
    cluster, _, _ = with_daemon(kind, node_selector=selector(**{HOST: "a-1"}))

    assert nodes_for_four_halves(cluster) == 4


@EACH_DAEMON
def test_it_is_remembered_at_zero_though_a_drain_evicted_it_first(kind):
    cluster, [node], daemons = with_daemon(kind)
    cluster.change("nodes", node, cordoned=True)
    cluster.drop("pods", *daemons)
    cluster.wait(minutes(1))
    remove(cluster, node)
    cluster.pods(shape(2), 4)

    assert cluster.floors() == {"a": 4}


@EACH_DAEMON
@pytest.mark.parametrize(
    ("daemon", "pod"),
    [
        ({"host_ports": (HostPort(80),)}, {"host_ports": (HostPort(80),)}),
        ({"anti_affinity": near(HOST, app="web")}, {}),
        ({}, {"anti_affinity": near(HOST, app="agent")}),
    ],
)
def test_no_node_is_bought_for_a_pod_that_its_daemon_would_keep_off(kind, daemon, pod):
    cluster, _, _ = with_daemon(kind, **daemon)
    cluster.pods(shape(**pod))

    assert growth(cluster) == 0


@EACH_DAEMON
def test_a_daemon_on_only_one_of_three_nodes_is_not_expected(kind):
    cluster, _, _ = with_daemon(kind, nodes=3, on=1)

    assert nodes_for_four_halves(cluster) == 2


def test_a_daemon_that_has_left_every_node_is_forgotten():
    cluster, _, daemons = with_daemon(nodes=2)
    cluster.drop("pods", *daemons)

    assert nodes_for_four_halves(cluster) == 2


def test_a_new_node_that_has_yet_to_start_its_daemon_teaches_nothing():
    cluster, [old], _ = with_daemon()
    remove(cluster, old)
    cluster.join(cluster.machine())

    assert of_kind(cluster.wait(seconds(20)), TemplateLearned) == []


def test_a_daemon_whose_daemon_set_appears_counts_once():
    cluster, [node], _ = with_daemon("of another DaemonSet kind")
    remove(cluster, node)
    cluster.daemon_set(shape(1, app="agent"))
    cluster.pods(shape(3), 2)

    assert cluster.floors() == {"a": 2}


@pytest.mark.parametrize(("kind", "nodes"), [("annotated", 4), ("static", 2)])
def test_a_new_declaration_forgets_only_static_pods(kind, nodes):
    cluster, _, _ = with_daemon(kind)
    redeclare(cluster, revision="2")

    assert nodes_for_four_halves(cluster) == nodes


def test_a_redacted_state_teaches_the_same_template():
    cluster = Cluster()
    cluster.group(count=1)
    node = full_node(cluster, labels={OWN: "i-1"}, provider_id="aws:///east/i-1")
    cluster.pods(shape(0.1, app="secret", **DAEMONS["annotated"]), on=node)
    hide = Redaction(NameCollector.of(cluster.state, ()))
    hidden = hide.state(cluster.state)

    [again] = Decider().decide(hidden, cluster.now).events
    cluster.append(*cluster.decide().events)

    [record] = hide.state(cluster.state).verdicts.groups.values()
    assert again.learned == record.learned
    assert again.learned.daemons
    assert b"secret" not in msgspec.json.encode(again)
