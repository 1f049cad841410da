"""Logs a pod's health only while it matters: under a PodDisruptionBudget, or once it stays bad.

Every pod is pending and then unready as it starts, so logging all would add two changes for each.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec.structs import replace

from events.cluster import Budget, Pod, PodHealth
from events.observations import NamedShape
from events.pod_roles import is_replica
from services.cluster.budgets import BudgetIndex
from services.kube.pods import WireBudget, WirePod, budget_fact
from services.watcher.tables import Table

FEWEST_CHANGES = 1000
"""How many unhealthy pods are seen before those that have gone are forgotten."""
LASTING = timedelta(minutes=1)
"""A replica that is unhealthy at two looks this far apart is no cover for the others."""


class CoveredHealth:
    """Holds back the health of pods that no budget covers, until one does or the fault lasts."""

    def __init__(
        self,
        budgets: Table[Budget],
        shapes: Table[NamedShape],
        pods: Table[Pod],
        pod_of: Callable[[WirePod], Pod | None],
    ) -> None:
        self._budgets, self._shapes, self._pods, self._pod_of = budgets, shapes, pods, pod_of
        self._index: BudgetIndex | None = None
        self._held_back: dict[str, PodHealth] = {}
        self._changes_left = FEWEST_CHANGES
        self._suspects: dict[str, None] = {}
        """The pods that have been held back since the last look."""
        self._looked_at: datetime | None = None

    def pod_of(self, wire: WirePod) -> Pod | None:
        self._held_back.pop(wire.metadata.key, None)
        if (pod := self._pod_of(wire)) is None or pod.health is PodHealth.READY:
            self._suspects.pop(wire.metadata.key, None)
            return pod
        if (known := self._pods.latest(pod.name)) and known.health is not PodHealth.READY:
            return pod
        self._forget_gone()
        if self._index is None:
            names = {*self._budgets.logged, *self._budgets.pending}
            self._index = BudgetIndex(filter(None, map(self._budgets.latest, names)))
        if self._covers(self._index, pod):
            return pod
        self._held_back[pod.name] = pod.health
        return replace(pod, health=PodHealth.READY)

    def log_lasting(self, now: datetime) -> None:
        if self._looked_at and abs(now - self._looked_at) < LASTING:
            return
        for name in self._suspects:
            if name in self._held_back and (pod := self._pods.latest(name)):
                named = self._shapes.latest(pod.shape)
                if named and is_replica(named.shape):
                    self._pods.put(replace(pod, health=self._held_back.pop(name)))
        self._suspects, self._looked_at = dict.fromkeys(self._held_back), now

    def budget_of(self, wire: WireBudget) -> Budget:
        budget = budget_fact(wire)
        known = self._budgets.latest(budget.name)
        if known is None or known.selector != budget.selector:
            self._index, alone = None, BudgetIndex((budget,))
            prefix = f"{wire.metadata.namespace}/"
            for name in [name for name in self._held_back if name.startswith(prefix)]:
                if (pod := self._pods.latest(name)) and self._covers(alone, pod):
                    self._pods.put(replace(pod, health=self._held_back.pop(name)))
        return budget

    def _covers(self, budgets: BudgetIndex, pod: Pod) -> bool:
        named = self._shapes.latest(pod.shape)
        return named is not None and bool(budgets.covering(pod, named.shape))

    def _forget_gone(self) -> None:
        """The index goes too, since it remembers shapes and deleted budgets."""
        self._changes_left -= 1
        if self._changes_left < 0:
            held_back = self._held_back.items()
            self._held_back = {name: each for name, each in held_back if self._pods.latest(name)}
            self._index, self._changes_left = None, FEWEST_CHANGES + len(self._held_back)
