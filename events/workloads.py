"""Workloads that may sleep at zero replicas."""

from datetime import datetime

import msgspec

from events.base import Fact


class WakeRequested(Fact, frozen=True, tag="wake_requested"):
    workload: str
    replicas: int


WorkloadEvent = WakeRequested


class Workloads(msgspec.Struct):
    def apply(self, event: Fact, at: datetime) -> None:
        """Sees every event."""
