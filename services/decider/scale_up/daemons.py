"""DaemonSets' pods as they will be once admitted, which a template does not show."""

from collections import Counter

from msgspec.structs import replace

from events.cluster import DaemonSet
from events.state import State
from services.scheduling.kinds import Kind
from services.scheduling.snapshot import Snapshot


def admitted_requests(state: State, snapshot: Snapshot, daemon_set: DaemonSet) -> dict[str, int]:
    requests = Counter(daemon_set.shape.requests)
    if living := [
        kind for kind in snapshot.daemons.get(daemon_set.name, ()) if not kind.terminating
    ]:
        # Only a real pod shows what webhooks add.
        usual = max(
            living, key=lambda kind: (len(snapshot.homes[kind]), sorted(kind.requests.items()))
        )
        return dict(requests | Counter(usual.shape.requests))
    for resource, default in _defaults(state, daemon_set.shape.namespace).items():
        if (containers := daemon_set.unsized.get(resource)) is not None:
            requests[resource] = max(default, requests[resource] + default * containers)
    if runtime := state.runtime_classes.get(daemon_set.runtime_class):
        requests.update(runtime.requests)
    return dict(requests)


def daemon_kind(snapshot: Snapshot, daemon_set: DaemonSet, requests: dict[str, int]) -> Kind:
    shape = replace(daemon_set.shape, requests=requests)
    return snapshot.catalog.kind(shape.name, shape)


def _defaults(state: State, namespace: str) -> Counter[str]:
    defaults: Counter[str] = Counter()
    for limit_range in state.limit_ranges.values():
        if limit_range.name.partition("/")[0] == namespace:
            defaults |= Counter(limit_range.requests)
    return defaults
