"""A drain needs room for the pod that the controller will make, not for the one that runs."""

import copy

import msgspec
import pytest

from events.cluster import Controller
from events.observations import NamedShape
from events.reasons import Interrupted, NoRoom
from events.shapes import MOST_EXPRESSIONS, MOST_POD_RULES, MOST_VALUES, HostPort, Taint, Unmodelled
from services.kube.client import decode
from services.kube.controllers import WireController, replica_set_fact, stateful_set_fact
from services.kube.pods import WirePod, pod_fact
from tests.unit.builders import HOST, Cluster, near, selector, shape

SPOT = {"key": "spot", "operator": "Exists"}
DEPLOYMENT = {"ownerReferences": [{"kind": "Deployment", "name": "web", "controller": True}]}


def spec(cpu="1", **fields):
    containers = [{"resources": {"requests": {"cpu": cpu}}}]
    return {"containers": containers, "tolerations": [SPOT], **fields}


def run(cluster, node, kind="ReplicaSet", pod_spec=None, **meta):
    owners = [{"kind": kind, "name": "web", "controller": True}]
    labels = {"app": "web", "controller-revision-hash": "one"}
    meta = {"name": "web-0", "namespace": "default", "labels": labels, **meta}
    wire = {"metadata": {**meta, "ownerReferences": owners}, "spec": pod_spec or spec()}
    wire = copy.deepcopy(wire)
    wire["spec"]["nodeName"] = node
    pod, pod_shape = pod_fact(decode(msgspec.json.encode(wire), WirePod))
    cluster.put("shapes", NamedShape(pod.shape, pod_shape))
    cluster.put("pods", pod)
    return pod_shape


def control(cluster, template, meta=None, revision=None, **fields):
    pods = {"metadata": {"labels": {"app": "web"}}, "spec": template}
    wire = {
        "metadata": {"name": "web", "namespace": "default", **(meta or {})},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": pods, **fields},
        "status": {"updateRevision": revision or ""},
    }
    fact = stateful_set_fact if revision else replica_set_fact
    table = "stateful_sets" if revision else "replica_sets"
    cluster.put(table, fact(decode(msgspec.json.encode(wire), WireController)))


@pytest.fixture
def cluster():
    """Node a-1 is to be drained, and a-2 has room for two cores."""
    cluster = Cluster()
    _, other = cluster.group(nodes=2, taints=(Taint("spot"),))
    cluster.pods(shape(cpu=2, app="other"), on=other)
    return cluster


def can_move(cluster):
    objection = cluster.drain_objection("a-1")
    assert objection in (None, NoRoom("default/web-0"))
    return objection is None


@pytest.mark.parametrize(
    ("meta", "moves"),
    [
        ({"generation": 1}, True),  # A webhook made the pod smaller, and will do so again.
        ({"generation": 2}, False),
        ({"generation": 2, "annotations": {"vpaObservedContainers": "main"}}, True),
    ],
)
def test_a_pod_that_was_shrunk_in_place_comes_back_at_its_templates_size(cluster, meta, moves):
    run(cluster, "a-1", **meta)
    control(cluster, spec(cpu="3"), DEPLOYMENT)

    assert can_move(cluster) is moves


@pytest.mark.parametrize(
    ("template", "moves"),
    [
        (spec(cpu="2"), True),
        (spec(cpu="3"), False),
        (spec(nodeSelector={"group": "a"}), True),
        (spec(nodeSelector={"group": "b"}), False),
        (spec(tolerations=[]), False),
        (spec(resourceClaims=[{}]), False),
    ],
)
@pytest.mark.parametrize("revision", [None, "two"])
def test_a_template_that_has_changed_decides_where_the_pod_can_go(
    cluster, revision, template, moves
):
    run(cluster, "a-1", "StatefulSet" if revision else "ReplicaSet")
    control(cluster, template, revision=revision)

    assert can_move(cluster) is moves


@pytest.mark.parametrize(
    ("revision", "partition", "moves"), [("one", 0, True), ("two", 1, True), ("two", 0, False)]
)
def test_a_replica_that_is_current_or_below_the_partition_comes_back_as_it_is(
    cluster, revision, partition, moves
):
    run(cluster, "a-1", "StatefulSet")
    strategy = {"rollingUpdate": {"partition": partition}}
    control(cluster, spec(cpu="3"), revision=revision, updateStrategy=strategy)

    assert can_move(cluster) is moves


@pytest.mark.parametrize(
    ("gains", "moves"),
    [
        ({}, True),
        ({"host_ports": (HostPort(80),)}, False),
        ({"anti_affinity": near(HOST, revision="two")}, False),
    ],
)
def test_replacements_keep_away_from_each_other_by_what_their_template_has_gained(gains, moves):
    cluster = Cluster()
    here, _ = cluster.group(nodes=2)
    old, new = ({"app": "db", "revision": each} for each in ("one", "two"))
    template = shape(controller="StatefulSet", labels=new, **gains)
    cluster.put("stateful_sets", Controller("default/db", selector(app="db"), template, True))
    cluster.pods(shape(controller="StatefulSet", labels=old), 2, on=here)

    assert (cluster.drain_objection(here) is None) is moves


@pytest.mark.parametrize(("generation", "moves"), [(1, True), (2, False)])
def test_a_replica_set_that_was_never_edited_makes_the_pod_that_admission_made(
    cluster, generation, moves
):
    run(cluster, "a-1")
    control(cluster, spec(tolerations=[]), {"generation": generation})

    assert can_move(cluster) is moves


def test_a_template_that_names_its_node_keeps_that_node(cluster):
    run(cluster, "a-1")
    assert can_move(cluster)

    control(cluster, spec(nodeName="a-1"), DEPLOYMENT)

    assert not can_move(cluster)


@pytest.mark.parametrize(("cpu", "floor"), [("2", 2), ("3", 3)])
def test_a_node_is_added_for_the_replacement_of_a_pod_that_must_go(cluster, cpu, floor):
    run(cluster, "a-1", generation=2)
    control(cluster, spec(cpu=cpu), DEPLOYMENT)
    cluster.request_removal("a-1", "floor", Interrupted("spot", urgent=True))

    assert cluster.floors() == {"a": floor}


def apart(terms, values=1):
    expressions = [{"key": "job", "operator": "In", "values": [f"v{n}" for n in range(values)]}]
    term = {"topologyKey": HOST, "labelSelector": {"matchExpressions": expressions}}
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term] * terms}
    return {"affinity": {"podAntiAffinity": rule}}


@pytest.mark.parametrize(
    ("fields", "unmodelled"),
    [
        (apart(MOST_POD_RULES), ()),
        (apart(MOST_POD_RULES + 1), (Unmodelled.TOO_MANY_POD_RULES,)),
        (apart(1, MOST_VALUES + 1), (Unmodelled.TOO_MANY_POD_RULES,)),
        ({"tolerations": [SPOT] * MOST_EXPRESSIONS}, ()),
        ({"tolerations": [SPOT] * (MOST_EXPRESSIONS + 1)}, (Unmodelled.TOO_MANY_NODE_RULES,)),
    ],
)
def test_a_pod_with_too_many_rules_is_set_aside_with_a_small_shape(cluster, fields, unmodelled):
    found = run(cluster, "", pod_spec=spec(**fields))

    assert found.unmodelled == unmodelled
    assert not unmodelled or len(msgspec.json.encode(found)) < 500


def test_no_pod_is_sent_to_the_node_of_one_whose_rules_are_unknown(cluster):
    run(cluster, "a-1")
    run(cluster, "a-2", pod_spec=spec("0", **apart(MOST_POD_RULES + 1)), name="wary")

    assert not can_move(cluster)
