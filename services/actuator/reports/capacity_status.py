"""Writes the status of CapacityBuffers and CapacityQuotas, as Cluster Autoscaler words it."""

import asyncio
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from events.apis import ApiStatus
from events.capacity import CapacityBuffer, CapacityQuota
from events.entries import Entry
from events.observations import (
    ApisChanged,
    CapacityBuffersChanged,
    CapacityQuotasChanged,
    NodeCapacitiesChanged,
    NodesChanged,
)
from events.settings import SettingsChanged
from events.state import State
from services.cluster.capacity_quotas import used_of
from services.common.errors import Unavailable
from services.common.retries import WarnOnce
from services.common.tasks import Alarm
from services.kube.capacity import ACTIVE_CAPACITY, READY
from services.kube.client import Conflict, Kube
from services.kube.objects import Object
from services.kube.optional import CAPACITY_BUFFERS, CAPACITY_QUOTAS
from services.runtime.leading import LeaderSession

LINGER_S = 1
PAUSE_S = 0.1
RETRY_S = 15

_CAUSES = (
    ApisChanged,
    CapacityBuffersChanged,
    CapacityQuotasChanged,
    NodeCapacitiesChanged,
    NodesChanged,
    SettingsChanged,
)


class StatusCondition(NamedTuple):
    """A condition, less its times."""

    type: str
    is_true: bool
    reason: str
    message: str = ""


class Status(NamedTuple):
    """The part of one object's status that is Tidemark's. A field that is None is removed."""

    uid: str
    generation: int
    fields: dict[str, Any]
    conditions: list[StatusCondition]


class _WithStatus(Object):
    """An object whose status is kept as it is, so that other writers' conditions survive."""

    status: dict[str, Any] = {}


class CapacityStatusWriter:
    """Writes each status once, and again whenever the state would word it differently."""

    def __init__(self, session: LeaderSession, kube: Kube) -> None:
        self._session, self._kube = session, kube
        self._changed = Alarm()
        self._written: dict[str, Status] = {}
        self._failures = WarnOnce("cannot write the status of a CapacityBuffer or CapacityQuota")

    async def run(self) -> NoReturn:
        with self._session.follower.listening(self._notice):
            while True:
                wanted = dict(_statuses(self._session.state))
                self._written = {
                    p: each for p, each in self._written.items() if wanted.get(p) == each
                }
                for path in [path for path in wanted if path not in self._written]:
                    await self._write(path, wanted[path])
                    await asyncio.sleep(PAUSE_S)
                await self._changed.wait(None if self._written == wanted else RETRY_S)
                await asyncio.sleep(LINGER_S)

    def _notice(self, entry: Entry | None) -> None:
        if entry is None or isinstance(entry.event, _CAUSES):
            self._changed.ring()

    async def _write(self, path: str, status: Status) -> None:
        try:
            found = await self._kube.find(path, _WithStatus)
            if found and (change := self._change(found.status, status)):
                version = found.metadata.resource_version
                await self._kube.patch(f"{path}/status", {"status": change}, version=version)
            self._written[path] = status
        except Conflict:
            self._changed.ring()
        except Unavailable as error:
            self._failures.warn(error)

    def _change(self, old: dict[str, Any], status: Status) -> dict[str, Any]:
        now = self._session.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = {each.get("type"): each for each in old.get("conditions") or ()}
        for kind, is_true, reason, message in status.conditions:
            last = conditions.get(kind, {})
            is_same = last.get("status") == str(is_true)
            conditions[kind] = {
                "type": kind,
                "status": str(is_true),
                "reason": reason,
                "message": message,
                "observedGeneration": status.generation,
                "lastTransitionTime": last.get("lastTransitionTime", now) if is_same else now,
            }
        return _merge_patch(old, status.fields | {"conditions": list(conditions.values())})


def _merge_patch(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """What differs. Below the top, a key that `new` lacks is removed."""
    patch = {}
    for key, value in new.items():
        if (before := old.get(key)) == value:
            continue
        if isinstance(before, dict) and isinstance(value, dict):
            value = _merge_patch(before, dict.fromkeys(before) | value)
        patch[key] = value
    return patch


def _statuses(state: State) -> Iterator[tuple[str, Status]]:
    """By the path of each object."""
    served = {
        name: api.version for name, api in state.apis.items() if api.status is ApiStatus.SERVED
    }
    if version := served.get("capacity_buffers"):
        for name, buffer in state.capacity_buffers.items():
            yield CAPACITY_BUFFERS.at(version).path(name), buffer_status(state, buffer)
    if (version := served.get("capacity_quotas")) and "node_capacities" in served:
        for name, quota in state.capacity_quotas.items():
            yield CAPACITY_QUOTAS.at(version).path(name), quota_status(state, quota, version)


def buffer_status(state: State, buffer: CapacityBuffer) -> Status:
    status, settings = Status(buffer.uid, buffer.generation, {}, []), state.settings
    if settings.capacity_buffer_controller_enabled:
        status.fields.update(
            provisioningStrategy=ACTIVE_CAPACITY,
            replicas=None if buffer.error else buffer.replicas,
            podTemplateRef={"name": buffer.pod_template} if buffer.pod_template else None,
            podTemplateGeneration=buffer.pod_template_generation or None,
        )
        status.conditions.extend((_readiness(buffer), _limitation(buffer)))
    if settings.capacity_buffer_pod_injection_enabled:
        unready = "NotReadyForProvisioning" if buffer.error else "BufferIsEmpty"
        reason = "FakePodsInjected" if buffer.replicas else unready
        status.conditions.append(
            StatusCondition("Provisioning", buffer.replicas > 0, reason, buffer.error)
        )
    return status


def _readiness(buffer: CapacityBuffer) -> StatusCondition:
    if buffer.error:
        return StatusCondition(READY, False, "error", f"It holds no room: {buffer.error}.")
    return StatusCondition(READY, True, "AttributesSetSuccessfully", "ready")


def _limitation(buffer: CapacityBuffer) -> StatusCondition:
    quotas = ", ".join(buffer.resource_quotas)
    message = quotas and f"{buffer.replicas} of its {buffer.wanted} pods fit within {quotas}."
    return StatusCondition("LimitedByQuotas", bool(quotas), "ResourceQuotasAllocated", message)


def quota_status(state: State, quota: CapacityQuota, version: str) -> Status:
    used = used_of(state, quota, state.nodes.values())
    resources = {name: _quantity(name, amount) for name, amount in used.items()}
    is_valid, outcome = not quota.error, "Failed" if quota.error else "Succeeded"
    conditions = [
        StatusCondition("Valid", is_valid, f"Validation{outcome}", quota.error),
        StatusCondition("Reconciled", is_valid, f"Reconciliation{outcome}"),
    ]
    if version != "v1alpha1":
        conditions = [conditions[0]._replace(type="cluster-autoscaler.kubernetes.io/valid")]
    fields = {"used": {"resources": resources} if is_valid else None}
    return Status(quota.uid, quota.generation, fields, conditions)


def _quantity(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    units = ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)
    whole = (f"{amount // size}{unit}" for unit, size in units if amount and not amount % size)
    return next(whole, str(amount)) if resource in ("memory", "ephemeral-storage") else str(amount)
