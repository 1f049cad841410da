"""The order in which a scale-up buys: what is paid for, the on-demand share, and then any group."""

import math
from collections import defaultdict
from collections.abc import Iterator

from events.reasons import AlreadyPaidFor, OnDemandShort
from services.cluster.commitments import Commitments
from services.cluster.spot import OnDemandShare
from services.cluster.state import ClusterState

MOST_TRIES = 4
"""The last try buys only on-demand machines, wherever the pods can use them."""

Stage = AlreadyPaidFor | OnDemandShort | None


class PurchaseStages:
    """Says which groups may grow in each stage. The last stage bars none, so no pod is left out."""

    def __init__(self, cluster: ClusterState) -> None:
        state, groups = cluster.state, cluster.groups
        self._commitments = Commitments(groups, state.policies, lambda each: each.lasting_size)
        self._share = OnDemandShare(state, groups, lambda each: each.lasting_size)
        self._stage: Stage = None
        self._bought_in: defaultdict[str, list[Stage]] = defaultdict(list)
        self._on_demand_wanted = 0.0
        self._ran_out = False

    def tries(self) -> Iterator[bool]:
        """Yields whether each is a retry. How many cores a plan buys shows only once it is made."""
        self._on_demand_wanted, self._ran_out = 0, False
        for number in range(MOST_TRIES):
            yield number > 0
            if self._ran_out or not self._share.shortfall or not any(self._bought_in.values()):
                return
            wanted = self._share.on_demand + self._share.shortfall
            self._on_demand_wanted = wanted if number < MOST_TRIES - 2 else math.inf

    def stages(self) -> Iterator[Stage]:
        if self._commitments:
            self._stage = AlreadyPaidFor()
            yield self._stage
        if self._on_demand_wanted:
            self._stage = OnDemandShort()
            yield self._stage
            self._ran_out = self._share.on_demand < self._on_demand_wanted
        self._stage = None
        yield None

    def allows(self, group: str) -> bool:
        if self._stage is None:
            return True
        if isinstance(self._stage, AlreadyPaidFor):
            return self._commitments.has_room(group)
        is_short = self._share.on_demand < self._on_demand_wanted
        return is_short and self._share.on_demand_cores(group, 1) > 0

    def add(self, group: str) -> None:
        self._bought_in[group].append(self._stage)
        self._count(group, 1)

    def take_back(self, group: str) -> None:
        self._bought_in[group].pop()
        self._count(group, -1)

    def reasons_for(self, group: str) -> tuple[AlreadyPaidFor | OnDemandShort, ...]:
        return tuple(stage for stage in dict.fromkeys(self._bought_in[group]) if stage is not None)

    def _count(self, group: str, machines: int) -> None:
        self._commitments.add(group, machines)
        self._share.add(group, machines)
