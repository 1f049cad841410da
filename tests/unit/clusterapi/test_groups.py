from datetime import timedelta

import msgspec
import pytest

from events.groups import MachinePhase, VetoKind
from events.shapes import Taint
from events.templates import NodeTemplate
from services.cluster.templates import next_node
from services.common.errors import SetupError
from services.providers.clusterapi.api import Api
from services.providers.clusterapi.group_objects import GroupObjects
from services.providers.clusterapi.groups import group_of, machines_of
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.templates import annotation_errors
from services.providers.clusterapi.wire import Cluster, InfrastructureStatus, Scalable, WireMachine
from services.scheduling.volumes import ATTACHMENTS
from tests.unit.builders import GIB, NOON

API = Api(None, "cluster.x-k8s.io", {})
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-{}-size"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
EARLIER, LATER = "2030-01-01T11:00:00Z", "2030-01-01T13:00:00Z"


def scalable(name="workers", notes=None, version="v1", status=None, labels=None, **spec):
    meta = {
        "name": name,
        "namespace": "ns",
        "generation": 2,
        "creationTimestamp": "2029-01-01T00:00:00Z",
    }
    template = {"spec": {"version": version}, "metadata": {"labels": spec.pop("node_labels", {})}}
    body = {
        "metadata": meta | {"annotations": notes or {}, "labels": labels or {}},
        "spec": {"replicas": 0, "clusterName": "prod", "template": template, **spec},
        "status": {"observedGeneration": 2, **(status or {})},
    }
    return msgspec.convert(body, Scalable)


def family(*, old=None, cluster=None, machines=(), kind="MachineDeployment", **owner):
    sets = [scalable("new", {REVISION: "10"}), scalable("old", {REVISION: "9"}, **(old or {}))]
    cluster = msgspec.convert({"spec": cluster or {}}, Cluster)
    wires = [msgspec.convert(each, WireMachine) for each in machines]
    return GroupObjects(
        API, kind, scalable(**owner), sets if kind == "MachineDeployment" else [], wires, cluster
    )


def group(infrastructure=None, **fields):
    status = msgspec.convert(infrastructure or {}, InfrastructureStatus)
    return group_of(family(**fields), (0, 9), status, NOON)


def not_up_to_date(reason, kubelet, *more):
    conditions = [{"type": "UpToDate", "status": "False", "reason": reason}, *more]
    status = {"conditions": conditions, "nodeInfo": {"kubeletVersion": kubelet}}
    return {"machines": [{"spec": {"version": "v1"}, "status": status}], "replicas": 1}


ROLLING = [{"type": "RollingOut", "status": "True"}]
IN_PLACE = {"type": "Updating", "status": "True"}
PINNED = {"topology": {"workers": {"machineDeployments": [{"name": "w", "replicas": 3}]}}}
IN_OLD_SET = {
    "metadata": {
        "deletionTimestamp": EARLIER,
        "ownerReferences": [{"kind": "MachineSet", "name": "old"}],
    }
}


@pytest.mark.parametrize(
    ("fields", "veto", "stalled"),
    [
        ({}, None, False),
        ({"version": "v2"}, VetoKind.ROLLOUT, False),
        ({"old": {"replicas": 1}}, VetoKind.ROLLOUT, False),
        ({"old": {"status": {"replicas": 1}}}, VetoKind.ROLLOUT, False),
        ({"machines": [IN_OLD_SET]}, VetoKind.ROLLOUT, False),
        ({"rolloutAfter": EARLIER}, VetoKind.ROLLOUT, False),
        ({"rollout": {"after": EARLIER}}, VetoKind.ROLLOUT, False),
        ({"rollout": {"after": LATER}}, None, False),
        (not_up_to_date("NotUpToDate", "v1"), VetoKind.ROLLOUT, False),
        (not_up_to_date("NotUpToDate", "v1+k0s"), VetoKind.ROLLOUT, False),
        (not_up_to_date("Updating", "v1"), VetoKind.ROLLOUT, False),
        (not_up_to_date("Updating", "v1+k0s", IN_PLACE), VetoKind.ROLLOUT, False),
        ({"status": {"authoritativeAPI": "Migrating"}}, VetoKind.PAUSED, True),
        ({"status": {"authoritativeAPI": "MachineAPI"}}, None, False),
        ({"status": {"observedGeneration": 1}}, VetoKind.SETTLING, False),
        ({"replicas": 1}, VetoKind.SETTLING, False),
        ({"paused": True}, VetoKind.PAUSED, False),
        ({"notes": {"cluster.x-k8s.io/paused": ""}}, VetoKind.PAUSED, True),
        ({"cluster": {"paused": True}}, VetoKind.PAUSED, True),
        ({"kind": "MachinePool", "replicas": 2}, VetoKind.GROW_ONLY, False),
        (
            {"cluster": PINNED, "labels": {"topology.cluster.x-k8s.io/deployment-name": "w"}},
            *(VetoKind.GROW_ONLY, True),
        ),
    ],
)
def test_what_vetoes_a_removal_and_what_stalls_growth(fields, veto, stalled):
    found = group(**fields)

    assert [each.kind for each in found.vetoes] == ([veto] if veto else [])
    assert bool(found.stalled) is stalled


@pytest.mark.parametrize("kubelet", ["v1-eks-4f2d1c9", "v1+k0s", "v0"])
def test_a_kubelet_of_another_version_is_no_rollout(kubelet):
    status = {"conditions": ROLLING, "replicas": 1, "upToDateReplicas": 0}
    found = family(status=status, **not_up_to_date("Updating", kubelet))
    found.sets[0].spec.replicas = 1

    assert group_of(found, (0, 9), InfrastructureStatus(), NOON).vetoes == ()


def test_annotations_outrank_the_templates_status_and_the_reserve_comes_off():
    notes = {
        f"{CAPACITY}cpu": "8",
        f"{CAPACITY}gpu-type": "nvidia.com/gpu",
        f"{CAPACITY}gpu-count": "2",
        "tidemark.dev/reserved": "cpu=100m, memory=1Gi",
    }
    found = group({"capacity": {"cpu": "4", "memory": "16Gi", "pods": 9}}, notes=notes)

    next_node = {"cpu": 7900, "memory": 15 * GIB, "pods": 110, "nvidia.com/gpu": 2}
    assert found.template.allocatable == next_node


def test_a_template_has_only_the_labels_and_taints_that_its_node_will_keep():
    taints = "gpu=yes:NoSchedule,node.cluster.x-k8s.io/uninitialized:NoSchedule"
    template = group(
        {"nodeInfo": {"architecture": "arm64"}},
        notes={f"{CAPACITY}labels": "pool=a", f"{CAPACITY}taints": taints},
        node_labels={"x.node.cluster.x-k8s.io/a": "1", "notnode.cluster.x-k8s.io/b": "2"},
    ).template

    assert template.taints == (Taint("gpu", "yes"),)
    assert template.labels == {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "arm64",
        "x.node.cluster.x-k8s.io/a": "1",
        "pool": "a",
    }


@pytest.mark.parametrize(
    ("key", "text", "as_if"),
    [
        ("cpu", "many", ""),
        ("memory", "-1Gi", ""),
        ("maxPods", "lots", ""),
        ("labels", "a,pool=b", "pool=b"),
        ("taints", "a=b,c,d:Sometimes,e=f:NoExecute", "e=f:NoExecute"),
        ("csi-driver", "efs=many,nfs,=3,smb=-1,ebs=25", "ebs=25"),
    ],
)
def test_what_is_malformed_in_an_annotation_is_named_and_left_out(key, text, as_if):
    status = {"capacity": {"cpu": "4", "memory": "16Gi"}}

    found = group(status, notes={CAPACITY + key: text})

    assert found == group(status, notes={CAPACITY + key: as_if})
    assert CAPACITY + key in annotation_errors({CAPACITY + key: text})[0]
    assert annotation_errors({CAPACITY + key: as_if}) == []


def test_zero_declares_nothing_except_of_gpus():
    zeros = {CAPACITY + key: "0" for key in ("cpu", "ephemeral-disk", "maxPods", "gpu-count")}
    notes = zeros | {f"{CAPACITY}csi-driver": "efs=0", f"{CAPACITY}gpu-type": "a/gpu"}

    found = group({"capacity": {"cpu": "4", "a/gpu": "1"}}, notes=notes)

    assert found.template.allocatable == {"cpu": 4000, "pods": 110, "a/gpu": 0}


def test_the_rest_is_as_lenient_as_cluster_autoscaler(monkeypatch):
    monkeypatch.setenv("CAPI_SCALE_ZERO_DEFAULT_ARCH", "x86")
    notes = {"cluster.x-k8s.io/autoscaling-options-scaledownunneededtime": "5M"}

    found = group({"capacity": {"cpu": "4", "memory": "plenty"}}, notes=notes)

    assert found.template.allocatable == {"cpu": 4000, "pods": 110}
    assert found.template.labels["kubernetes.io/arch"] == "amd64"
    assert found.options.scale_down_unneeded_time == timedelta(minutes=5)


def test_openshift_gives_a_node_the_labels_in_its_machines_spec():
    template = {"spec": {"version": "v1", "metadata": {"labels": {"pool": "a"}}}}

    assert group(template=template).template.labels["pool"] == "a"


@pytest.mark.parametrize(
    ("wire", "phase"),
    [
        ({}, MachinePhase.COMING),
        ({"status": {"nodeRef": {"name": "n"}}}, MachinePhase.RUNNING),
        ({"status": {"failureMessage": "no"}}, MachinePhase.FAILED),
        ({"status": {"deprecated": {"v1beta1": {"failureMessage": "no"}}}}, MachinePhase.FAILED),
        ({"status": {"errorMessage": "no"}}, MachinePhase.FAILED),
        (IN_OLD_SET, MachinePhase.GOING),
    ],
)
def test_a_machines_phase_is_read_in_either_version(wire, phase):
    assert [each.phase for each in machines_of(family(machines=[wire]), NOON)] == [phase]


AZURE_QUOTA = 'Code="OperationNotAllowed" exceeding approved standardDSv3Family Cores quota.'
JUST_NOW = "2030-01-01T11:59:30Z"


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
@pytest.mark.parametrize(
    ("reason", "message", "since", "failure"),
    [
        ("Failed", "ERROR CODE: ZonalAllocationFailed", JUST_NOW, "ZonalAllocationFailed"),
        ("Failed", AZURE_QUOTA, JUST_NOW, "Family Cores quota"),
        ("Failed", "you do not have sufficient permissions", EARLIER, ""),
        ("InstanceProvisionFailed", "0 of 2 completed", EARLIER, "cannot be launched"),
        ("InstanceProvisionFailed", "0 of 2 completed", JUST_NOW, ""),
        ("InstanceProvisionFailed", "api error RequestLimitExceeded", EARLIER, ""),
        ("InstanceProvisionStarted", "0 of 2 completed", EARLIER, ""),
    ],
)
def test_a_failed_launch_is_read_from_a_condition(version, reason, message, since, failure):
    condition = {"type": "InfrastructureReady", "status": "False", "lastTransitionTime": since}
    status = {"conditions": [condition | {"reason": reason, "message": message}]}
    wire = {"status": {"v1beta2": status} if version == "v1beta1" else status}

    [machine] = machines_of(family(machines=[wire]), NOON)

    assert machine.phase is (MachinePhase.FAILED if failure else MachinePhase.COMING)
    assert failure in machine.failure


def test_a_machine_with_no_instance_says_when_it_was_made():
    wire = {"metadata": {"creationTimestamp": NOON.isoformat()}}

    assert [each.created for each in machines_of(family(machines=[wire]), NOON)] == [NOON]


def test_a_machine_that_has_an_instance_has_not_failed_to_launch():
    condition = {"type": "InfrastructureReady", "status": "False", "lastTransitionTime": EARLIER}
    status = {"conditions": [condition | {"reason": "InstanceProvisionFailed"}]}
    wire = {"spec": {"providerID": "aws:///eu-west-1a/i-1"}, "status": status}

    [machine] = machines_of(family(machines=[wire]), NOON)

    assert (machine.phase, machine.failure) == (MachinePhase.COMING, "")


@pytest.mark.parametrize(
    ("nodes", "discovery", "bounds"),
    [
        ([], [], (0, 5)),
        ([], ["clusterapi:namespace=ns,clusterName=prod,tier=web"], (0, 5)),
        ([], ["clusterapi:namespace=ns,tier=db"], None),
        ([], ["clusterapi:namespace=other", "clusterapi:clusterName=prod"], (0, 5)),
        (["2:3:MachineDeployment/ns/workers"], [], (2, 3)),
        (["2:3:MachineDeployment/ns/other"], [], None),
    ],
)
def test_groups_are_discovered_or_listed(nodes, discovery, bounds):
    found = family(notes={SIZE.format("max"): "5"}, labels={"tier": "web"})

    assert Selection(nodes, discovery).bounds(API, found) == bounds


def test_a_huge_maximum_is_the_largest_size():
    found = family(notes={SIZE.format("max"): "2147483647"})

    assert Selection([], []).bounds(API, found) == (0, 100_000)


@pytest.mark.parametrize(("least", "most"), [("x", "5"), ("-1", "5"), ("6", "5"), ("0", "2.5")])
def test_malformed_bounds_set_a_group_aside(least, most):
    found = family(notes={SIZE.format("min"): least, SIZE.format("max"): most})

    with pytest.raises(ValueError, match="-size"):
        Selection([], []).bounds(API, found)


@pytest.mark.parametrize(
    ("nodes", "discovery"),
    [(["1:2"], []), (["3:2:MachineSet/a/b"], []), (["1:2:workers"], []), ([], ["asg:tag=a"])],
)
def test_a_malformed_flag_is_refused(nodes, discovery):
    with pytest.raises(SetupError, match="Write"):
        Selection(nodes, discovery)


def test_declared_attach_limits_hold_until_a_real_node_says_otherwise():
    declared = group(notes={f"{CAPACITY}csi-driver": "ebs.csi.aws.com=25, efs=3"})
    learned = NodeTemplate(declared.template, {f"{ATTACHMENTS}efs": 2})

    limits = next_node(declared, learned).allocatable

    assert (limits[f"{ATTACHMENTS}ebs.csi.aws.com"], limits[f"{ATTACHMENTS}efs"]) == (25, 2)
