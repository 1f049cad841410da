"""The record of every machine that was deleted, so that a test can say which went and why."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from services.sandbox.informer import Informer
from services.sandbox.wire import Pod


class Cause(StrEnum):
    """Why a machine was deleted."""

    SURPLUS = "surplus"
    """Its current MachineSet, bare MachineSet or MachinePool had more machines than replicas."""
    OLD_SET_SURPLUS = "old_set_surplus"
    """The same, in a MachineSet that a rollout has superseded."""
    REMEDIATION = "remediation"
    OWNER_GONE = "owner_gone"
    API = "api"
    """Someone other than these controllers deleted it, or had an Azure pool do so by name."""


@dataclass(frozen=True)
class Deletion:
    """The record of one machine's deletion."""

    at: datetime
    cause: Cause
    group: str
    """As "namespace/name"."""
    machine: str
    """As "namespace/name", or a provider ID in a pool that has no Machines."""
    uid: str
    node: str
    """Empty if it never had one."""
    pods: tuple[str, ...]
    """The pods that it interrupts: not a DaemonSet's, not finished and not yet terminating."""
    terminating_pods: tuple[str, ...]
    finalizers: tuple[str, ...]


class DeletionRecorder:
    """Records each deletion once, with its cause and the pods that it interrupts."""

    def __init__(self, pods: Informer[Pod], now: Callable[[], datetime]) -> None:
        self.deletions: list[Deletion] = []
        self.listeners: list[Callable[[Deletion], None]] = []
        self.causes: dict[str, Cause] = {}
        """By UID: the controllers state their reason here before they send a delete."""
        self._pods = pods
        self._now = now
        self._recorded: set[str] = set()

    def record(
        self, group: str, machine: str, uid: str, node: str, finalizers: tuple[str, ...] = ()
    ) -> None:
        cause = self.causes.pop(uid, Cause.API)
        if uid in self._recorded:
            return
        self._recorded.add(uid)
        pods = [pod.metadata for pod in self._pods.under(node) if node and pod.is_workload]
        running = tuple(pod.key for pod in pods if not pod.deletion_timestamp)
        leaving = tuple(pod.key for pod in pods if pod.deletion_timestamp)
        deletion = Deletion(
            self._now(), cause, group, machine, uid, node, running, leaving, finalizers
        )
        self.deletions.append(deletion)
        for listener in self.listeners:
            listener(deletion)
