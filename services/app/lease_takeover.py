"""Stops running actuators by taking their Kubernetes Lease, which needs only their own rights."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from services.common.errors import SetupError, Unavailable
from services.kube.client import Conflict, Kube
from services.kube.objects import LEASES, WireLease
from services.runtime.leading import while_leased
from services.runtime.pace import Pace
from store.errors import Deposed

IDENTITY = "release@tidemark"
"""With an @, a holder is not taken for a Cluster Autoscaler."""
DURATION_S = 60
"""The Lease outlasts a release by this long, so that no actuator acts before its pod is deleted."""
MOST_TRIES = 8


@dataclass(frozen=True)
class LeaseTakeover:
    """Keeps every actuator that contends for one Lease from writing while some work is done."""

    kube: Kube
    key: str

    async def run(self, work: Callable[[], Awaitable[bool]]) -> None:
        """Unless `work` returns True, the Lease is given up, and an actuator resumes at once."""
        if await self._is_another_autoscalers():
            # The actuators stand by already, and Cluster Autoscaler exits if it loses its Lease.
            await work()
            return
        since = asyncio.get_running_loop().time()
        old_duration_s, succeeded = await self._take(), False

        async def work_alone() -> None:
            nonlocal succeeded
            # The last holder may write until its own Lease would have run out.
            await asyncio.sleep(old_duration_s)
            succeeded = await work()

        try:
            await while_leased(work_alone, self._update, since, Pace(lease_s=DURATION_S))
        except Deposed as error:
            raise SetupError(f"The Lease {self.key} was lost: {error}. Run this again.") from None
        finally:
            if not succeeded:
                with suppress(Deposed, Unavailable):
                    await self._update(holder="", duration_s=1)

    async def _is_another_autoscalers(self) -> bool:
        first = await self._read()
        if first is None or not first.spec.has_foreign_holder:
            return False
        await asyncio.sleep(first.spec.lease_duration_seconds)
        later = await self._read() or first
        is_renewed = later.metadata.resource_version != first.metadata.resource_version
        return is_renewed and later.spec.has_foreign_holder

    async def _take(self) -> int:
        """Returns the duration that the last holder had, in seconds."""
        namespace, _, name = self.key.partition("/")
        for _attempt in range(MOST_TRIES):
            with suppress(Conflict):
                if lease := await self._read():
                    await self._write(lease, IDENTITY, DURATION_S)
                    return lease.spec.lease_duration_seconds
                body = {"metadata": {"name": name}, "spec": _spec(IDENTITY, DURATION_S)}
                await self.kube.create(LEASES.path(f"{namespace}/"), body)
                return 0
        raise SetupError(f"The Lease {self.key} keeps changing. Run this again.")

    async def _update(self, holder: str = IDENTITY, duration_s: int = DURATION_S) -> None:
        lease = await self._read()
        if lease is None or lease.spec.holder_identity != IDENTITY:
            raise Deposed("another process holds it")
        await self._write(lease, holder, duration_s)

    async def _read(self) -> WireLease | None:
        return await self.kube.find(LEASES.path(self.key), WireLease)

    async def _write(self, read: WireLease, holder: str, duration_s: int) -> None:
        change, version = {"spec": _spec(holder, duration_s)}, read.metadata.resource_version
        await self.kube.patch(LEASES.path(self.key), change, version=version)


def _spec(holder: str, duration_s: int) -> dict[str, object]:
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    return {"holderIdentity": holder, "leaseDurationSeconds": duration_s, "renewTime": now}
