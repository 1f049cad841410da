"""Which pending pods are one class to a scale-up: those that differ only in unselected labels."""

from collections.abc import Hashable, Iterable

from events.shapes import Shape
from services.scheduling.pod_classes import LabelTest, selected_by
from services.scheduling.snapshot import Snapshot


class Likeness:
    """Gives two shapes the same key if no affinity or spread rule could tell their pods apart."""

    def __init__(self, snapshot: Snapshot, unplaced: Iterable[Shape]) -> None:
        """`unplaced` are the shapes of all pods that may be placed and are on no node."""
        self._classes, self._by_running = snapshot.classes, snapshot.index.selected
        self._by_unplaced = frozenset[LabelTest]().union(*map(selected_by, unplaced))

    def key(self, name: str, shape: Shape) -> Hashable:
        unlabelled = self._classes.unlabelled(name, shape)
        if not (self._by_running or self._by_unplaced):
            return unlabelled
        labels = frozenset(filter(None, map(self._as_selected, shape.labels.items())))
        return (unlabelled, labels) if labels else unlabelled

    def _as_selected(self, label: tuple[str, str]) -> LabelTest | None:
        for test in (label, (label[0], None)):
            if test in self._by_running or test in self._by_unplaced:
                return test
        return None
