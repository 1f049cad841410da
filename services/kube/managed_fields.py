"""Who wrote which field, as the API server records it. Decoded only where that matters."""

from datetime import datetime

import msgspec

from services.kube.objects import LONG_AGO, Meta, Present, Wire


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
