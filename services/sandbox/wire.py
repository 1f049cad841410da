"""The parts of pods and nodes that the sandbox reads."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from events.cluster import TO_BE_DELETED
from services.kube.objects import Condition, Object, Wire

Json = dict[str, Any]

REMOVAL_TAINTS = ("tidemark.dev/removing", TO_BE_DELETED)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class PodSpec(Wire):
    """A pod's spec."""

    node_name: str = ""


class PodStatus(Wire):
    """A pod's status."""

    phase: str = "Pending"


class Pod(Object):
    """A pod."""

    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def is_workload(self) -> bool:
        """Whether losing its node would interrupt it."""
        finished = self.status.phase in ("Succeeded", "Failed")
        return not finished and self.metadata.owner("DaemonSet") is None


class NodeSpec(Wire):
    """A Node's spec."""

    provider_id: str = msgspec.field(name="providerID", default="")
    unschedulable: bool = False
    taints: list[Json] = []


class NodeStatus(Wire):
    """A Node's status."""

    conditions: tuple[Condition, ...] = ()


class Node(Object):
    """A Node."""

    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)

    @property
    def is_being_removed(self) -> bool:
        return any(map(self.has_taint, REMOVAL_TAINTS))

    def has_taint(self, key: str) -> bool:
        return any(taint["key"] == key for taint in self.spec.taints)
