"""Which PodDisruptionBudgets cover a pod, and which its eviction would count against."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from events.cluster import Budget, Pod, PodHealth, PodPhase
from events.shapes import JOB_INDEX, REPLICA_INDEX, REPLICA_LABELS, REPLICA_NAME, Shape
from services.scheduling.matching import Label, labels_for, matches


class BudgetIndex:
    """Finds PodDisruptionBudgets by a pod's labels, without trying each one."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        self._by_label: defaultdict[tuple[str, Label], list[Budget]] = defaultdict(list)
        self._selects_replicas: set[str] = set()
        self._by_shape: dict[str, list[Budget]] = {}
        for budget in budgets:
            namespace = budget.name.partition("/")[0]
            for label in labels_for(budget.selector):
                self._by_label[namespace, label].append(budget)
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

    def charged_for(self, pod: Pod, shape: Shape) -> list[Budget]:
        """The budgets that must allow a disruption for the Eviction API to evict the pod."""
        if ignores_budgets(pod):
            return []
        covering = self.covering(pod, shape)
        if pod.health is PodHealth.UNREADY and len(covering) == 1 and covering[0].frees_unready:
            return []
        return covering

    def may_single_out(self, shape: Shape) -> bool:
        """Whether replicas of this one shape may be under different PodDisruptionBudgets."""
        is_numbered = shape.controller in ("StatefulSet", "Job")
        return is_numbered and shape.namespace in self._selects_replicas

    def _matching(self, namespace: str, labels: Mapping[str, str]) -> list[Budget]:
        indexed = (self._by_label.get((namespace, label), ()) for label in (None, *labels.items()))
        return [each for budgets in indexed for each in budgets if matches(each.selector, labels)]


def ignores_budgets(pod: Pod) -> bool:
    """Whether the Eviction API evicts the pod without even looking for its budgets."""
    return pod.phase is not PodPhase.BOUND or pod.health is PodHealth.PENDING


def _replica_labels(pod: str, controller: str) -> list[dict[str, str]]:
    """Guesses a replica's own labels from its name, which does not tell if a Job is indexed."""
    stem, _, last = pod.rpartition("-")
    if controller == "StatefulSet":
        return [{REPLICA_NAME: pod, REPLICA_INDEX: last}]
    index = stem.rpartition("-")[2]
    return [{}, {JOB_INDEX: index}] if index.isdigit() else [{}]
