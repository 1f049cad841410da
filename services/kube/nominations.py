"""A pod's `status.nominatedNodeName`: who wrote it, and how Tidemark writes it."""

import msgspec

from services.kube.client import Kube
from services.kube.objects import PODS, Meta, Present, Wire

MANAGER = "tidemark"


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


async def nominate(kube: Kube, pod: Meta, node: str) -> None:
    """With no node, it withdraws. It fails if the pod has changed at all since it was read."""
    change = {"status": {"nominatedNodeName": node or None}}
    path = f"{PODS.path(pod.key)}/status"
    await kube.patch(path, change, version=pod.resource_version, manager=MANAGER)
