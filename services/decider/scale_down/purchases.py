"""What keeps a node for how it is paid for: a commitment, or the share of on-demand cores."""

from collections.abc import Mapping
from functools import cached_property

from events.reasons import Need, Needed
from services.cluster.commitments import Commitments
from services.cluster.groups import GroupState
from services.cluster.spot import ALL_SPOT, OnDemandShare, spot_share_of
from services.cluster.state import ClusterState
from services.decider.scale_down.candidates import Candidate


class PurchaseQuotas:
    """Counts planned removals against commitments and the share. `buys` count as if they ran.

    A launch or a removal can fail. So an on-demand machine counts only while it has a node that is
    to stay, and a spot machine counts until it has been deleted.
    """

    def __init__(self, cluster: ClusterState, buys: Mapping[str, int]) -> None:
        self._cluster, state = cluster, cluster.state

        def for_commitments(group: GroupState) -> int:
            return min(group.lasting_size, len(group.registered)) + buys.get(group.name, 0)

        def for_share(group: GroupState) -> int:
            size = min(group.lasting_size, len(group.ready))
            return (group.intent.desired if self._is_spot(group) else size) + buys.get(
                group.name, 0
            )

        self._commitments = Commitments(cluster.groups, state.policies, for_commitments)
        self._share = OnDemandShare(state, cluster.groups, for_share)

    def objection(self, candidate: Candidate) -> Needed | None:
        """Nothing here keeps an unready node, nor one of a group that is above its maximum."""
        group = candidate.group
        if not candidate.is_ready or group.lasting_floor > group.spec.max_size:
            return None
        if self._commitments.is_paid_for(group.name):
            is_empty = self._cluster.snapshot.node_infos[candidate.node.name].is_empty
            if not is_empty or self._has_unpaid_machines:
                return Needed(Need.COMMITTED)
        return Needed(Need.ON_DEMAND_SHARE) if self._share.needs_all_of(group.name) else None

    def take(self, candidate: Candidate) -> None:
        self._commitments.add(candidate.group.name, -1)
        if self._share and candidate.is_ready and not self._is_spot(candidate.group):
            self._share.add(candidate.group.name, -1)

    def _is_spot(self, group: GroupState) -> bool:
        return spot_share_of(group, self._cluster.state.policies) == ALL_SPOT

    @cached_property
    def _has_unpaid_machines(self) -> bool:
        """Whether any machine that costs money could go first. Those of this decision still may."""
        cluster = self._cluster
        now = Commitments(cluster.groups, cluster.state.policies, lambda each: each.lasting_size)
        return any(
            group.lasting_floor > group.minimum.min_size and not now.is_paid_for(group.name)
            for group in cluster.groups
        )
