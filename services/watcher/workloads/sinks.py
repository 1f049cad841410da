"""Where the watches of HPAs and of their targets put what they see."""

from collections.abc import Callable

import structlog

from events.workloads import Ref
from services.kube.objects import Meta, Object
from services.kube.workloads.hpas import Hpa, WireHpa, read_hpa
from services.kube.workloads.marks import LABEL
from services.kube.workloads.rest_mapper import RestMapping

REFUSALS_TO_BELIEVE = 3
"""An API server that is starting refuses everything for a moment."""

logger = structlog.get_logger()


class HpaSink:
    """Keeps every HPA by its target, since any HPA may share a target with one that opts in."""

    def __init__(self, on_change: Callable[[Ref], None], on_listed: Callable[[], None]) -> None:
        self.of: dict[Ref, dict[str, Hpa]] = {}
        self._all: dict[str, Hpa] = {}
        self._on_change = on_change
        self._on_listed = on_listed

    def put(self, item: WireHpa) -> None:
        key, hpa = item.metadata.key, read_hpa(item)
        if self._all.get(key) != hpa:
            self.drop(key)
            self._all[key] = self.of.setdefault(hpa.target, {})[key] = hpa
            self._on_change(hpa.target)

    def drop(self, key: str) -> None:
        if hpa := self._all.pop(key, None):
            del self.of[hpa.target][key]
            if not self.of[hpa.target]:
                del self.of[hpa.target]
            self._on_change(hpa.target)

    def reject(self, key: str, why: str) -> None:
        logger.warning("set aside", source="hpas", name=key, why=why)
        self.drop(key)

    def keep_only(self, keys: set[str]) -> None:
        for key in [key for key in self._all if key not in keys]:
            self.drop(key)
        self._on_listed()


class TargetSink:
    """Queues a target of one kind to be read again when it may have changed.

    It keeps nothing of the thousands of objects that never opt in.
    """

    def __init__(self, mapping: RestMapping, enqueue: Callable[[Ref, bool], None]) -> None:
        self.is_denied = False
        self._refusals_to_doubt = 0
        """Zero until the kind is listed: a target that cannot be listed must not sleep."""
        self._mapping = mapping
        self._enqueue = enqueue
        self._read: dict[str, object] = {}

    def note(self, meta: Meta) -> None:
        self._read[meta.key] = self._fingerprint(meta)

    def forget(self, ref: Ref) -> None:
        self._read.pop(f"{ref.namespace}/{ref.name}", None)

    def put(self, item: Object) -> None:
        meta = item.metadata
        if self._read.get(meta.key) != self._fingerprint(meta):
            self._enqueue(self._ref(meta.key), LABEL in meta.labels)

    def drop(self, key: str) -> None:
        self._enqueue(self._ref(key), False)

    def reject(self, key: str, why: str) -> None:
        self.drop(key)

    def keep_only(self, keys: set[str]) -> None:
        self._refusals_to_doubt = REFUSALS_TO_BELIEVE - 1
        self._set_denied(False)
        for key in [key for key in self._read if key not in keys]:
            self.drop(key)

    def refuse(self) -> None:
        self._refusals_to_doubt -= 1
        self._set_denied(self._refusals_to_doubt < 0)

    def _set_denied(self, is_denied: bool) -> None:
        if is_denied != self.is_denied:
            self.is_denied = is_denied
            for key in list(self._read):
                self.drop(key)

    def _ref(self, key: str) -> Ref:
        return Ref(self._mapping.group, self._mapping.kind, *key.rpartition("/")[::2])

    def _fingerprint(self, meta: Meta) -> object:
        if self._mapping.group != "apps":
            return meta.resource_version  # A custom resource's selector is in its status.
        return meta.uid, meta.generation, meta.deletion_timestamp, meta.labels.get(LABEL)
