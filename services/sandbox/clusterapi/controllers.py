"""Runs the controllers as separate, delayed loops, and says which change wakes which."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from services.kube.client import Kube
from services.kube.objects import Object
from services.sandbox.clusterapi.api import GROUP, Api, Group, Machine, Version, group_of
from services.sandbox.clusterapi.behaviour import Behaviour
from services.sandbox.clusterapi.deletions import Cause, Deletion
from services.sandbox.clusterapi.deployments import Deployments
from services.sandbox.clusterapi.machines import Machines
from services.sandbox.clusterapi.manager import Manager, deployment_of
from services.sandbox.clusterapi.sets import Sets
from services.sandbox.informer import Informer
from services.sandbox.wire import Node, Pod, timestamp
from services.sandbox.workqueue import Reconcile, WorkQueue


class ClusterApi:
    """Simulated MachineDeployment, MachineSet and Machine controllers."""

    def __init__(
        self,
        management: Kube,
        workload: Kube | None = None,
        *,
        version: Version = "v1beta2",
        group: str = GROUP,
        now: Callable[[], datetime],
        rng: random.Random,
        behaviour: Behaviour | None = None,
        watch_span_s: int = 3600,
        on_deletion: Callable[[Deletion], None] | None = None,
    ) -> None:
        self.api = Api(version, group)
        self.manager = manager = Manager(
            management, workload or management, self.api, now, rng, behaviour or Behaviour()
        )
        self.deletions = manager.ledger.deletions
        if on_deletion:
            manager.ledger.listeners.append(on_deletion)
        self._watch_span_s = watch_span_s
        self._queues = {
            informer: WorkQueue(partial(self._reconcile, informer, reconcile))
            for informer, reconcile in self._reconcilers().items()
        }
        self._reconciled_at: dict[tuple[Informer[Any], str], float] = {}
        self._machine_of_node: dict[str, str] = {}
        self._revisions: dict[str, int] = {}
        self._subscribe()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self.manager.informers:
                tasks.create_task(informer.run(self.manager.rng, self._watch_span_s))
            await self.synced()
            for queue in self._all_queues():
                tasks.create_task(queue.run())

    async def synced(self) -> None:
        for informer in self.manager.informers:
            await informer.synced.wait()

    def configure(self, group: str | None = None, **changes: Any) -> None:
        """Change fields of the `Behaviour` of the group "namespace/name", or of every group."""
        manager, overrides = self.manager, self.manager.overrides
        if group is None:
            manager.default = replace(manager.default, **changes)
        for key in list(overrides) if group is None else [group]:
            overrides[key] = replace(overrides.get(key, manager.default), **changes)
        self._wake_all(group)

    async def remediate(self, machine: str) -> None:
        """Delete the Machine "namespace/name" as a health check would: with no decrement."""
        if found := self.manager.machines.items.get(machine):
            await self.manager.delete_machine(found, Cause.REMEDIATION)

    def _reconcilers(self) -> dict[Informer[Any], Reconcile]:
        manager = self.manager
        return {
            manager.deployments: Deployments(manager).reconcile,
            manager.sets: Sets(manager).reconcile,
            manager.machines: Machines(manager).reconcile,
        }

    def _all_queues(self) -> list[WorkQueue]:
        return list(self._queues.values())

    async def _reconcile(
        self, informer: Informer[Any], reconcile: Reconcile, key: str
    ) -> float | None:
        if (item := informer.items.get(key)) is None:
            self._reconciled_at.pop((informer, key), None)
            return await reconcile(key)
        behaviour, now = self.manager.behaviour(item), asyncio.get_running_loop().time()
        last = self._reconciled_at.get((informer, key))
        if last is not None and (left_s := last + behaviour.reconcile_interval_s - now) > 0:
            return left_s
        self._reconciled_at[informer, key] = now
        again_s = await reconcile(key)
        if behaviour.status_write_s is None:
            return again_s
        await self.manager.report(informer, item, {"lastUpdated": timestamp(self.manager.now())})
        return min(behaviour.status_write_s, again_s or behaviour.status_write_s)

    def _subscribe(self) -> None:
        manager = self.manager
        manager.clusters.on_change.append(lambda _: self._wake_all())
        manager.templates.on_change.append(lambda _: self._wake_all())
        manager.deployments.on_change.append(self._deployment_changed)
        manager.sets.on_change.append(self._set_changed)
        manager.machines.on_arrival.append(self._record_if_deleted)
        manager.machines.on_change.append(self._machine_changed)
        manager.nodes.on_change.append(self._node_changed)
        manager.pods.on_change.append(self._pod_changed)

    def _wake(self, informer: Informer[Any], key: str) -> None:
        item: Object | None = informer.items.get(key)
        lag_s = self.manager.behaviour(item).reconcile_lag_s if item else 0
        self._queues[informer].add(key, lag_s * self.manager.rng.uniform(0.5, 1.5))

    def _wake_all(self, group: str | None = None) -> None:
        for informer in self._queues:
            for key, item in informer.items.items():
                if group is None or group_of(item) == group:
                    self._wake(informer, key)

    def _deployment_changed(self, deployment: Group) -> None:
        key = deployment.metadata.key
        self._wake(self.manager.deployments, key)
        if key not in self.manager.deployments.items:
            self._wake_all(key)

    def _set_changed(self, machine_set: Group) -> None:
        manager, key = self.manager, machine_set.metadata.key
        self._wake(manager.sets, key)
        if deployment := deployment_of(machine_set):
            self._wake(manager.deployments, deployment)
        # A set that comes, goes or is promoted changes which Machines are outdated or orphaned.
        if self._revisions.pop(key, None) != machine_set.revision or key not in manager.sets.items:
            self._wake_all(group_of(machine_set))
        if key in manager.sets.items:
            self._revisions[key] = machine_set.revision

    def _record_if_deleted(self, machine: Machine) -> None:
        if machine.deleting:
            meta = machine.metadata
            node = meta.name if meta.name in self.manager.nodes.items else machine.node_name
            self.manager.ledger.record(group_of(machine), meta.key, meta.uid, node, meta.finalizers)

    def _machine_changed(self, machine: Machine) -> None:
        manager, meta = self.manager, machine.metadata
        if meta.key in manager.machines.items:
            self._machine_of_node[meta.name] = meta.key
        else:
            self._machine_of_node.pop(meta.name, None)
        self._wake(manager.machines, meta.key)
        kind, _, owner = machine.owner.partition("/")
        if owner:
            self._wake(manager.pools if kind == "MachinePool" else manager.sets, owner)

    def _node_changed(self, node: Node) -> None:
        if machine := self._machine_of_node.get(node.metadata.name):
            self._wake(self.manager.machines, machine)

    def _pod_changed(self, pod: Pod) -> None:
        machines = self.manager.machines
        machine = machines.items.get(self._machine_of_node.get(pod.spec.node_name, ""))
        if machine and machine.deleting:
            self._wake(machines, machine.metadata.key)
