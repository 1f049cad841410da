"""MachinePools. With no Machines, the infrastructure picks the victim and drains nothing."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from services.kube.client import NotFound
from services.kube.objects import NODES
from services.sandbox.clusterapi.admission import Admission
from services.sandbox.clusterapi.api import (
    AZURE_POOL_KIND,
    DELETE_MACHINE,
    GROUP,
    MACHINE_FINALIZER,
    Group,
    Machine,
    Unstructured,
    dig,
)
from services.sandbox.clusterapi.deletions import Cause
from services.sandbox.clusterapi.manager import Manager
from services.sandbox.clusterapi.nodes import boot_node, node_name, provider_id, synced_labels
from services.sandbox.clusterapi.sets import DeletionRules, by_age, match_replicas
from services.sandbox.clusterapi.status import group_status, phase

OWNER_NAME = f"{GROUP}/owner-name"


def _in_azure_order(machines: Sequence[Machine], _order: str) -> list[Machine]:
    def rank(machine: Machine) -> tuple[object, ...]:
        meta = machine.metadata
        is_annotated = DELETE_MACHINE in meta.annotations
        return not is_annotated, machine.healthy, by_age(machine, "Oldest"), meta.name

    return sorted(machines, key=rank)


def _oldest_first(machines: Sequence[Machine], _order: str) -> list[Machine]:
    return sorted(machines, key=lambda each: (by_age(each, "Oldest"), each.metadata.name))


def _has_instance(machine: Machine) -> bool:
    return MACHINE_FINALIZER in machine.metadata.finalizers


AZURE_POOL = DeletionRules(_has_instance, _in_azure_order)
AWS_POOL = DeletionRules(_has_instance, _oldest_first)
"""The Auto Scaling group is only given the count, and knows nothing of Machines."""


class Pools:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._admission = Admission(manager, manager.pools)
        self._booting_since: dict[str, float] = {}
        self._annotated: set[str] = set()
        manager.machines.on_change.append(self._copy_annotation)

    async def reconcile(self, key: str) -> float | None:
        manager = self._manager
        if (pool := await self._admission.admit(key)) is None:
            return None
        template = manager.templates.items.get(f"{pool.metadata.namespace}/{pool.template_name}")
        if template is None:
            return None
        if template.status.get("infrastructureMachineKind"):
            machines = await self._match_machines(pool)
            ids = [machine.spec.provider_id for machine in machines if machine.spec.provider_id]
            await self._publish(pool, sorted(ids), len(machines))
            return None
        ids = self._resize_instances(pool)
        await self._publish(pool, ids, len(ids))
        return await self._boot_instances(pool, template, ids)

    def _copy_annotation(self, machine: Machine) -> None:
        """Azure's provider keeps its copy, so taking the annotation off again saves nothing."""
        meta = machine.metadata
        if machine.deleting:
            self._annotated.discard(meta.uid)
        elif DELETE_MACHINE in meta.annotations:
            self._annotated.add(meta.uid)
            pool = self._manager.owner(machine)
            # Such a Machine goes by name, even if the pool first meets it as a surplus.
            if pool and pool.infrastructure_kind == AZURE_POOL_KIND:
                self._manager.ledger.causes[meta.uid] = Cause.API

    async def _match_machines(self, pool: Group) -> list[Machine]:
        manager, is_azure = self._manager, pool.infrastructure_kind == AZURE_POOL_KIND
        for machine in manager.machines.under(f"MachinePool/{pool.metadata.key}"):
            if is_azure and machine.metadata.uid in self._annotated:
                await manager.delete_machine(machine, Cause.API)
        rules = AZURE_POOL if is_azure else AWS_POOL
        return await match_replicas(manager, "MachinePool", pool, Cause.SURPLUS, rules)

    def _resize_instances(self, pool: Group) -> list[str]:
        manager = self._manager
        ids = list(pool.spec.provider_ids)
        while len(ids) < pool.replicas and not manager.behaviour(pool).preflight_blocked:
            ids.append(provider_id(f"{pool.metadata.name}-{manager.suffix()}"))
        while len(ids) > pool.replicas:
            ids.pop(manager.rng.randrange(len(ids)))
        return ids

    async def _publish(self, pool: Group, ids: list[str], replicas: int) -> None:
        manager = self._manager
        if ids != pool.spec.provider_ids:
            await manager.update(manager.pools, pool, {"spec": {"providerIDList": ids}})
        nodes = [node for each in ids if (node := manager.nodes.items.get(node_name(each)))]
        ready = sum(node.ready for node in nodes)
        status = group_status(
            manager, pool, replicas=replicas, ready=ready, up_to_date=replicas, states={}
        )
        status["phase"] = phase(pool, ready)
        status["nodeRefs"] = [{"kind": "Node", "name": node.metadata.name} for node in nodes]
        await manager.report(manager.pools, pool, status)

    async def _boot_instances(
        self, pool: Group, template: Unstructured, ids: list[str]
    ) -> float | None:
        manager = self._manager
        await self._terminate_all_but(pool, ids)
        behaviour, now = manager.behaviour(pool), asyncio.get_running_loop().time()
        if behaviour.never_boots or behaviour.failure_message:
            return None
        waits_s = []
        for instance in ids:
            if node_name(instance) in manager.nodes.items:
                self._booting_since.pop(instance, None)
            elif (
                left_s := self._booting_since.setdefault(instance, now) + behaviour.boot_s - now
            ) > 0:
                waits_s.append(left_s)
            else:
                labels = synced_labels(dig(pool.spec.template, "metadata", "labels") or {})
                await boot_node(manager, instance, template, labels, _owner_marks(pool), taints=[])
        return min(waits_s, default=None)

    async def _terminate_all_but(self, pool: Group, ids: list[str]) -> None:
        manager, marks = self._manager, _owner_marks(pool).items()
        for node in list(manager.nodes.items.values()):
            instance, name = node.spec.provider_id, node.metadata.name
            if marks <= node.metadata.annotations.items() and instance not in ids:
                manager.ledger.causes[instance] = Cause.SURPLUS
                manager.ledger.record(pool.metadata.key, instance, instance, name)
                with suppress(NotFound):
                    await manager.workload.delete(NODES.path(name))


def _owner_marks(pool: Group) -> dict[str, str]:
    return {
        f"{GROUP}/cluster-namespace": pool.metadata.namespace,
        f"{GROUP}/owner-kind": "MachinePool",
        OWNER_NAME: pool.metadata.name,
    }
