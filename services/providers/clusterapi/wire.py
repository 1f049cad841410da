"""Cluster API's objects on the wire. Each struct reads both versions' spellings."""

from datetime import datetime

from msgspec import field

from services.kube.nodes import WireTaint
from services.kube.objects import Condition, ManagedMeta, Meta, Object, Wire
from services.kube.quantities import Quantity


class Reference(Wire):
    """A reference to another object."""

    kind: str = ""
    name: str = ""
    api_group: str = ""
    api_version: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.rpartition("/")[0]


class Bootstrap(Wire):
    """A Machine's spec.bootstrap."""

    config_ref: Reference = field(default_factory=Reference)
    data_secret_name: str = ""


class MachineSpec(Wire):
    """A Machine's spec."""

    version: str = ""
    failure_domain: str = ""
    provider_id: str = field(default="", name="providerID")
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    infrastructure_ref: Reference = field(default_factory=Reference)
    taints: tuple[WireTaint, ...] = ()
    metadata: Meta = field(default_factory=Meta)
    """Only OpenShift has it, for the Node."""

    @property
    def revision(self) -> str:
        """The fields whose change starts a rollout, as one string."""
        config, infrastructure = self.bootstrap.config_ref, self.infrastructure_ref
        bootstrap = (
            f"{config.kind}/{config.name}" if config.name else self.bootstrap.data_secret_name
        )
        machine = f"{infrastructure.kind}/{infrastructure.name}"
        return " ".join((machine, bootstrap, self.version, self.failure_domain)).strip()


class FullCondition(Condition):
    """A condition, with its message and time."""

    message: str = ""
    last_transition_time: datetime | None = None


class Conditions(Wire):
    """The conditions and the failure in a status."""

    conditions: tuple[FullCondition, ...] = ()
    failure_message: str = ""


class Deprecated(Wire):
    """A v1beta2 object's status.deprecated."""

    v1beta1: Conditions = field(default_factory=Conditions)


class Status(Conditions):
    """What the statuses of Machines and groups share."""

    v1beta2: Conditions = field(default_factory=Conditions)
    deprecated: Deprecated = field(default_factory=Deprecated)
    error_message: str = ""
    """OpenShift's name for a failure, as is `error_reason`."""
    error_reason: str = ""

    @property
    def terminal_failure(self) -> str:
        upstream = self.failure_message or self.deprecated.v1beta1.failure_message
        return upstream or self.error_message or self.error_reason

    def matching(self, condition: str, status: str) -> list[FullCondition]:
        known = (*self.conditions, *self.v1beta2.conditions)
        return [each for each in known if (each.type, each.status) == (condition, status)]

    def says(self, condition: str, status: str) -> bool:
        return bool(self.matching(condition, status))


class NodeSystemInfo(Wire):
    """A status.nodeInfo."""

    architecture: str = ""
    operating_system: str = ""
    kubelet_version: str = ""


class MachineStatus(Status):
    """A Machine's status."""

    phase: str = ""
    node_ref: Reference | None = None
    node_info: NodeSystemInfo = field(default_factory=NodeSystemInfo)


class WireMachine(Object):
    """A Machine."""

    spec: MachineSpec = field(default_factory=MachineSpec)
    status: MachineStatus = field(default_factory=MachineStatus)


class MachineTemplate(Object):
    """A group's spec.template."""

    spec: MachineSpec = field(default_factory=MachineSpec)


class Rollout(Wire):
    """A MachineDeployment's spec.rollout."""

    after: datetime | None = None


class Requirement(Wire):
    """One of a selector's matchExpressions."""

    key: str = ""


class Selector(Wire):
    """A group's spec.selector."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class ScalableSpec(Wire):
    """A group's spec."""

    replicas: int | None = None
    cluster_name: str = ""
    paused: bool = False
    selector: Selector = field(default_factory=Selector)
    template: MachineTemplate = field(default_factory=MachineTemplate)
    rollout: Rollout = field(default_factory=Rollout)
    rollout_after: datetime | None = None
    delete_policy: str = ""
    provider_ids: tuple[str, ...] = field(default=(), name="providerIDList")


class ScalableStatus(Status):
    """A group's status."""

    observed_generation: int | None = None
    replicas: int = 0
    fully_labeled_replicas: int | None = None
    authoritative_api: str = field(default="", name="authoritativeAPI")


class Scalable(Object):
    """A MachineDeployment, a MachineSet or a MachinePool."""

    metadata: ManagedMeta = field(default_factory=ManagedMeta)
    spec: ScalableSpec = field(default_factory=ScalableSpec)
    status: ScalableStatus = field(default_factory=ScalableStatus)

    @property
    def count(self) -> int:
        return self.spec.replicas or 0

    @property
    def is_observed(self) -> bool:
        observed = self.status.observed_generation
        return observed is None or observed >= self.metadata.generation

    @property
    def writer(self) -> str:
        writers = (each for each in self.metadata.managed_fields if each.owns("replicas"))
        others = [(each.time, each.manager) for each in writers if each.manager != "tidemark"]
        return max(others)[1] if others else ""


class Worker(Wire):
    """One group in a Cluster's topology."""

    name: str = ""
    replicas: int | None = None


class Workers(Wire):
    """A Cluster's spec.topology.workers."""

    machine_deployments: tuple[Worker, ...] = ()
    machine_pools: tuple[Worker, ...] = ()


class Topology(Wire):
    """A Cluster's spec.topology."""

    workers: Workers = field(default_factory=Workers)


class ClusterSpec(Wire):
    """A Cluster's spec."""

    paused: bool = False
    topology: Topology = field(default_factory=Topology)


class Cluster(Object):
    """A Cluster."""

    spec: ClusterSpec = field(default_factory=ClusterSpec)


class InfrastructureStatus(Wire):
    """An infrastructure template's status."""

    capacity: dict[str, Quantity] = {}
    node_info: NodeSystemInfo = field(default_factory=NodeSystemInfo)


class Infrastructure(Object):
    """An infrastructure template, such as an AWSMachineTemplate."""

    status: InfrastructureStatus = field(default_factory=InfrastructureStatus)
