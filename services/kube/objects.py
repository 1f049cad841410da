"""What all Kubernetes objects share, an address and metadata, and the smallest objects."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
_TIDEMARK_IDENTITY = re.compile(r".+-[0-9a-f]{8}@[0-9a-f]*")
"""Names a host, a process and a log. An @ alone proves nothing: any program may use one."""


@dataclass(frozen=True)
class Resource:
    """A kind of object, by the parts of its URL."""

    api_version: str
    plural: str

    def path(self, key: str = "") -> str:
        """The URL of "namespace/name", of "name", of all in "namespace/", or of all."""
        namespace, _, name = key.rpartition("/")
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}" + (f"/{name}" if name else "")


PODS = Resource("v1", "pods")
NODES = Resource("v1", "nodes")
NAMESPACES = Resource("v1", "namespaces")
CONFIG_MAPS = Resource("v1", "configmaps")
DAEMON_SETS = Resource("apps/v1", "daemonsets")
BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
LEASES = Resource("coordination.k8s.io/v1", "leases")


class Wire(msgspec.Struct, rename="camel", gc=False):
    """JSON as the API server sends it. Fields that are not declared are skipped unread."""


class Present(Wire):
    """A field that matters only by being there."""


class Owner(Wire, omit_defaults=True):
    """An item of `metadata.ownerReferences`, with every field so that it can be written back."""

    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None
    api_version: str = ""
    block_owner_deletion: bool | None = None


class Meta(Wire):
    """An object's `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def owner(self, kind: str) -> str | None:
        return next((owner.name for owner in self.owner_references if owner.kind == kind), None)


class Object(Wire):
    """Any object, of which only the metadata is read."""

    metadata: Meta = msgspec.field(default_factory=Meta)


class WireConfigMap(Object):
    """A ConfigMap."""

    data: dict[str, str] = {}


class Condition(Wire):
    """An item of `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""


class LeaseSpec(Wire):
    """A Lease's `spec`."""

    holder_identity: str = ""
    lease_duration_seconds: int = 15
    lease_transitions: int = 0
    acquire_time: datetime | None = None
    renew_time: datetime | None = None

    @property
    def has_foreign_holder(self) -> bool:
        """Tidemark's identities have an @. Cluster Autoscaler goes by its host's name."""
        return bool(self.holder_identity) and "@" not in self.holder_identity


class WireLease(Object):
    """A Lease."""

    spec: LeaseSpec = msgspec.field(default_factory=LeaseSpec)

    @property
    def is_tidemarks(self) -> bool:
        return _TIDEMARK_IDENTITY.fullmatch(self.spec.holder_identity) is not None


class _Fields(Wire):
    """The `fieldsV1` of a `managedFields` entry."""

    spec: dict[str, Present] = msgspec.field(default={}, name="f:spec")


class FieldManager(Wire):
    """An entry of `managedFields`: one writer, and the fields that it owns."""

    manager: str = ""
    subresource: str = ""
    time: datetime = LONG_AGO
    fields: _Fields = msgspec.field(default_factory=_Fields, name="fieldsV1")

    def owns(self, spec_field: str) -> bool:
        return f"f:{spec_field}" in self.fields.spec


class ManagedMeta(Meta):
    """`metadata` with its `managedFields`, which are decoded only where they matter."""

    managed_fields: tuple[FieldManager, ...] = ()
