"""A Lease on the wire."""

from datetime import datetime

import msgspec

from services.kube.objects import Object, Wire


class LeaseSpec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 15
    lease_transitions: int = 0
    acquire_time: datetime | None = None
    renew_time: datetime | None = None


class WireLease(Object):
    spec: LeaseSpec = msgspec.field(default_factory=LeaseSpec)
