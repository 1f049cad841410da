"""A pod's `status.nominatedNodeName`: who wrote it, and how Tidemark writes it."""

import msgspec

from services.kube.client import Kube
from services.kube.objects import PODS, Meta, Object, Present, Wire

MANAGER = "tidemark"
UNBOUND = {"fieldSelector": "spec.nodeName="}


class _StatusFields(Wire):
    """The fields of `status` that a writer owns."""

    nomination: Present | None = msgspec.field(default=None, name="f:nominatedNodeName")


class _Fields(Wire):
    """The `fieldsV1` of a `managedFields` entry."""

    status: _StatusFields | None = msgspec.field(default=None, name="f:status")


class _Writer(Wire):
    """An entry of a pod's `managedFields`."""

    manager: str = ""
    fields: _Fields | None = msgspec.field(default=None, name="fieldsV1")


class PodMeta(Meta):
    """A pod's `metadata`."""

    managed_fields: tuple[_Writer, ...] | None = None

    @property
    def has_own_nomination(self) -> bool:
        """The API server notes who last set each field, so this outlasts a restart and the log."""
        owners = [
            each.manager
            for each in self.managed_fields or ()
            if each.fields and each.fields.status and each.fields.status.nomination is not None
        ]
        return owners == [MANAGER]


class _Spec(Wire):
    """A pod's `spec`."""

    node_name: str = ""
    scheduler_name: str = "default-scheduler"


class _Status(Wire):
    """A pod's `status`."""

    nominated_node_name: str = ""


class UnboundPod(Object):
    """A pod that has no node."""

    metadata: PodMeta = msgspec.field(default_factory=PodMeta)
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


async def nominate(kube: Kube, pod: Meta, node: str) -> None:
    """With no node, it withdraws. It fails if the pod has changed at all since it was read."""
    change = {"status": {"nominatedNodeName": node or None}}
    path = f"{PODS.path(pod.key)}/status"
    await kube.patch(path, change, version=pod.resource_version, manager=MANAGER)


async def withdraw(kube: Kube, key: str) -> None:
    """Reads the pod afresh, and clears its nomination if that is still Tidemark's."""
    pod = await kube.find(PODS.path(key), UnboundPod)
    if pod and pod.metadata.has_own_nomination and not pod.spec.node_name:
        await nominate(kube, pod.metadata, "")
