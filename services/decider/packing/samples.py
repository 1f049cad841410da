"""Packs very many pod classes: nodes are chosen for a few average pods, and given real ones."""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from services.decider.packing.problem import PackedNodes, PackingProblem, Reals

Members = NDArray[np.intp]
"""Pod classes, by their place in the problem."""

MOST_SIZES = 32
"""Pods that may use the same kinds of node are sorted into this many sizes."""


def similar_classes(problem: PackingProblem, counts: Reals) -> list[Members]:
    """Splits the classes into sets of about one size, each with an option that admits them all."""
    peers = np.arange(problem.peer_sets.max() + 1)[:, None] == problem.peer_sets
    usable = np.packbits(peers.astype(np.float32) @ problem.admits > 0, axis=0)
    shares = problem.requests / np.maximum(problem.room.mean(axis=1), 1)[:, None]
    found: list[Members] = []
    for kind in _alike(usable, np.arange(len(counts))):
        is_small = len(kind) <= 2 * MOST_SIZES
        for members in kind[:, None] if is_small else _by_size(shares, counts, kind):
            is_admitted = problem.admits[:, members].all(axis=1).any()
            found += [members] if is_admitted else _alike(problem.admits, members)
    return found


def averaged(
    problem: PackingProblem, counts: Reals, sets: list[Members]
) -> tuple[PackingProblem, Reals]:
    """The same problem with one class for each set, of the set's mean size."""
    order, starts = np.concatenate(sets), np.cumsum([0, *map(len, sets)])[:-1]
    totals = np.add.reduceat(counts[order], starts)

    def mean(values: Reals) -> Reals:
        return np.add.reduceat((values * counts)[..., order], starts, axis=-1) / totals

    admits = np.logical_and.reduceat(problem.admits[:, order], starts, axis=1)
    requests, worths = mean(problem.requests), mean(problem.worths)
    return problem._replace(requests=requests, worths=worths, admits=admits), totals


class RealPods:
    """Fills the nodes of a plan for average pods, and so takes the real pods off `left`."""

    def __init__(self, problem: PackingProblem, counts: Reals, sets: list[Members]) -> None:
        self._problem, self.left = problem, counts.copy()
        self._requests: list[list[float]] = problem.requests.T.tolist()
        self._queues: list[list[int]] = [members[::-1].tolist() for members in sets]
        self._smallest = problem.requests.min(axis=1)

    def fill(self, plan: list[PackedNodes], worths: Reals, enough: float) -> Iterator[PackedNodes]:
        """Leaves out the nodes that real pods fill to less than `enough` of their planned worth.

        `worths` are the average pods'. The first node is always kept, so that each round gains.
        """
        is_first = True
        for option, pattern, times in plan:
            planned = sum(worths[each] * pods for each, pods in pattern.items())
            for _ in range(times):
                pods = self._one_node(option, sorted(pattern.items(), key=lambda e: -worths[e[0]]))
                worth = sum(self._problem.worths[each] * count for each, count in pods.items())
                if not pods or (worth < planned * enough and not is_first):
                    self.left[list(pods)] += list(pods.values())
                    break
                is_first = False
                yield PackedNodes(option, pods, 1)

    def _one_node(self, option: int, pattern: list[tuple[int, int]]) -> dict[int, int]:
        free: list[float] = self._problem.room[:, option].tolist()
        pods: dict[int, int] = {}

        def take(pod_class: int) -> bool:
            rest = [has - asks for has, asks in zip(free, self._requests[pod_class], strict=True)]
            if fits := min(rest) >= 0:
                free[:] = rest
                self.left[pod_class] -= 1
                pods[pod_class] = pods.get(pod_class, 0) + 1
            return fits

        for place, wanted in pattern:
            queue = self._queues[place]
            for _ in range(wanted):
                while queue and not self.left[queue[-1]]:
                    queue.pop()
                if not (queue and take(queue[-1])):
                    break
        while (filler := self._largest_that_fits(option, np.array(free))) is not None:
            take(filler)
        return pods

    def _largest_that_fits(self, option: int, free: Reals) -> int | None:
        """Real pods differ from their average, so they leave gaps that the plan did not have."""
        problem = self._problem
        if (free < self._smallest).any():
            return None
        fits = problem.admits[option] & (self.left > 0)
        for requests, amount in zip(problem.requests, free, strict=True):
            fits &= requests <= amount
        best = int((problem.worths * fits).argmax())
        return best if fits[best] else None


def _alike(columns: NDArray[np.generic], members: Members) -> list[Members]:
    """Splits the members into those whose columns are equal."""
    sets: dict[bytes, list[int]] = {}
    for member, column in zip(members.tolist(), columns.T[members], strict=True):
        sets.setdefault(column.tobytes(), []).append(member)
    return [np.array(each, np.intp) for each in sets.values()]


def _by_size(shares: Reals, counts: Reals, kind: Members) -> list[Members]:
    """Again and again, the set whose pods differ most is cut where they differ most."""

    def entry(members: Members) -> tuple[float, int, Members, NDArray[np.bool_]]:
        weights = counts[members]
        means = (shares[:, members] * weights).sum(axis=1) / weights.sum()
        offsets = shares[:, members] - means[:, None]
        spreads = (offsets**2 * weights).sum(axis=1)
        is_large = offsets[spreads.argmax()] > 0
        can_be_cut = is_large.any() and not is_large.all()
        return -float(spreads.sum()) * can_be_cut, int(members[0]), members, is_large

    heap = [entry(kind)]
    while len(heap) < MOST_SIZES and heap[0][0] < 0:
        *_, members, is_large = heapq.heappop(heap)
        heapq.heappush(heap, entry(members[is_large]))
        heapq.heappush(heap, entry(members[~is_large]))
    return [members for _, _, members, _ in heap]
