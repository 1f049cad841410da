"""Gathers ResourceSlices into pools. Only a pool's newest generation of slices counts."""

from collections.abc import Iterable
from typing import NamedTuple

from events.devices import ResourceSlice
from events.state import State


class Pool(NamedTuple):
    """The slices of a pool's newest generation."""

    driver: str
    name: str
    slices: list[ResourceSlice]

    @property
    def is_complete(self) -> bool:
        return len(self.slices) == self.slices[0].slice_count


def pools_of(state: State, slices: Iterable[ResourceSlice]) -> list[Pool]:
    pools: dict[tuple[str, str], Pool] = {}
    for each in slices:
        key = state.device_sets[each.device_set].content.driver, each.pool
        if (pool := pools.get(key)) is None or pool.slices[0].generation < each.generation:
            pools[key] = Pool(*key, [each])
        elif pool.slices[0].generation == each.generation:
            pool.slices.append(each)
    return list(pools.values())
