"""ProvisioningRequests, from the wire to facts."""

import re
from datetime import datetime, timedelta

import msgspec

from events.provisioning_requests import (
    LONGEST_VALIDITY,
    PodSet,
    ProvisioningClass,
    ProvisioningRequest,
)
from services.kube.objects import LONG_AGO, Object, Wire

CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
MOST_POD_SETS = 32
MOST_COUNT = 2**31 - 1


class _Reference(Wire):
    """A pod set's `podTemplateRef`."""

    name: str = ""


class _PodSet(Wire):
    """An item of `spec.podSets`."""

    pod_template_ref: _Reference = msgspec.field(default_factory=_Reference)
    count: int = 0


class _Spec(Wire):
    """A ProvisioningRequest's `spec`."""

    provisioning_class_name: str = ""
    pod_sets: tuple[_PodSet, ...] = ()
    parameters: dict[str, str] | None = None


class WireCondition(Wire, omit_defaults=True):
    """A condition, with every field so that it can be written back."""

    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: int = 0


class _Status(Wire):
    """A ProvisioningRequest's `status`."""

    conditions: tuple[WireCondition, ...] | None = None


class WireProvisioningRequest(Object):
    """A ProvisioningRequest."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    def true_since(self, kind: str) -> datetime | None:
        true = (each for each in self.status.conditions or () if each.status == "True")
        return next((each.last_transition_time for each in true if each.type == kind), None)


def provisioning_request_fact(wire: WireProvisioningRequest) -> ProvisioningRequest | None:
    """None for a request that is being deleted."""
    meta, spec, parameters = wire.metadata, wire.spec, wire.spec.parameters or {}
    if meta.deletion_timestamp:
        return None
    if not 1 <= len(spec.pod_sets) <= MOST_POD_SETS:
        raise ValueError(f"spec.podSets must have 1 to {MOST_POD_SETS} items")
    if not all(0 < each.count <= MOST_COUNT for each in spec.pod_sets):
        raise ValueError("each of spec.podSets must have a count of at least 1")
    kind, processor = _addressee(spec.provisioning_class_name, parameters)
    return ProvisioningRequest(
        meta.key,
        meta.uid,
        meta.creation_timestamp or LONG_AGO,
        kind,
        tuple(
            PodSet(f"{meta.namespace}/{each.pod_template_ref.name}", each.count)
            for each in spec.pod_sets
        ),
        processor,
        no_retry=kind is ProvisioningClass.CHECK_CAPACITY and parameters.get("noRetry") == "true",
        valid_for=_validity(parameters.get("ValidUntilSeconds", "")),
        provisioned_at=wire.true_since("Provisioned"),
        has_expired=any(map(wire.true_since, ("BookingExpired", "CapacityRevoked"))),
        has_failed=bool(wire.true_since("Failed")),
    )


def _addressee(name: str, parameters: dict[str, str]) -> tuple[ProvisioningClass, str]:
    """An instance is named by a parameter or, in the older way, by a prefix of the class."""
    if name == ATOMIC_SCALE_UP:
        return ProvisioningClass.ATOMIC_SCALE_UP, ""
    instance, prefix = parameters.get("processorInstance", ""), name.removesuffix(CHECK_CAPACITY)
    if name.endswith(CHECK_CAPACITY) and not (instance and prefix):
        return ProvisioningClass.CHECK_CAPACITY, instance or prefix
    return ProvisioningClass.OTHER, ""


def _validity(seconds: str) -> timedelta:
    """Cluster Autoscaler never reads this parameter, so a slip in it must not fail the request."""
    if not re.fullmatch("[0-9]{1,9}", seconds):
        return LONGEST_VALIDITY
    return min(timedelta(seconds=int(seconds)), LONGEST_VALIDITY)
