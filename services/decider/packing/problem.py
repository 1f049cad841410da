"""Choosing nodes for pods, as arrays. Their axes go by resource, then option, then pod class."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

_POD_PENALTIES = np.array([0, 0.03, 0.3, 3])
"""A charge for each pod placed. The higher it is, the more a filling prefers large pods."""


class PackingProblem(NamedTuple):
    """The pod classes to place, and the expansion options that could hold them."""

    requests: Reals
    worths: Reals
    """What each pod class's requests cost at the configured rates."""
    room: Reals
    prices: Reals
    admits: NDArray[np.bool_]
    """Whether a pod class fits on an option's empty node."""
    peer_sets: NDArray[np.int64]
    """The same number for options that the same pods could use, were their nodes large enough."""
    max_increase: Reals
    footprints: Reals
    """What an option's node counts for against each of the cluster's limits."""
    limits: Reals
    is_hinted: bool = False
    """Whether the scheduler will be told which pods each node is for."""

    def shares(self) -> Reals:
        """The share of each option's node that a pod takes, by its dominant resource."""
        shares = self.requests[:, None, :] / np.maximum(self.room, 0.5)[:, :, None]
        return np.where(self.admits, shares.max(axis=0), np.inf)

    def after(self, plan: "list[PackedNodes]", classes: NDArray[np.intp]) -> "PackingProblem":
        """The problem of placing only these classes, once the plan's nodes have been added."""
        added = np.zeros(len(self.prices))
        for batch in plan:
            added[batch.option] += batch.times
        return self._replace(
            requests=self.requests[:, classes],
            worths=self.worths[classes],
            admits=self.admits[:, classes],
            max_increase=self.max_increase - added,
            limits=self.limits - (self.footprints * added).sum(axis=1),
        )


class PackedNodes(NamedTuple):
    """`times` nodes of one option, each with this many pods of each class."""

    option: int
    pods: dict[int, int]
    times: int


def fill(room: Reals, requests: Reals, wanted: Reals, values: Reals) -> Reals:
    """Fills one node of each option, with the most valuable of several greedy fillings."""
    options, penalties = len(wanted), _POD_PENALTIES if len(values) > 1 else _POD_PENALTIES[:1]
    tries = _greedily(
        np.tile(room, len(penalties)),
        requests,
        np.tile(wanted, (len(penalties), 1)),
        values,
        np.repeat(penalties, options)[:, None],
    ).reshape(len(penalties), options, -1)
    best: Reals = tries[(tries * values).sum(axis=2).argmax(axis=0), np.arange(options)]
    return best


def _greedily(
    room: Reals, requests: Reals, wanted: Reals, values: Reals, penalties: Reals
) -> Reals:
    """Each node takes, in turn, whatever gives most value for the room that is left."""
    free, left, nodes = room.copy(), wanted.copy(), np.arange(len(wanted))
    while True:
        shares = requests[:, None, :] / np.maximum(free, 0.5)[:, :, None]
        largest = shares.max(axis=0)
        scores = values / (shares.sum(axis=0) + penalties) * ((largest <= 1) & (left > 0))
        chosen = scores.argmax(axis=1)
        fitting = scores[nodes, chosen] > 0
        if not fitting.any():
            return wanted - left
        half_of_room = np.maximum(1, 0.5 // largest[nodes, chosen])
        pods = np.minimum(half_of_room, left[nodes, chosen]) * fitting
        left[nodes, chosen] -= pods
        free -= requests[:, chosen] * pods
