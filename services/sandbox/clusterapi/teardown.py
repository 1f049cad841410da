"""A deleted Machine's way out: hooks, a drain within budgets, the Node, then the finalizer.

Someone else's finalizer keeps the Machine object, and stops none of this.
"""

import asyncio
import re
from contextlib import suppress

from services.kube.client import NotFound, TooManyRequests
from services.kube.objects import NODES, PODS
from services.sandbox.clusterapi.api import GROUP, MACHINE_FINALIZER, Machine
from services.sandbox.clusterapi.manager import Manager
from services.sandbox.wire import Node, Pod

PRE_DRAIN = f"pre-drain.delete.hook.machine.{GROUP}"
PRE_TERMINATE = f"pre-terminate.delete.hook.machine.{GROUP}"
POOL_TERMINATE_S = 3
"""A pool replaces an instance as soon as it has ended, which no cloud does in an instant."""


class Teardown:
    """Takes each deleted Machine through the steps of its deletion."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._draining_since: dict[str, float] = {}
        self._drained_at: dict[str, float] = {}

    def forget(self, key: str) -> None:
        self._draining_since.pop(key, None)
        self._drained_at.pop(key, None)

    async def advance(self, machine: Machine) -> float | None:
        manager, key = self._manager, machine.metadata.key
        if machine.status.get("phase") != "Deleting":
            # The MachineSet controller shares this cache, so the phase proves it sees the deletion.
            await manager.report(manager.machines, machine, {"phase": "Deleting"})
            return None
        if MACHINE_FINALIZER not in machine.metadata.finalizers or _hooked(machine, PRE_DRAIN):
            return None
        now = asyncio.get_running_loop().time()
        node = manager.nodes.items.get(machine.metadata.name)
        if node and key not in self._drained_at:
            left_s = self._draining_since.setdefault(key, now) + _drain_timeout_s(machine) - now
            if left_s > 0 and not await self._drain(node):
                return min(left_s, manager.behaviour(machine).drain_retry_s)
        if _hooked(machine, PRE_TERMINATE):
            return None
        least_s = POOL_TERMINATE_S if machine.owner.startswith("MachinePool/") else 0
        terminate_s = max(manager.behaviour(machine).terminate_s, least_s)
        gone_at = self._drained_at.setdefault(key, now) + terminate_s
        if now < gone_at:
            return gone_at - now
        await self._release(machine)
        return None

    async def _drain(self, node: Node) -> bool:
        manager, name = self._manager, node.metadata.name
        if not node.spec.unschedulable:
            change = {"spec": {"unschedulable": True}}
            await manager.workload.patch(NODES.path(name), change, version=None)
        pods = [pod for pod in manager.pods.under(name) if pod.is_workload]
        for pod in pods:
            if not pod.metadata.deletion_timestamp:
                await self._evict(pod)
        # A node that is down ends no pod, and Cluster API does not wait for it to.
        return not pods or (not node.ready and all(p.metadata.deletion_timestamp for p in pods))

    async def _evict(self, pod: Pod) -> None:
        meta = pod.metadata
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace},
        }
        with suppress(NotFound, TooManyRequests):
            await self._manager.workload.create(f"{PODS.path(meta.key)}/eviction", eviction)

    async def _release(self, machine: Machine) -> None:
        manager = self._manager
        with suppress(NotFound):
            await manager.workload.delete(NODES.path(machine.metadata.name))
        others = [name for name in machine.metadata.finalizers if name != MACHINE_FINALIZER]
        await manager.update(manager.machines, machine, {"metadata": {"finalizers": others}})


def _hooked(machine: Machine, prefix: str) -> bool:
    return any(key.startswith(prefix) for key in machine.metadata.annotations)


def _drain_timeout_s(machine: Machine) -> float:
    parts = re.findall(r"([\d.]+)(h|ms|m|s)", machine.spec.node_drain_timeout)
    units_s = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    written_s = sum(float(number) * units_s[unit] for number, unit in parts)
    return float(machine.spec.deletion.get("nodeDrainTimeoutSeconds") or written_s or "inf")
