"""Translates pods and expansion options into a packing problem, and its answer into batches."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from events.settings import Settings
from services.cluster.limits import RemainingLimits
from services.cluster.prices import worth_of
from services.decider.packing.mix import cheapest_mix
from services.decider.packing.problem import PackingProblem
from services.decider.scale_up.options import ExpansionOption
from services.decider.scale_up.suitability import Suitability
from services.scheduling.simulation import PodCounts

POD_SLOT = {"cpu": 10}
"""What a pod is worth just for being one, since even an empty one takes a slot."""
LEAST_WORTH = 1e-12
"""The packer divides by each pod's worth, which the configured rates could make zero."""


class NodeBatch(NamedTuple):
    """`times` new nodes from any of some equivalent options, each holding these pods."""

    options: list[ExpansionOption]
    pods: PodCounts
    times: int


class Packer:
    """Some pods, ready to be packed onto the nodes of any choice of options."""

    def __init__(
        self,
        pod_counts: PodCounts,
        suitability: Suitability,
        limits: RemainingLimits,
        settings: Settings,
        is_hinted: bool,
    ) -> None:
        self._suitability, self._limits, self._is_hinted = suitability, limits, is_hinted
        suits = suitability.suits(pod_counts)
        is_suited = np.asarray(suits.any(axis=0))
        self._classes = classes = list(compress(pod_counts, is_suited.tolist()))
        self._counts = np.array([pod_counts[each] for each in classes], np.float64)
        self._suits = suits[:, is_suited]
        resources = sorted({resource for each in classes for resource in each.requests})
        requests = [[each.requests.get(name, 0) for each in classes] for name in resources]
        self._requests = np.array(requests, np.float64).reshape(len(resources), len(classes))
        self._room = np.array([suitability.room(name) for name in resources], np.float64)
        rates = np.array([worth_of({name: 1}, settings) for name in resources])
        slot = max(worth_of(POD_SLOT, settings), LEAST_WORTH)
        self._worths = (rates[:, None] * self._requests).sum(axis=0) + slot
        if any(each.claims for each in classes):
            self._add_devices()

    def _add_devices(self) -> None:
        from services.scheduling.devices.shares import as_resources

        template_nodes = [option.template_node for option in self._suitability.options]
        requests, room = as_resources(template_nodes, [each.claims for each in self._classes])
        self._requests = np.vstack((self._requests, requests))
        self._room = np.vstack((self._room, room))

    def useful(self, options: Sequence[ExpansionOption]) -> list[ExpansionOption]:
        """The options that suit any of the pods."""
        is_useful = np.asarray(self._suits[self._suitability.rows(options)].any(axis=1))
        return [option for option, keep in zip(options, is_useful, strict=True) if keep]

    def equivalent(
        self, options: Sequence[ExpansionOption], by_max_increase: bool = False
    ) -> list[list[ExpansionOption]]:
        """Splits the options into sets within which these pods would see no difference."""
        sets: dict[object, list[ExpansionOption]] = {}
        for option, row in zip(options, self._suitability.rows(options).tolist(), strict=True):
            room, suits = self._room[:, row].tobytes(), self._suits[row].tobytes()
            footprint = frozenset(option.group.footprint.items())
            most = option.max_increase if by_max_increase else 0
            sets.setdefault((option.price, room, suits, footprint, most), []).append(option)
        return list(sets.values())

    def batches(self, options: Sequence[ExpansionOption], thorough: bool = True) -> list[NodeBatch]:
        equivalents, left = self.equivalent(options), self._limits.left
        distinct = [same[0] for same in equivalents]
        rows = self._suitability.rows(distinct)
        columns = np.flatnonzero(self._suits[rows].any(axis=0))
        classes = [self._classes[column] for column in columns.tolist()]
        resources = self._requests[:, columns].any(axis=1)
        room = self._room[resources][:, rows]
        placements = {pod_class.placement: pod_class for pod_class in classes}.values()
        footprints = [[each.group.footprint.get(name, 0) for each in distinct] for name in left]
        problem = PackingProblem(
            requests=self._requests[resources][:, columns],
            worths=self._worths[columns],
            room=room,
            prices=np.array([option.price for option in distinct]),
            admits=self._suits[rows][:, columns],
            peer_sets=_numbered(
                np.hstack((self._suitability.by_labels(placements)[rows], room.T > 0))
            ),
            max_increase=np.array(
                [sum(o.max_increase for o in same) for same in equivalents], float
            ),
            footprints=np.array(footprints, np.float64),
            limits=np.array([max(0, amount) for amount in left.values()], np.float64),
            is_hinted=self._is_hinted,
        )
        return [
            NodeBatch(equivalents[at], {classes[n]: count for n, count in pods.items()}, times)
            for at, pods, times in cheapest_mix(problem, self._counts[columns], thorough)
        ]


def _numbered(rows: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Equal rows get the same number."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows], np.int64)
