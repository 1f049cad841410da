"""What all Kubernetes objects share: an address and metadata."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Resource:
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


class Owner(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Wire):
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
    metadata: Meta = msgspec.field(default_factory=Meta)


class WireConfigMap(Object):
    data: dict[str, str] = {}


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
