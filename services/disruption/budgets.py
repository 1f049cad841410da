"""Disruption budgets, and what is left of them as drains are planned."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from events.cluster import Budget, Pod
from events.shapes import JOB_INDEX, REPLICA_INDEX, REPLICA_LABELS, REPLICA_NAME, Shape
from services.scheduling.matching import Label, labels_for, matches


class PdbTracker:
    def __init__(self, budgets: Iterable[Budget]) -> None:
        self._filed: defaultdict[tuple[str, Label], list[Budget]] = defaultdict(list)
        self._selects_replicas: set[str] = set()
        self._by_shape: dict[str, list[Budget]] = {}
        self._spent: dict[str, int] = {}
        for budget in budgets:
            namespace = budget.name.partition("/")[0]
            for label in labels_for(budget.selector):
                self._filed[namespace, label].append(budget)
            if any(requirement.key in REPLICA_LABELS for requirement in budget.selector or ()):
                self._selects_replicas.add(namespace)

    def covering(self, pod: Pod, shape: Shape) -> list[Budget]:
        if self.may_single_out(shape):
            guesses = _replica_labels(pod.name.partition("/")[2], shape.controller)
            each = (self._matching(shape.namespace, shape.labels | own) for own in guesses)
            return list(dict.fromkeys(chain.from_iterable(each)))
        if (found := self._by_shape.get(pod.shape)) is None:
            found = self._by_shape[pod.shape] = self._matching(shape.namespace, shape.labels)
        return found

    def may_single_out(self, shape: Shape) -> bool:
        """Whether pods of this one shape may be under different budgets."""
        is_numbered = shape.controller in ("StatefulSet", "Job")
        return is_numbered and shape.namespace in self._selects_replicas

    def permit(self, budget: Budget, pods: int) -> bool:
        """One node may need more than is allowed at once, and evict in turns. Two may not."""
        spent = self._spent.get(budget.name, 0)
        return spent + (pods if spent else 1) <= budget.allowed

    def is_untouched(self, budget: Budget) -> bool:
        return budget.name not in self._spent

    def spend(self, budget: Budget, pods: int) -> None:
        self._spent[budget.name] = self._spent.get(budget.name, 0) + pods

    def _matching(self, namespace: str, labels: Mapping[str, str]) -> list[Budget]:
        nearby = (self._filed.get((namespace, label), ()) for label in (None, *labels.items()))
        return [each for budgets in nearby for each in budgets if matches(each.selector, labels)]


def _replica_labels(pod: str, controller: str) -> list[dict[str, str]]:
    """What its shape leaves out, going by its name. That does not tell if a Job is indexed."""
    stem, _, last = pod.rpartition("-")
    if controller == "StatefulSet":
        return [{REPLICA_NAME: pod, REPLICA_INDEX: last}]
    index = stem.rpartition("-")[2]
    return [{}, {JOB_INDEX: index}] if index.isdigit() else [{}]
