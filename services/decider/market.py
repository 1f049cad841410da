"""Buying nodes for pods, as numbers. Arrays go by resource, then by seller, then by kind of pod."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]


class Market(NamedTuple):
    needs: Reals
    worths: Reals
    room: Reals
    prices: Reals
    admits: NDArray[np.bool_]
    stock: Reals
    footprints: Reals
    """What a seller's node counts for against each of the cluster's limits."""
    leeway: Reals

    def shares(self) -> Reals:
        """How much of each seller's node a pod takes, by the resource that it takes most of."""
        shares = self.needs[:, None, :] / np.maximum(self.room, 0.5)[:, :, None]
        return np.where(self.admits, shares.max(axis=0), np.inf)


class Batch(NamedTuple):
    seller: int
    pods: Reals
    times: int


def fill(room: Reals, needs: Reals, wanted: Reals, values: Reals) -> Reals:
    """One node of each seller, filled with what gives most value for the room that is left."""
    free, left, sellers = room.copy(), wanted.copy(), np.arange(room.shape[1])
    while True:
        shares = needs[:, None, :] / np.maximum(free, 0.5)[:, :, None]
        largest = shares.max(axis=0)
        scores = values / shares.sum(axis=0) * ((largest <= 1) & (left > 0))
        chosen = scores.argmax(axis=1)
        fitting = scores[sellers, chosen] > 0
        if not fitting.any():
            return wanted - left
        half_of_room = np.maximum(1, 0.5 // largest[sellers, chosen])
        pods = np.minimum(half_of_room, left[sellers, chosen]) * fitting
        left[sellers, chosen] -= pods
        free -= needs[:, chosen] * pods
