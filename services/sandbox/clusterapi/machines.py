"""The Machine controller: provision in steps, follow the node's health, and remediate."""

import asyncio
import zlib

from services.sandbox.clusterapi.api import CLONED_FROM, UNINITIALIZED, Machine
from services.sandbox.clusterapi.deletions import Cause
from services.sandbox.clusterapi.manager import Manager, deployment_of
from services.sandbox.clusterapi.nodes import boot_node, provider_id, sync_node
from services.sandbox.clusterapi.status import conditions, failure, has_failed
from services.sandbox.clusterapi.teardown import Teardown
from services.sandbox.wire import Json, Node

PROVIDER_ID_AT = 1 / 3
"""How far through the boot an instance exists."""

_NODE_INFO = {"architecture": "amd64", "operatingSystem": "linux"} | dict.fromkeys(
    (
        "bootID",
        "machineID",
        "systemUUID",
        "osImage",
        "kernelVersion",
        "containerRuntimeVersion",
        "kubeProxyVersion",
    ),
    "",
)
"""Cluster API's own CRDs require every one of these."""


class Machines:
    """Reconciles Machines."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._teardown = Teardown(manager)
        self._nodeless_since: dict[str, float] = {}

    async def reconcile(self, key: str) -> float | None:
        manager = self._manager
        if key not in manager.machines.items:
            self._nodeless_since.pop(key, None)
            self._teardown.forget(key)
        if (machine := manager.machines.current(key)) is None or manager.is_paused(machine):
            return None
        if machine.deleting:
            return await self._teardown.advance(machine)
        if machine.owner and manager.owner(machine) is None:
            await manager.delete_machine(machine, Cause.OWNER_GONE)
            return None
        node = manager.nodes.items.get(machine.metadata.name)
        if node and node.ready:
            self._nodeless_since.pop(key, None)
            await self._follow(machine, node)
            return None
        return await self._without_ready_node(machine, node)

    async def _without_ready_node(self, machine: Machine, node: Node | None) -> float | None:
        now = asyncio.get_running_loop().time()
        age_s = now - self._nodeless_since.setdefault(machine.metadata.key, now)
        patience_s = self._manager.behaviour(machine).remediate_after_s
        if patience_s is not None and age_s >= patience_s:
            await self._manager.delete_machine(machine, Cause.REMEDIATION)
            return None
        next_step_s = None
        if node or machine.node_name:
            await self._follow(machine, node)
        else:
            next_step_s = await self._provision(machine, age_s)
        ages_s = [each for each in (next_step_s, patience_s) if each is not None]
        return min(ages_s) - age_s if ages_s else None

    async def _provision(self, machine: Machine, age_s: float) -> float | None:
        """Take the step that is due, and return the age at which the next one is."""
        manager, meta = self._manager, machine.metadata
        behaviour = manager.behaviour(machine)
        template = manager.templates.items.get(
            f"{meta.namespace}/{meta.annotations.get(CLONED_FROM)}"
        )
        if has_failed(machine) or behaviour.never_boots or template is None:
            return None
        if behaviour.launch_reason and not machine.spec.provider_id:
            waiting = conditions(manager, machine, {"InfrastructureReady": behaviour.launch_reason})
            await manager.report(manager.machines, machine, waiting)
            return None
        if age_s < behaviour.boot_s * PROVIDER_ID_AT:
            await manager.report(manager.machines, machine, {"phase": "Provisioning"})
            return behaviour.boot_s * PROVIDER_ID_AT
        if behaviour.failure_message:
            await manager.report(
                manager.machines, machine, failure(manager, behaviour.failure_message)
            )
        elif not machine.spec.provider_id:
            change = {"spec": {"providerID": provider_id(meta.name)}}
            await manager.update(manager.machines, machine, change)
        elif age_s < (boot_s := behaviour.boot_s + behaviour.boot_spread_s * _luck(meta.name)):
            return boot_s
        else:
            taints = [{"key": UNINITIALIZED, "effect": "NoSchedule"}]
            await boot_node(manager, machine.spec.provider_id, template, {}, {}, taints)
        return None

    async def _follow(self, machine: Machine, node: Node | None) -> None:
        manager = self._manager
        owner = manager.owner(machine)
        outdated = owner is not None and manager.is_superseded(owner)
        ready = node is not None and node.ready
        suffix = manager.behaviour(machine).kubelet_suffix
        states: dict[str, bool | str] = {"Ready": ready, "NodeHealthy": ready}
        if owner and deployment_of(owner):
            states["UpToDate"] = "Updating" if suffix and not outdated else not outdated
        node_ref: Json = {"name": machine.metadata.name}
        if manager.api.version == "v1beta1":
            node_ref |= {"apiVersion": "v1", "kind": "Node"}
        status = {
            "phase": "Running",
            "nodeRef": node_ref,
            "nodeInfo": _NODE_INFO | {"kubeletVersion": machine.spec.version + suffix},
            **conditions(manager, machine, states),
        }
        await manager.report(manager.machines, machine, status)
        if node := manager.nodes.current(machine.metadata.name):
            await sync_node(manager, machine, node, outdated)


def _luck(name: str) -> float:
    return zlib.crc32(name.encode()) / 2**32
