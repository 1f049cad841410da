"""How a MachineDeployment splits its replicas across MachineSets.

It sees only counts. That is why a decrement cannot be aimed at a Machine, or even at a set.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from services.sandbox.wire import Json


class Counts(NamedTuple):
    """The replicas and Machines of one MachineSet."""

    wanted: int
    existing: int
    """Deleting Machines included."""
    available: int
    deleting: int = 0


class Limits(NamedTuple):
    """A rollout's maxSurge and maxUnavailable, in Machines."""

    surge: int
    unavailable: int


def limits(strategy: Json, replicas: int) -> Limits:
    if strategy.get("type") == "OnDelete":
        return Limits(0, 0)
    rolling = strategy.get("rollingUpdate", {})
    surge = math.ceil(_scaled(rolling.get("maxSurge", 1), replicas))
    unavailable = math.floor(_scaled(rolling.get("maxUnavailable", 0), replicas))
    return Limits(surge, min(unavailable if surge or unavailable else 1, replicas))


def rolling_update(replicas: int, old: Sequence[Counts], new: Counts, allowed: Limits) -> list[int]:
    """Each set's next size. Here and below, sets are given oldest first, and the new one last."""
    new_size = _new_size(replicas, old, new, allowed.surge)
    sizes = [counts.wanted for counts in old]
    min_available = replicas - allowed.unavailable
    new_available = min(new.available, new_size)
    budget = sum(sizes) + new_available - min_available
    # Unavailable replicas go first, since losing them costs no availability.
    sizes = _shrunk(sizes, [max(c.wanted - c.available, 0) for c in old], budget)
    available = sum(min(size, c.available) for size, c in zip(sizes, old, strict=True))
    return [*_shrunk(sizes, sizes, available + new_available - min_available), new_size]


def on_delete(replicas: int, old: Sequence[Counts], new: Counts) -> list[int]:
    new_size = _new_size(replicas, old, new, surge=0) if old else replicas
    sizes = [min(counts.wanted, counts.existing - counts.deleting) for counts in old]
    return [*_shrunk(sizes, sizes, sum(sizes) + new_size - replicas), new_size]


def while_paused(replicas: int, sets: Sequence[Counts], allowed: Limits) -> list[int]:
    sizes = [counts.wanted for counts in sets]
    active = [index for index, size in enumerate(sizes) if size]
    if len(active) <= 1 or sets[-1].wanted == sets[-1].available == replicas:
        only = active[0] if len(active) == 1 else len(sets) - 1
        return [replicas if index == only else 0 for index in range(len(sets))]
    total = replicas + allowed.surge if replicas else 0
    shares = [size * total // sum(sizes) for size in sizes]
    shares[max(active, key=lambda index: (sizes[index], index))] += total - sum(shares)
    return shares


def _new_size(replicas: int, old: Sequence[Counts], new: Counts, surge: int) -> int:
    held = sum(max(counts.wanted, counts.existing) for counts in (*old, new))
    return min(replicas, new.wanted + max(replicas + surge - held, 0))


def _shrunk(sizes: Sequence[int], caps: Sequence[int], budget: int) -> list[int]:
    shrunk = []
    for size, cap in zip(sizes, caps, strict=True):
        taken = max(min(cap, budget), 0)
        budget -= taken
        shrunk.append(size - taken)
    return shrunk


def _scaled(amount: int | str, replicas: int) -> float:
    return int(amount.removesuffix("%")) * replicas / 100 if isinstance(amount, str) else amount
