"""Judges from Leases, status ConfigMaps and pods which other autoscalers are live, and on what.

Cluster Autoscaler renews a Lease every 2 s, and each of its loops rewrites a status ConfigMap that
lists its groups. Both are in its --namespace, in the cluster that it serves, wherever it runs.
Their timestamps are by its own clock, so what counts is that they change.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec

from events.orders import LiveAutoscaler
from services.actuator.reports import AUTOSCALER_LEASE, AUTOSCALER_STATUS
from services.actuator.reports.status_format import StatusMap
from services.actuator.takeover.detection import SILENCE, SILENCE_WITHOUT_LEASE
from services.actuator.takeover.installs import Install
from services.kube.client import Denied, Kube
from services.kube.objects import LONG_AGO, ManagedMeta, Resource, WireLease

T = TypeVar("T")

OTHER_LEASES = {"fieldSelector": "metadata.namespace!=kube-node-lease"}
STATUS_MAPS = {"fieldSelector": f"metadata.name={AUTOSCALER_STATUS}"}
"""RBAC can grant a list of one name only, if the request selects that name."""

_RESTART_S = SILENCE_WITHOUT_LEASE.total_seconds()
"""Long enough for an autoscaler's pod to be replaced, so that Tidemark does not act in between."""
_MANAGER = re.compile(r"cluster-autoscaler(-a[mr][dm]64)?")
"""Cluster Autoscaler's field manager. OpenShift's cluster-autoscaler-operator must not match."""


class ManagedLease(WireLease):
    """A Lease with its `managedFields`, which tell what program renews it."""

    metadata: ManagedMeta = msgspec.field(default_factory=ManagedMeta)

    @property
    def is_autoscalers(self) -> bool:
        meta = self.metadata
        is_by_it = any(_MANAGER.fullmatch(each.manager) for each in meta.managed_fields)
        return self.spec.has_foreign_holder and (meta.name == AUTOSCALER_LEASE or is_by_it)

    @property
    def seniority(self) -> tuple[datetime, str]:
        return self.metadata.creation_timestamp or LONG_AGO, self.metadata.key


class AutoscalerEvidence(NamedTuple):
    """The Leases, status ConfigMaps and pods that may show another autoscaler."""

    leases: dict[str, ManagedLease] | None
    """None if RBAC forbids listing Leases."""
    status_maps: dict[str, StatusMap]
    installs: list[Install]


class _Heartbeat(NamedTuple):
    """The last timestamp seen on a Lease or a status, and until when its writer counts as live."""

    stamp: datetime | None
    until: float


@dataclass
class Liveness:
    """Follows timestamps from one look to the next, to tell live autoscalers from dead ones."""

    own_lease: str | None
    succeeded: bool = False
    """Whether `own_lease` was just taken from a Cluster Autoscaler, whose status may linger."""
    _heartbeats: dict[tuple[str, str], _Heartbeat] = field(default_factory=dict)
    _last_statuses: dict[str, tuple[StatusMap, float]] = field(default_factory=dict)
    _status_seen_at: dict[str, float] = field(default_factory=dict)
    _holders: dict[str, str] = field(default_factory=dict)
    _judged_at: float = -math.inf

    def judge(self, signs: AutoscalerEvidence, now: datetime, ticks: float) -> list[LiveAutoscaler]:
        """The live autoscalers, each with all its groups. `ticks` is a monotonic clock."""
        leases, self._judged_at = signs.leases or {}, ticks
        signs = signs._replace(status_maps=self._with_deleted(signs.status_maps, ticks))
        self._heartbeats = {
            (kind, key): heartbeat
            for (kind, key), heartbeat in self._heartbeats.items()
            if key in (leases if kind == "lease" else signs.status_maps)
        }
        running: dict[str, list[str]] = {}
        for key, lease in sorted(leases.items()):
            if (
                key != self.own_lease
                and lease.is_autoscalers
                and self._is_renewed(lease, now, ticks)
            ):
                running.setdefault(lease.metadata.namespace, []).append(f"renews the Lease {key}")
                self._note_holder(lease)
        for install in sorted(signs.installs):
            is_unseen = signs.leases is None and install.lease != self.own_lease
            if (is_unseen or not install.elects) and install.namespace not in running:
                running[install.namespace] = [f"runs as the pod {install.pod}"]
        reporting: dict[str, list[StatusMap]] = {}
        for _, status in sorted(signs.status_maps.items()):
            if self._reports(status, status.metadata.namespace in running, now, ticks):
                reporting.setdefault(status.metadata.namespace, []).append(status)
        found = [
            _cluster_autoscaler(each, running.get(each, []), reporting.get(each, []))
            for each in sorted({*running, *reporting})
        ]
        return [*found, *self._older_tidemarks(signs, now, ticks)]

    def next_lapse(self, ticks: float) -> float:
        ends = [heartbeat.until for heartbeat in self._heartbeats.values()]
        ends += [until for _, until in self._last_statuses.values()]
        return min((each for each in ends if each > ticks), default=math.inf)

    def excuse_silence(self, ticks: float) -> None:
        """The API server is not answering, so whoever was live may be unable to show it."""
        for key, (stamp, until) in self._heartbeats.items():
            if until > self._judged_at:
                self._heartbeats[key] = _Heartbeat(stamp, max(until, ticks + _RESTART_S))

    def _note_holder(self, lease: ManagedLease) -> None:
        """A new holder may size other groups than the status that the last one left."""
        meta, holder = lease.metadata, lease.spec.holder_identity
        if self._holders.get(meta.key, holder) != holder:
            left = (key for key in self._status_seen_at if key.startswith(f"{meta.namespace}/"))
            self._status_seen_at.update(dict.fromkeys(list(left), -math.inf))
        self._holders[meta.key] = holder

    def _with_deleted(self, found: dict[str, StatusMap], ticks: float) -> dict[str, StatusMap]:
        """Adds the statuses just deleted: Cluster Autoscaler deletes its own at each restart."""
        gone = {
            key: (status, min(until, ticks + _RESTART_S))
            for key, (status, until) in self._last_statuses.items()
            if ticks < until
        }
        self._last_statuses = gone | {key: (status, math.inf) for key, status in found.items()}
        return {key: status for key, (status, _) in self._last_statuses.items()}

    def _older_tidemarks(
        self, signs: AutoscalerEvidence, now: datetime, ticks: float
    ) -> Iterator[LiveAutoscaler]:
        """Two Tidemarks see each other, so only the one with the younger Lease stands by."""
        leases = signs.leases or {}
        own = leases.get(self.own_lease or "")
        for key, lease in sorted(leases.items()):
            is_older = lease.is_tidemarks and (own is None or lease.seniority < own.seniority)
            if not (is_older and key != self.own_lease and self._is_renewed(lease, now, ticks)):
                continue
            status = signs.status_maps.get(f"{key}-status")
            if status and (groups := status.groups()):
                evidence = f"it renews the Lease {key}, and its status lists the same groups"
                yield LiveAutoscaler("another Tidemark", evidence, tuple(sorted(groups)))

    def _is_renewed(self, lease: ManagedLease, now: datetime, ticks: float) -> bool:
        key, stamp = ("lease", lease.metadata.key), lease.spec.renew_time
        length_s = lease.spec.lease_duration_seconds
        if (heartbeat := self._heartbeats.get(key)) is None:
            # At first sight a Lease gets its duration to show a renewal, in case clocks differ.
            doubt_s = length_s if lease.is_tidemarks else SILENCE.total_seconds()
            is_recent = stamp is not None and (now - stamp).total_seconds() < doubt_s
            self._heartbeats[key] = _Heartbeat(stamp, ticks + length_s if is_recent else -math.inf)
        elif heartbeat.stamp != stamp:
            self._heartbeats[key] = _Heartbeat(stamp, ticks + max(length_s, _RESTART_S))
        return ticks < self._heartbeats[key].until

    def _reports(self, status: StatusMap, runs: bool, now: datetime, ticks: float) -> bool:
        key, stamp = status.metadata.key, status.foreign_update()
        silence_s = SILENCE.total_seconds()
        if (heartbeat := self._heartbeats.get(("status", key))) is None:
            is_recent = stamp is not None and now - stamp < SILENCE
            is_left = self.succeeded and (self.own_lease or "").startswith(
                f"{status.metadata.namespace}/"
            )
            heartbeat = _Heartbeat(
                stamp, ticks + _RESTART_S if is_recent and not is_left else -math.inf
            )
            self._status_seen_at[key] = ticks if is_recent else -math.inf
        elif heartbeat.stamp != stamp:
            # With no Lease to go by, a long loop cannot be told from a crash.
            heartbeat = _Heartbeat(stamp, ticks + (_RESTART_S if runs else silence_s))
            self._status_seen_at[key] = ticks
        self._heartbeats["status", key] = heartbeat
        until = self._status_seen_at[key] + silence_s if runs else heartbeat.until
        return stamp is not None and ticks < until


def _cluster_autoscaler(
    namespace: str, running: list[str], statuses: list[StatusMap]
) -> LiveAutoscaler:
    name, listed = f"Cluster Autoscaler in {namespace}", [each.groups() for each in statuses]
    keys = " and ".join(each.metadata.key for each in statuses)
    if len(statuses) < len(running) or None in listed:
        sign = running[0] if running else f"writes the ConfigMap {keys}"
        return LiveAutoscaler(name, f"it {sign}, and no status that can be read lists its groups")
    groups = tuple(sorted({group for each in listed for group in each or ()}))
    return LiveAutoscaler(name, f"its status, the ConfigMap {keys}, lists the same groups", groups)


def on_groups(others: list[LiveAutoscaler], ours: set[str]) -> tuple[LiveAutoscaler, ...]:
    """The autoscalers that size any of the groups `ours`, each with only those groups."""
    found = []
    for other in others:
        shared = tuple(sorted(filter(other.sizes, ours)))
        if other.groups is None or shared:
            groups = None if len(shared) == len(ours) else shared
            found.append(msgspec.structs.replace(other, groups=groups))
    return tuple(found)


def other_status_maps(leases: Iterable[ManagedLease], installs: list[Install]) -> set[str]:
    """The names that a status ConfigMap may have, besides the usual one."""
    held = (each for each in leases if each.is_autoscalers or each.is_tidemarks)
    return {f"{each.metadata.key}-status" for each in held} | {i.status_map for i in installs}


async def find_all(
    kube: Kube, resource: Resource, kind: type[T], keys: Iterable[str]
) -> dict[str, T]:
    """The objects with these keys that exist and may be read."""
    found = {}
    for key in sorted(keys):
        with suppress(Denied):
            if item := await kube.find(resource.path(key), kind):
                found[key] = item
    return found
