"""Cluster API's objects on the wire. Each struct reads both versions' spellings."""

import re
from datetime import datetime
from typing import Any

from msgspec import field

from services.kube.nodes import WireTaint
from services.kube.objects import Condition, Meta, Object, Wire
from services.kube.quantities import Quantity

_STOCK_OUT = re.compile(
    "Insufficient(Instance)?Capacity|do not have sufficient|UnfulfillableCapacity"
    "|SpotMaxPriceTooLow|MaxSpotInstanceCountExceeded|VcpuLimitExceeded|AllocationFailed"
    "|SkuNotAvailable|Overconstrained(Zonal)?AllocationRequest|ZONE_RESOURCE_POOL_EXHAUSTED"
    "|QUOTA_EXCEEDED"
)


class Reference(Wire):
    kind: str = ""
    name: str = ""
    api_group: str = ""
    api_version: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.rpartition("/")[0]


class Bootstrap(Wire):
    config_ref: Reference = field(default_factory=Reference)
    data_secret_name: str = ""


class MachineSpec(Wire):
    version: str = ""
    failure_domain: str = ""
    provider_id: str = field(default="", name="providerID")
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    infrastructure_ref: Reference = field(default_factory=Reference)
    taints: tuple[WireTaint, ...] = ()

    @property
    def recipe(self) -> str:
        """All that takes a rollout to change."""
        config, infrastructure = self.bootstrap.config_ref, self.infrastructure_ref
        bootstrap = (
            f"{config.kind}/{config.name}" if config.name else self.bootstrap.data_secret_name
        )
        machine = f"{infrastructure.kind}/{infrastructure.name}"
        return " ".join((machine, bootstrap, self.version, self.failure_domain)).strip()


class ToldCondition(Condition):
    message: str = ""


class Conditions(Wire):
    conditions: tuple[ToldCondition, ...] = ()
    failure_message: str = ""


class Deprecated(Wire):
    v1beta1: Conditions = field(default_factory=Conditions)


class Status(Conditions):
    v1beta2: Conditions = field(default_factory=Conditions)
    deprecated: Deprecated = field(default_factory=Deprecated)

    def says(self, condition: str, status: str) -> bool:
        known = (*self.conditions, *self.v1beta2.conditions)
        return any((each.type, each.status) == (condition, status) for each in known)


class MachineStatus(Status):
    phase: str = ""
    node_ref: Reference | None = None

    @property
    def failure(self) -> str:
        return self.failure_message or self.deprecated.v1beta1.failure_message or self._stock_out()

    def _stock_out(self) -> str:
        """Newer providers set no failure, and try for ever. Only a condition tells."""
        for each in () if self.node_ref else (*self.conditions, *self.v1beta2.conditions):
            is_failing = (each.type, each.status) == ("InfrastructureReady", "False")
            # Only the code: the rest of the message changes with each attempt.
            if is_failing and (code := _STOCK_OUT.search(f"{each.reason} {each.message}")):
                return f"no capacity: {code[0]}"
        return ""


class WireMachine(Object):
    spec: MachineSpec = field(default_factory=MachineSpec)
    status: MachineStatus = field(default_factory=MachineStatus)


class MachineTemplate(Object):
    spec: MachineSpec = field(default_factory=MachineSpec)


class Rollout(Wire):
    after: datetime | None = None


class Selector(Wire):
    match_labels: dict[str, str] = {}


class ScalableSpec(Wire):
    replicas: int | None = None
    cluster_name: str = ""
    paused: bool = False
    selector: Selector = field(default_factory=Selector)
    template: MachineTemplate = field(default_factory=MachineTemplate)
    rollout: Rollout = field(default_factory=Rollout)
    rollout_after: datetime | None = None
    provider_ids: tuple[str, ...] = field(default=(), name="providerIDList")


class ScalableStatus(Status):
    observed_generation: int | None = None
    replicas: int = 0
    updated_replicas: int | None = None
    up_to_date_replicas: int | None = None


class Fields(Wire):
    spec: dict[str, Any] = field(default={}, name="f:spec")


class FieldManager(Wire):
    manager: str = ""
    time: str = ""
    fields: Fields = field(default_factory=Fields, name="fieldsV1")


class ScalableMeta(Meta):
    managed_fields: tuple[FieldManager, ...] = ()


class Scalable(Object):
    """A MachineDeployment, a MachineSet or a MachinePool."""

    metadata: ScalableMeta = field(default_factory=ScalableMeta)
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
        writers = [
            each for each in self.metadata.managed_fields if "f:replicas" in each.fields.spec
        ]
        others = [(each.time, each.manager) for each in writers if each.manager != "tidemark"]
        return max(others, default=("", ""))[1]


class Worker(Wire):
    name: str = ""
    replicas: int | None = None


class Workers(Wire):
    machine_deployments: tuple[Worker, ...] = ()
    machine_pools: tuple[Worker, ...] = ()


class Topology(Wire):
    workers: Workers = field(default_factory=Workers)


class ClusterSpec(Wire):
    paused: bool = False
    topology: Topology = field(default_factory=Topology)


class Cluster(Object):
    spec: ClusterSpec = field(default_factory=ClusterSpec)


class NodeInfo(Wire):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Wire):
    capacity: dict[str, Quantity] = {}
    node_info: NodeInfo = field(default_factory=NodeInfo)


class Infrastructure(Object):
    status: InfrastructureStatus = field(default_factory=InfrastructureStatus)
