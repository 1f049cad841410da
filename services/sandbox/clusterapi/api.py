"""Cluster API's names and objects, in both versions' shapes."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from services.kube.objects import Object, Resource, Wire
from services.sandbox.wire import Json

Version = Literal["v1beta1", "v1beta2"]

GROUP = "cluster.x-k8s.io"
INFRASTRUCTURE_GROUP = f"infrastructure.{GROUP}"
OPENSHIFT_GROUP = "machine.openshift.io"
TEMPLATE_KIND = "SandboxMachineTemplate"
AZURE_POOL_KIND, AWS_POOL_KIND = "AzureMachinePool", "AWSMachinePool"

CLUSTER_NAME = f"{GROUP}/cluster-name"
SET_NAME = f"{GROUP}/set-name"
DEPLOYMENT_NAME = f"{GROUP}/deployment-name"
POOL_NAME = f"{GROUP}/pool-name"
MIN_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-max-size"
PAUSED = f"{GROUP}/paused"
DELETE_MACHINE = f"{GROUP}/delete-machine"
DISABLE_CREATE = f"{GROUP}/disable-machine-create"
CLONED_FROM = f"{GROUP}/cloned-from-name"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
RANCHER_POOL = "rke.cattle.io/rke-machine-pool-name"
MACHINE_FINALIZER = f"machine.{GROUP}"
UNINITIALIZED = f"node.{GROUP}/uninitialized"
OUTDATED = f"node.{GROUP}/outdated-revision"


class Api:
    """The resources and spellings of one version of Cluster API."""

    def __init__(self, version: Version, group: str = GROUP) -> None:
        self.version = version
        self.is_openshift = group == OPENSHIFT_GROUP
        self.api_version = f"{group}/{version}"
        self.clusters = Resource(self.api_version, "clusters")
        self.deployments = Resource(self.api_version, "machinedeployments")
        self.sets = Resource(self.api_version, "machinesets")
        self.pools = Resource(self.api_version, "machinepools")
        self.machines = Resource(self.api_version, "machines")
        self.templates = Resource(f"{INFRASTRUCTURE_GROUP}/{version}", "sandboxmachinetemplates")

    def infrastructure_ref(self, name: str, namespace: str, kind: str = TEMPLATE_KIND) -> Json:
        if self.version == "v1beta2":
            return {"apiGroup": INFRASTRUCTURE_GROUP, "kind": kind, "name": name}
        api_version = self.templates.api_version
        return {"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace}

    def deletion_order(self, order: str) -> Json:
        """As a MachineSet's spec holds it."""
        return (
            {"deletion": {"order": order}} if self.version == "v1beta2" else {"deletePolicy": order}
        )

    def controlled_by(self, kind: str, owner: Object) -> list[Json]:
        identity = {"name": owner.metadata.name, "uid": owner.metadata.uid}
        return [{"apiVersion": self.api_version, "kind": kind, **identity, "controller": True}]


def dig(tree: Any, *path: str) -> Any:
    for name in path:
        tree = tree.get(name) if tree else None
    return tree


class Unstructured(Object):
    """A Cluster or an infrastructure template."""

    spec: Json = {}
    status: Json = {}


class GroupSpec(Wire):
    """A group's spec."""

    cluster_name: str = ""
    replicas: int | None = None
    paused: bool = False
    selector: Json = {}
    template: Json = {}
    strategy: Json = {}
    rollout: Json = {}
    rollout_after: str | None = None
    deletion: Json = {}
    delete_policy: str = ""
    provider_ids: list[str] = msgspec.field(name="providerIDList", default=[])


class Group(Object):
    """A MachineDeployment, MachineSet or MachinePool."""

    spec: GroupSpec = msgspec.field(default_factory=GroupSpec)
    status: Json = {}

    @property
    def replicas(self) -> int:
        return self.spec.replicas or 0

    @property
    def revision(self) -> int:
        revision = self.metadata.annotations.get(REVISION, "")
        return int(revision) if revision.isdecimal() else 0

    @property
    def strategy(self) -> Json:
        return self.spec.rollout.get("strategy") or self.spec.strategy

    @property
    def rollout_after(self) -> datetime | None:
        after = self.spec.rollout.get("after") or self.spec.rollout_after
        return datetime.fromisoformat(after) if after else None

    @property
    def deletion_order(self) -> str:
        old_style = self.spec.delete_policy or dig(self.strategy, "rollingUpdate", "deletePolicy")
        return str(self.spec.deletion.get("order") or old_style or "Random")

    @property
    def template_name(self) -> str:
        return str(dig(self.spec.template, "spec", "infrastructureRef", "name"))

    @property
    def infrastructure_kind(self) -> str:
        return str(dig(self.spec.template, "spec", "infrastructureRef", "kind"))

    def count(self, field: str) -> int:
        return int(self.status.get(field, 0))


class MachineSpec(Wire):
    """A Machine's spec."""

    cluster_name: str = ""
    version: str = ""
    provider_id: str = msgspec.field(name="providerID", default="")
    taints: list[Json] = []
    node_drain_timeout: str = ""
    deletion: Json = {}


class Machine(Object):
    """A Machine."""

    spec: MachineSpec = msgspec.field(default_factory=MachineSpec)
    status: Json = {}

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def node_name(self) -> str:
        return dig(self.status, "nodeRef", "name") or ""

    @property
    def healthy(self) -> bool:
        checks = ("NodeHealthy", "HealthCheckSucceeded")
        conditions = self.status.get("conditions", ())
        sick = any(c["type"] in checks and c["status"] == "False" for c in conditions)
        return bool(self.node_name) and not sick and "failureMessage" not in self.status

    @property
    def has_other_kubelet(self) -> bool:
        return dig(self.status, "nodeInfo", "kubeletVersion") not in (None, self.spec.version)

    @property
    def owner(self) -> str:
        """As "Kind/namespace/name"."""
        meta = self.metadata
        return next((f"{o.kind}/{meta.namespace}/{o.name}" for o in meta.owner_references), "")


def group_of(item: Object) -> str:
    """The "namespace/name" of the node group that a Machine, a set or a group is part of."""
    meta = item.metadata
    labels = meta.labels
    name = labels.get(DEPLOYMENT_NAME) or labels.get(POOL_NAME) or labels.get(SET_NAME)
    return f"{meta.namespace}/{name or meta.name}"
