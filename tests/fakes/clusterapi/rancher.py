"""Rancher, which keeps each pool's quantity in its own Cluster, and applies it now and then."""

from collections.abc import Callable

from services.sandbox.clusterapi.api import RANCHER_POOL, Group, dig
from services.sandbox.clusterapi.manager import Manager
from services.sandbox.workqueue import WorkQueue

REAPPLY_S = 30


class Rancher:
    def __init__(self, manager: Manager) -> None:
        self.queue = WorkQueue(self._apply)
        self.on_reset: list[Callable[[str], None]] = []
        """Called with a MachineDeployment whose replicas were written behind Rancher's back."""
        self._manager = manager
        self._quantities: dict[str, int] = {}
        self._changed: set[str] = set()
        manager.deployments.on_change.append(self._notice)

    def set_quantity(self, key: str, quantity: int) -> None:
        """As a person does in Rancher. A pool has the name of its MachineDeployment."""
        if self._quantities.get(key, quantity) != quantity:
            self._quantities[key] = quantity
            self._changed.add(key)
            self.queue.add(key, self._manager.default.reconcile_lag_s)

    def admit_scale(self, key: str, replicas: int) -> None:
        """Its webhook on the scale subresource, which finds the pool by a label."""
        if (group := self._manager.deployments.items.get(key)) and (pool := _pool_of(group)):
            self.set_quantity(pool, replicas)

    def _notice(self, group: Group) -> None:
        key = group.metadata.key
        if _pool_of(group) != key:
            return
        if self._quantities.setdefault(key, group.replicas) != group.replicas:
            self.queue.add(key, REAPPLY_S)

    async def _apply(self, key: str) -> None:
        manager = self._manager
        group = manager.deployments.items.get(key)
        if group and group.replicas != self._quantities[key]:
            change = {"spec": {"replicas": self._quantities[key]}}
            await manager.update(manager.deployments, group, change)
            for listener in () if key in self._changed else self.on_reset:
                listener(key)
        self._changed.discard(key)


def _pool_of(group: Group) -> str:
    name = dig(group.spec.template, "metadata", "labels", RANCHER_POOL)
    return f"{group.metadata.namespace}/{name}" if name else ""
