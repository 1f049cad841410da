"""The Kubernetes Lease that a process must hold to write to the world.

It follows client-go's rules, so Tidemark and Cluster Autoscaler can contend for one Lease. Expiry
goes by how long the record has been seen unchanged, since the holder's clock may be wrong.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

import structlog

from services.common.errors import Unavailable
from services.kube.client import Conflict, Denied, Kube, NotFound
from services.kube.objects import LEASES, Meta, WireLease
from services.runtime.leading import RELEASE_TIMEOUT_S, while_leased
from services.runtime.pace import Pace
from store.errors import Deposed

LOOK_AGAIN_S = 0.5
logger = structlog.get_logger()


async def living_tidemarks(kube: Kube, key: str) -> dict[str, str]:
    """The holders that are seen to renew a Tidemark Lease, by Lease.

    If RBAC forbids listing Leases, only the Lease `key` is looked at.
    """
    try:
        leases = await kube.list(LEASES.path(), WireLease)
    except Denied:
        leases = [lease] if (lease := await kube.find(LEASES.path(key), WireLease)) else []
    held = {each.metadata.key: each for each in leases if each.is_tidemarks}
    holders = await asyncio.gather(*(_renewer(kube, each) for each in held.values()))
    return {name: holder for name, holder in zip(held, holders, strict=True) if holder}


async def _renewer(kube: Kube, first: WireLease) -> str | None:
    """Who renews a Lease within its duration. A standby may take one that was given up."""
    for _ in range(math.ceil(first.spec.lease_duration_seconds / LOOK_AGAIN_S) + 1):
        await asyncio.sleep(LOOK_AGAIN_S)
        lease = await _reread(kube, first.metadata) or first
        is_renewed = lease.metadata.resource_version != first.metadata.resource_version
        if is_renewed and lease.is_tidemarks:
            return lease.spec.holder_identity
    return None


async def _reread(kube: Kube, lease: Meta) -> WireLease | None:
    try:
        return await kube.find(LEASES.path(lease.key), WireLease)
    except Denied:
        # The chart lets an actuator list every Lease, but get only its own.
        named = {"fieldSelector": f"metadata.name={lease.name}"}
        listed = await kube.list(LEASES.path(f"{lease.namespace}/"), WireLease, named)
        return next(iter(listed), None)


@dataclass
class KubeLease:
    """Takes and renews the Lease, and runs some work for as long as it is held."""

    kube: Kube
    key: str
    identity: str
    now: Callable[[], datetime]
    pace: Pace
    dead_self: str | None = None
    """How the identity of a dead predecessor ends. Its Lease is taken without waiting."""
    on_other_autoscaler: Callable[[], Awaitable[None]] | None = None
    """Called at each attempt that finds the Lease held by something other than Tidemark."""
    follows_other_autoscaler: bool = False
    """Whether the last other holder that was seen is something other than Tidemark."""
    _logged_holder: str = ""
    _version: str = ""
    _seen_at: float = 0

    async def lead(self, work: Callable[[], Coroutine[Any, Any, object]]) -> NoReturn:
        while True:
            pause_s = self.pace.standby_s
            try:
                asked = asyncio.get_running_loop().time()
                if await self._take():
                    await self._hold(asked, work)
            except Conflict:
                pass
            except (Deposed, Unavailable) as error:
                logger.warning("not holding the Lease", lease=self.key, error=str(error))
                pause_s = self.pace.renew_s
            await asyncio.sleep(pause_s)

    async def _take(self) -> bool:
        lease = await self.kube.find(LEASES.path(self.key), WireLease)
        if lease is None:
            namespace, _, name = self.key.partition("/")
            body = {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": {"name": name}}
            made = await self.kube.create(LEASES.path(f"{namespace}/"), body | self._acquisition(0))
            self._version = made.resource_version
        elif self._is_free(lease):
            await self._write(self._acquisition(lease.spec.lease_transitions + 1))
        else:
            self.dead_self = None
            await self._say_who_holds(lease.spec.holder_identity)
            return False
        self.dead_self = None
        return True

    async def _say_who_holds(self, holder: str) -> None:
        if not self.follows_other_autoscaler:
            return
        if holder != self._logged_holder:
            self._logged_holder = holder
            why = "another autoscaler holds the Lease, so Tidemark writes nothing until it stops"
            logger.warning("standing by", why=why, lease=self.key, holder=holder)
        if self.on_other_autoscaler:
            await self.on_other_autoscaler()

    def _is_free(self, lease: WireLease) -> bool:
        ticks, holder = asyncio.get_running_loop().time(), lease.spec.holder_identity
        if lease.metadata.resource_version != self._version:
            self._version, self._seen_at = lease.metadata.resource_version, ticks
        if holder not in ("", self.identity):
            self.follows_other_autoscaler = lease.spec.has_foreign_holder
        is_expired = ticks - self._seen_at > lease.spec.lease_duration_seconds
        is_dead = bool(self.dead_self and holder.endswith(self.dead_self))
        return holder in ("", self.identity) or is_expired or is_dead

    async def _hold(self, since: float, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        try:
            await while_leased(work, self._renew, since, self.pace)
        finally:
            with suppress(Deposed, Unavailable, TimeoutError):
                async with asyncio.timeout(RELEASE_TIMEOUT_S):
                    await self._update({"holderIdentity": "", "leaseDurationSeconds": 1})

    async def _renew(self) -> None:
        await self._update({"renewTime": self._stamp()})

    async def _update(self, spec: dict[str, object]) -> None:
        try:
            await self._write({"spec": spec})
        except (Conflict, NotFound):
            # An earlier write of this process may have landed with its answer lost.
            lease = await self.kube.find(LEASES.path(self.key), WireLease)
            if lease is None or lease.spec.holder_identity != self.identity:
                raise Deposed("another process holds it") from None
            self._version = lease.metadata.resource_version
            await self._write({"spec": spec})

    async def _write(self, change: dict[str, Any]) -> None:
        written = await self.kube.patch(LEASES.path(self.key), change, version=self._version)
        self._version, self._seen_at = written.resource_version, asyncio.get_running_loop().time()

    def _acquisition(self, transitions: int) -> dict[str, Any]:
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self.pace.lease_s),
            "leaseTransitions": transitions,
            "acquireTime": self._stamp(),
            "renewTime": self._stamp(),
        }
        return {"spec": spec}

    def _stamp(self) -> str:
        return self.now().isoformat(timespec="microseconds")
