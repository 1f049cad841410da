"""From the wire to facts. What the scheduler's filters read is checked against the scheduler."""

import msgspec
import pytest

from events.cluster import PodPhase
from events.shapes import REPLICA_NAME, HostPort, Unmodelled
from events.verdicts import Unplaceable
from services.explanations.pods import explain_unplaceable
from services.kube.nodes import WireNode, node_fact
from services.kube.objects import WireConfigMap
from services.kube.pods import (
    WireBudget,
    WireDaemonSet,
    WirePod,
    budget_fact,
    daemon_set_fact,
    pod_fact,
)
from services.kube.priorities import priorities_fact
from services.scheduling.matching import matches

SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


def fact(metadata=None, spec=None, status=None):
    metadata = {"name": "pod", "namespace": "default", **(metadata or {})}
    return pod_fact(
        msgspec.convert({"metadata": metadata, "spec": spec or {}, "status": status or {}}, WirePod)
    )


RESTARTS_ALL = [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]


@pytest.mark.parametrize(
    ("spec", "needed"),
    [
        ({"containers": RESTARTS_ALL}, "RestartAllContainersOnContainerExits"),
        ({"initContainers": RESTARTS_ALL}, "RestartAllContainersOnContainerExits"),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
        ({"hostUsers": False, "containers": [{"restartPolicyRules": [{"action": "Restart"}]}]}, ""),
    ],
)
def test_a_pod_fits_only_nodes_that_declare_the_features_that_it_needs(spec, needed):
    def fits(*declared):
        node = {"metadata": {"name": "a"}, "status": {"declaredFeatures": declared}}
        labels = node_fact(msgspec.convert(node, WireNode)).labels
        return matches(fact(spec=spec)[1].node_selector, labels)

    assert (fits("Other", needed), fits("Other")) == (True, not needed)


def test_replicas_have_one_shape_and_their_own_claims():
    def replica(name):
        claim = {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}
        spec = {"nodeName": name, "volumes": [claim, {"name": f"token-{name}", "projected": {}}]}
        return fact({"name": name, "labels": {"app": "db", REPLICA_NAME: name}}, spec)[0]

    assert replica("db-0").shape == replica("db-1").shape
    assert replica("db-1").volume_claims == ("default/data-db-1",)


def test_a_daemon_sets_pods_have_one_shape_although_each_names_its_node():
    def on(node):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        owners = [{"kind": "DaemonSet", "name": "agent", "controller": True}]
        return fact({"ownerReferences": owners}, {"affinity": {"nodeAffinity": required}})[1]

    assert on("one") == on("two")


def test_env_values_and_foreign_annotations_never_reach_a_fact():
    container = {"name": "main", "env": [{"name": "KEY", "value": "hunter2"}]}
    pod = fact({"annotations": {"note": "hunter2"}}, {"containers": [container]})
    node = node_fact(msgspec.convert({"metadata": {"annotations": {"note": "hunter2"}}}, WireNode))

    assert b"hunter2" not in msgspec.json.encode([pod, node])


@pytest.mark.parametrize(
    ("status", "phase"),
    [
        ({"conditions": [{"type": "PodScheduled", "reason": "SchedulingGated"}]}, PodPhase.GATED),
        (
            {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]},
            PodPhase.UNSCHEDULABLE,
        ),
        ({"nominatedNodeName": "node"}, PodPhase.NOMINATED),
        ({"phase": "Succeeded"}, None),
    ],
)
def test_a_pods_phase_follows_the_schedulers_word(status, phase):
    found = fact(status=status)

    assert (found and found[0].phase) == phase


@pytest.mark.parametrize(
    ("volume", "declared_safe", "is_local"),
    [
        ({"emptyDir": {}}, "", True),
        ({"hostPath": {"path": "/data"}}, "other", True),
        ({"emptyDir": {}}, "other,data", False),
        ({"emptyDir": {"medium": "Memory"}}, "", False),
    ],
)
def test_storage_is_local_unless_in_memory_or_declared_safe(volume, declared_safe, is_local):
    _, shape = fact(
        {"annotations": {SAFE_VOLUMES: declared_safe}}, {"volumes": [{"name": "data", **volume}]}
    )

    assert shape.local_storage == is_local


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"volumes": [{"name": "disk", "rbd": {}}]}, "PersistentVolumeClaim"),
        (
            {
                "topologySpreadConstraints": [
                    {"labelSelector": {"matchLabels": {REPLICA_NAME: "db-0"}}}
                ]
            },
            "single replicas",
        ),
    ],
)
def test_a_need_that_is_not_modelled_is_named(spec, words):
    [need] = fact(spec=spec)[1].unmodelled

    assert words in explain_unplaceable(Unplaceable("shape", unmodelled=Unmodelled(need)))


def test_a_template_counts_limits_as_requests_and_host_network_ports_as_host_ports():
    container = {"resources": {"limits": {"cpu": "200m"}}, "ports": [{"containerPort": 53}]}
    template = {"spec": {"hostNetwork": True, "containers": [container]}}

    daemon_set = daemon_set_fact(msgspec.convert({"spec": {"template": template}}, WireDaemonSet))
    assert daemon_set.shape.requests == {"cpu": 200}
    assert daemon_set.shape.host_ports == (HostPort(53),)
    assert daemon_set.unsized == {"memory": 1, "ephemeral-storage": 1}


def test_a_budget_whose_status_is_behind_allows_nothing():
    status = {"disruptionsAllowed": 3, "observedGeneration": 1}

    assert (
        budget_fact(
            msgspec.convert({"metadata": {"generation": 2}, "status": status}, WireBudget)
        ).allowed
        == 0
    )


def test_priorities_are_read_highest_first():
    wire = WireConfigMap(data={"priorities": "9: [.*]\n50:\n  - spot\n  - ^arm"})

    assert priorities_fact(wire).tiers == (("spot", "^arm"), (".*",))


@pytest.mark.parametrize("text", ["", "[", "high: [a]", "1: a", "1: ['(']"])
def test_malformed_priorities_are_set_aside_with_the_fix(text):
    with pytest.raises(ValueError, match="should map whole numbers"):
        priorities_fact(WireConfigMap(data={"priorities": text}))


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}


@pytest.mark.parametrize("is_pod_level", [False, True])
@pytest.mark.parametrize(
    ("asked", "held", "status", "taken"),
    [
        ("1", "4", {}, 4000),
        ("4", "1", {}, 4000),
        ("4", "1", INFEASIBLE, 1000),
        pytest.param("4", "1", {"resize": "Infeasible"}, 1000, id="before 1.33"),
    ],
)
def test_a_pod_being_resized_takes_the_larger_size_unless_that_is_infeasible(
    is_pod_level, asked, held, status, taken
):
    spec, actual = ({"resources": {"requests": {"cpu": cpu}}} for cpu in (asked, held))
    if not is_pod_level:
        spec, actual = {"containers": [spec]}, {"containerStatuses": [actual]}

    assert fact(spec=spec, status=status | actual)[1].requests == {"cpu": taken}


def test_an_init_container_that_asks_for_nothing_is_noted_and_not_counted():
    sized = {"resources": {"requests": {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi"}}}
    init = {"resources": {"requests": {"memory": "1Gi", "ephemeral-storage": "1Gi"}}}
    template = {"spec": {"containers": [sized], "initContainers": [init]}}

    daemon_set = daemon_set_fact(msgspec.convert({"spec": {"template": template}}, WireDaemonSet))
    assert daemon_set.unsized == {"cpu": 0}


@pytest.mark.parametrize("merged", [[], [{"key": "tenant", "operator": "NotIn", "values": ["a"]}]])
def test_a_mismatch_key_narrows_a_selector_that_already_names_it(merged):
    selector = {"matchExpressions": [{"key": "tenant", "operator": "Exists"}, *merged]}
    term = {"topologyKey": "zone", "labelSelector": selector, "mismatchLabelKeys": ["tenant"]}
    rules = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    template = {"metadata": {"labels": {"tenant": "a"}}, "spec": {"affinity": rules}}

    daemon_set = daemon_set_fact(msgspec.convert({"spec": {"template": template}}, WireDaemonSet))
    [found] = daemon_set.shape.anti_affinity
    assert [(each.operator, each.values) for each in found.selector] == [
        ("Exists", ()),
        ("NotIn", ("a",)),
    ]


@pytest.mark.parametrize(
    ("key", "matched"), [("machine", True), ("owner-name", True), ("x", False)]
)
def test_cluster_apis_annotations_say_that_a_node_has_been_matched(key, matched):
    metadata = {"annotations": {f"cluster.x-k8s.io/{key}": "web"}}

    assert node_fact(msgspec.convert({"metadata": metadata}, WireNode)).matched is matched
