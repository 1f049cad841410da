"""Buying nodes for pods, as numbers. Arrays go by resource, then by seller, then by kind of pod."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

_TASTES = np.array([0, 0.03, 0.3, 3])
"""A charge for each pod placed. The higher it is, the more a filling prefers large pods."""


class PackingProblem(NamedTuple):
    needs: Reals
    worths: Reals
    room: Reals
    prices: Reals
    admits: NDArray[np.bool_]
    leagues: NDArray[np.int64]
    """The same number for sellers that the same pods could use, if only they were large enough."""
    stock: Reals
    footprints: Reals
    """What a seller's node counts for against each of the cluster's limits."""
    limits: Reals

    def shares(self) -> Reals:
        """How much of each seller's node a pod takes, by the resource that it takes most of."""
        shares = self.needs[:, None, :] / np.maximum(self.room, 0.5)[:, :, None]
        return np.where(self.admits, shares.max(axis=0), np.inf)


class PackedNodes(NamedTuple):
    option: int
    pods: Reals
    times: int


def fill(room: Reals, needs: Reals, wanted: Reals, values: Reals) -> Reals:
    """One node of each seller: the most valuable of several greedy fillings."""
    options, tastes = len(wanted), _TASTES if len(values) > 1 else _TASTES[:1]
    tries = _greedily(
        np.tile(room, len(tastes)),
        needs,
        np.tile(wanted, (len(tastes), 1)),
        values,
        np.repeat(tastes, options)[:, None],
    ).reshape(len(tastes), options, -1)
    best: Reals = tries[(tries * values).sum(axis=2).argmax(axis=0), np.arange(options)]
    return best


def _greedily(room: Reals, needs: Reals, wanted: Reals, values: Reals, tastes: Reals) -> Reals:
    """Each node takes, in turn, whatever gives most value for the room that is left."""
    free, left, nodes = room.copy(), wanted.copy(), np.arange(len(wanted))
    while True:
        shares = needs[:, None, :] / np.maximum(free, 0.5)[:, :, None]
        largest = shares.max(axis=0)
        scores = values / (shares.sum(axis=0) + tastes) * ((largest <= 1) & (left > 0))
        chosen = scores.argmax(axis=1)
        fitting = scores[nodes, chosen] > 0
        if not fitting.any():
            return wanted - left
        half_of_room = np.maximum(1, 0.5 // largest[nodes, chosen])
        pods = np.minimum(half_of_room, left[nodes, chosen]) * fitting
        left[nodes, chosen] -= pods
        free -= needs[:, chosen] * pods
