"""Disruption budgets, and what is left of them as drains are planned."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from events.cluster import Budget, Pod
from events.shapes import REPLICA_INDEX, REPLICA_LABELS, REPLICA_NAME, Shape
from services.scheduling.matching import matches


class Allowances:
    def __init__(self, budgets: Iterable[Budget]) -> None:
        self._in_namespace: defaultdict[str, list[Budget]] = defaultdict(list)
        self._selects_replicas: set[str] = set()
        self._by_shape: dict[str, list[Budget]] = {}
        self._spent: dict[str, int] = {}
        for budget in budgets:
            namespace = budget.name.partition("/")[0]
            self._in_namespace[namespace].append(budget)
            if any(requirement.key in REPLICA_LABELS for requirement in budget.selector or ()):
                self._selects_replicas.add(namespace)

    def covering(self, pod: Pod, shape: Shape) -> list[Budget]:
        if shape.controller == "StatefulSet" and shape.namespace in self._selects_replicas:
            name = pod.name.partition("/")[2]
            own = {REPLICA_NAME: name, REPLICA_INDEX: name.rpartition("-")[2]}
            return self._matching(shape.namespace, shape.labels | own)
        if (found := self._by_shape.get(pod.shape)) is None:
            found = self._by_shape[pod.shape] = self._matching(shape.namespace, shape.labels)
        return found

    def permit(self, budget: Budget, pods: int) -> bool:
        """One node may need more than is allowed at once, and evict in turns. Two may not."""
        spent = self._spent.get(budget.name, 0)
        return spent + (pods if spent else 1) <= budget.allowed

    def is_untouched(self, budget: Budget) -> bool:
        return budget.name not in self._spent

    def spend(self, budget: Budget, pods: int) -> None:
        self._spent[budget.name] = self._spent.get(budget.name, 0) + pods

    def _matching(self, namespace: str, labels: Mapping[str, str]) -> list[Budget]:
        nearby = self._in_namespace.get(namespace, ())
        return [budget for budget in nearby if matches(budget.selector, labels)]
