"""Where a volume of some size can still be made, by the capacity that storage drivers publish."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from events.cluster import StorageCapacity, VolumeClaim
from events.shapes import NODE_NAME, Requirement, Selector
from events.state import State
from services.scheduling.matching import Terms
from services.scheduling.node_labels import UNNAMED

_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}


class StoragePools:
    """The CSIStorageCapacities of each StorageClass whose driver has the scheduler heed them."""

    def __init__(self, state: State) -> None:
        classes = state.storage_classes.values()
        self._pools: dict[str, list[StorageCapacity]] = {
            each.name: [] for each in classes if each.driver in state.capacity_drivers
        }
        for pool in sorted(state.storage_capacities.values(), key=lambda each: each.largest):
            self._pools.get(pool.storage_class, []).append(pool)
        self._terms: dict[tuple[str, int, tuple[str, ...]], list[Terms]] = {}

    def terms_for(self, claim: VolumeClaim, arriving: tuple[str, ...] = ()) -> list[Terms]:
        """A node must match each of these for the claim's volume to be made there.

        A new node, or one of those `arriving`, has yet to publish its own pool. It is taken to have
        room, unless a pool that it is known to use has none.
        """
        if not claim.size or (pools := self._pools.get(claim.storage_class)) is None:
            return []
        full = bisect_left(pools, claim.size, key=lambda each: each.largest)
        if (key := (claim.storage_class, full, arriving)) not in self._terms:
            roomy = tuple(_joined(pool.nodes for pool in pools[full:]))
            is_new = (Requirement(NODE_NAME, "In", (UNNAMED, *arriving)),)
            outside = (_negated(each) for each in _joined(pool.nodes for pool in pools[:full]))
            self._terms[key] = [(*roomy, is_new), *((*roomy, *terms) for terms in outside)]
        return self._terms[key]


def _joined(selectors: Iterable[Selector]) -> Iterator[Selector]:
    """Selectors that differ only in one label's value become one, as there is one for each node."""
    selectors = list(selectors)
    values = defaultdict[str, set[tuple[str, ...]]](set)
    for requirement in (each for selector in selectors for each in selector):
        values[requirement.key].add(requirement.values)
    joined = defaultdict[tuple[Selector, str], list[str]](list)
    for selector in selectors:
        if varying := _most_varied(selector, values):
            joined[tuple(each for each in selector if each != varying), varying.key] += (
                varying.values
            )
        else:
            yield selector or (Requirement(NODE_NAME, "Exists"),)
    for (rest, key), found in joined.items():
        yield (*rest, Requirement(key, "In", tuple(found)))


def _most_varied(selector: Selector, values: dict[str, set[tuple[str, ...]]]) -> Requirement | None:
    named = (each for each in selector if each.operator == "In")
    return max(named, key=lambda each: len(values[each.key]), default=None)


def _negated(selector: Sequence[Requirement]) -> Terms:
    return tuple(
        (Requirement(each.key, _OPPOSITE.get(each.operator, ""), each.values),) for each in selector
    )
