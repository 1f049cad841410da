"""What a move saves, given commitments and interruptions, and whether it keeps the spot share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from services.cluster.commitments import Commitments
from services.cluster.prices import machine_price, marginal_price
from services.cluster.spot import OnDemandShare
from services.cluster.state import ClusterState
from services.decider.scale_up.options import ExpansionOption

PAID_FOR = 0.001
"""The part of its price that a paid-for machine counts as, so that smaller ones are used first."""


class MoveCost(NamedTuple):
    """What the old nodes cost an hour, and what the move saves of that."""

    cost: float
    saving: float


def discounted(cluster: ClusterState, options: list[ExpansionOption]) -> list[ExpansionOption]:
    """The options, with next to no price for those whose next machine is already paid for."""
    commitments = _commitments(cluster)
    return [
        replace(each, price=each.price * PAID_FOR)
        if commitments.has_room(each.group.name)
        else each
        for each in options
    ]


def within_share(
    cluster: ClusterState, changes: Mapping[str, int], options: list[ExpansionOption]
) -> list[ExpansionOption]:
    """Leaves out each spot group whose next machine would, after these changes, break the share."""
    share = OnDemandShare(cluster.state, cluster.groups, lambda each: each.lasting_size)
    shortfall = share.shortfall
    for group, change in changes.items():
        share.add(group, change)

    def has_room(group: str) -> bool:
        is_on_demand = share.on_demand_cores(group, 1) > 0
        share.add(group, 1)
        is_kept = share.shortfall <= shortfall
        share.add(group, -1)
        return is_on_demand or is_kept

    return [each for each in options if has_room(each.group.name)] if share else options


class MoveCosts:
    """Prices one move. `planned` is how other moves will have changed each group's size by then."""

    def __init__(
        self,
        cluster: ClusterState,
        options: Mapping[str, ExpansionOption],
        planned: Mapping[str, int],
        old: Iterable[str],
        new: Iterable[str],
    ) -> None:
        self._options = options
        commitments = _commitments(cluster)
        share = OnDemandShare(cluster.state, cluster.groups, lambda each: each.lasting_size)

        def apply(changes: Mapping[str, int]) -> dict[str, float]:
            unpaid = {}
            for group, change in changes.items():
                unpaid[group] = commitments.unpaid_machines(group, change)
                commitments.add(group, change)
                share.add(group, change)
            return unpaid

        apply(planned)
        shortfall = share.shortfall
        self._freed = apply({group: -count for group, count in Counter(old).items()})
        self._bought = apply(Counter(new))
        self.keeps_share = share.shortfall <= shortfall

    @property
    def billed(self) -> MoveCost:
        return self._at({name: marginal_price(self._options[name].group) for name in self._groups})

    @property
    def weighed(self) -> MoveCost:
        """With often interrupted groups counted as dearer. This is only for choosing."""
        return self._at({name: self._options[name].price for name in self._groups})

    @property
    def is_estimated(self) -> bool:
        return any(machine_price(self._options[name].group).is_estimated for name in self._groups)

    @property
    def _groups(self) -> list[str]:
        return [*self._freed, *self._bought]

    def _at(self, prices: Mapping[str, float]) -> MoveCost:
        cost = -sum(prices[name] * machines for name, machines in self._freed.items())
        spent = sum(prices[name] * machines for name, machines in self._bought.items())
        return MoveCost(cost, cost - spent)


def _commitments(cluster: ClusterState) -> Commitments:
    return Commitments(cluster.groups, cluster.state.policies, lambda each: each.lasting_size)
