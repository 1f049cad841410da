"""The MachineSet controller, and with it the order in which surplus Machines are chosen."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from services.sandbox.clusterapi.admission import Admission
from services.sandbox.clusterapi.api import (
    CLONED_FROM,
    CLUSTER_NAME,
    DELETE_MACHINE,
    DISABLE_CREATE,
    MACHINE_FINALIZER,
    POOL_NAME,
    SET_NAME,
    Group,
    Machine,
    dig,
)
from services.sandbox.clusterapi.deletions import Cause
from services.sandbox.clusterapi.manager import Manager, deployment_of
from services.sandbox.clusterapi.status import group_status
from services.sandbox.wire import Json

UPDATING_IN_PLACE = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress"


class DeletionRules(NamedTuple):
    """Which Machines an owner counts, and in which order it deletes a surplus."""

    counts: Callable[[Machine], bool]
    order: Callable[[Sequence[Machine], str], list[Machine]]
    """Sorts Machines by the owner's deletion order, with the first to be deleted first."""


def in_deletion_order(machines: Sequence[Machine], order: str) -> list[Machine]:
    def rank(machine: Machine) -> tuple[object, ...]:
        meta = machine.metadata
        urgent = (
            machine.deleting,
            DELETE_MACHINE in meta.annotations,
            UPDATING_IN_PLACE in meta.annotations,
            not machine.healthy,
        )
        if any(urgent):
            return urgent.index(True), 0, meta.name
        return len(urgent), by_age(machine, order), meta.name

    return sorted(machines, key=rank)


def by_age(machine: Machine, order: str) -> float:
    made = machine.metadata.creation_timestamp
    return {"Oldest": 1, "Newest": -1}.get(order, 0) * (made.timestamp() if made else 0)


UPSTREAM = DeletionRules(lambda _: True, in_deletion_order)
"""A deleting Machine counts, so it is replaced only once it has gone, and absorbs a decrement."""


class Sets:
    """Reconciles MachineSets."""

    rules = UPSTREAM

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._admission = Admission(manager, manager.sets)

    async def reconcile(self, key: str) -> None:
        manager = self._manager
        if (machine_set := await self._admission.admit(key)) is None:
            return
        deployment = deployment_of(machine_set)
        if deployment and deployment not in manager.deployments.items:
            await manager.management.delete(manager.sets.path(machine_set))
            return
        superseded = manager.is_superseded(machine_set)
        cause = Cause.OLD_SET_SURPLUS if superseded else Cause.SURPLUS
        machines = await match_replicas(manager, "MachineSet", machine_set, cause, self.rules)
        await manager.report(
            manager.sets, machine_set, self.status(machine_set, machines, superseded)
        )

    def status(self, machine_set: Group, machines: list[Machine], superseded: bool) -> Json:
        return group_status(
            self._manager,
            machine_set,
            replicas=len(machines),
            ready=sum(machine.healthy and not machine.deleting for machine in machines),
            up_to_date=0 if superseded else sum(not each.has_other_kubelet for each in machines),
            states={},
        )


async def match_replicas(
    manager: Manager, kind: str, owner: Group, cause: Cause, rules: DeletionRules
) -> list[Machine]:
    """Make or delete Machines, and return those that count afterwards."""
    cache = manager.machines
    owned = f"{kind}/{owner.metadata.key}"
    machines = list(filter(rules.counts, cache.under(owned)))
    surplus = len(machines) - owner.replicas
    if surplus > 0:
        chosen = rules.order(machines, owner.deletion_order)[:surplus]
        for machine in chosen:
            if not machine.deleting:
                await manager.delete_machine(machine, cause)
        keys = [machine.metadata.key for machine in chosen]
        await cache.catch_up(
            lambda: all(k not in cache.items or cache.items[k].deleting for k in keys)
        )
    elif surplus < 0 and _may_create(manager, owner):
        made: list[str] = []
        try:
            for _ in range(-surplus):
                made.append(await _create_machine(manager, kind, owner))
        finally:
            await cache.catch_up(lambda: all(key in cache.items for key in made))
    return list(filter(rules.counts, cache.under(owned)))


def _may_create(manager: Manager, owner: Group) -> bool:
    blocked = manager.behaviour(owner).preflight_blocked
    return not blocked and DISABLE_CREATE not in owner.metadata.annotations


async def _create_machine(manager: Manager, kind: str, owner: Group) -> str:
    api, namespace, template = manager.api, owner.metadata.namespace, owner.spec.template
    name = f"{owner.metadata.name}-{manager.suffix()}"
    body = {
        "apiVersion": api.api_version,
        "kind": "Machine",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": {
                **(dig(template, "metadata", "labels") or {}),
                CLUSTER_NAME: owner.spec.cluster_name,
                POOL_NAME if kind == "MachinePool" else SET_NAME: owner.metadata.name,
            },
            "annotations": {
                **(dig(template, "metadata", "annotations") or {}),
                CLONED_FROM: owner.template_name,
            },
            "finalizers": [MACHINE_FINALIZER],
            "ownerReferences": api.controlled_by(kind, owner),
        },
        "spec": {
            **template.get("spec", {}),
            "infrastructureRef": api.infrastructure_ref(name, namespace, "SandboxMachine"),
        },
    }
    return (await manager.management.create(api.machines.path(f"{namespace}/"), body)).key
