"""Finds every node that the cluster could do without, all at the same time."""

from collections.abc import Sequence
from datetime import timedelta

from events.reasons import BudgetBlocks, Need, Needed, NoRoom, UnremovableReason
from services.cluster.baseline import baseline
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Candidate, CandidateFilter
from services.decider.scale_down.quotas import MINIMUMS, UNEVEN, Quotas
from services.decider.scale_down.reserves import HeadroomTracker
from services.disruption.drains import DrainSimulation
from services.disruption.rules import Method

SECOND_THOUGHTS = timedelta(seconds=10)

_RECEIVES = Needed(Need.RECEIVES_PODS)
_CONTENDED = (
    Need.RECEIVES_PODS,
    Need.ZONE_BALANCE,
    *MINIMUMS.values(),
    Need.HEADROOM,
    Need.CLUSTER_MINIMUM,
    Need.BUSY,
)


class RemovalSimulation:
    """Removals that are tried together, after all that has a prior right to the room."""

    def __init__(
        self,
        cluster: ClusterState,
        demand: Demand,
        on_loan: Sequence[str],
        last_resorts: Sequence[str],
        *,
        is_for_move: bool = False,
    ) -> None:
        self._quotas = Quotas(cluster)
        move = None if is_for_move else cluster.state.verdicts.moves.current
        moving = (node for node in move.plan.nodes if node in cluster.state.nodes) if move else ()
        going = [*cluster.interrupted, *moving, *on_loan]
        simulation = baseline(
            cluster, demand.pod_counts, also_going=going, last_resorts=last_resorts
        )
        self._drains = DrainSimulation(cluster, simulation)
        self._method = Method.CONSOLIDATION if is_for_move else Method.SCALE_DOWN
        self._reserves = HeadroomTracker(cluster, simulation.grid)

    def receives_pods(self, candidate: Candidate) -> bool:
        return self._drains.receives_pods(candidate.node.name)

    def remove(self, candidate: Candidate) -> UnremovableReason | None:
        node = candidate.node.name
        reason = (
            self._quotas.objection(candidate)
            or self._reserves.objection(node)
            or self._drains.add(candidate.machine, self._method)
        )
        if reason is None:
            self._quotas.take(candidate)
            self._reserves.take(node)
        return reason


class UnneededNodes:
    def __init__(self, cluster: ClusterState, demand: Demand) -> None:
        self._cluster, filtered = cluster, CandidateFilter(cluster)
        self.on_loan = filtered.on_loan
        self.kept: dict[str, UnremovableReason] = dict(filtered.kept)
        self.unneeded: list[Candidate] = []
        if candidates := filtered.candidates:
            names = [candidate.node.name for candidate in candidates]
            self._trial = RemovalSimulation(cluster, demand, self.on_loan, last_resorts=names)
            self._try_all(candidates)

    def _try_all(self, candidates: list[Candidate]) -> None:
        uneven: dict[GroupState, list[Candidate]] = {}
        for candidate in candidates:
            if reason := _just_lost_out(self._cluster, candidate):
                self.kept[candidate.node.name] = reason
            elif (reason := self._try(candidate)) == UNEVEN:
                uneven.setdefault(candidate.group, []).append(candidate)
            elif reason is None and (waiting := uneven.get(candidate.group)):
                self._retry(waiting)

    def _retry(self, waiting: list[Candidate]) -> None:
        """A zone's turn can come once another has shrunk."""
        while turn := next((each for each in waiting if self._try(each) != UNEVEN), None):
            waiting.remove(turn)

    def _try(self, candidate: Candidate) -> UnremovableReason | None:
        trial, name = self._trial, candidate.node.name
        reason = _RECEIVES if trial.receives_pods(candidate) else trial.remove(candidate)
        if reason is None:
            self.kept.pop(name, None)
            self.unneeded.append(candidate)
        else:
            self.kept[name] = reason
        return reason


def _just_lost_out(cluster: ClusterState, candidate: Candidate) -> UnremovableReason | None:
    """Verdicts reorder the candidates, which could overturn those verdicts again without end.

    So a node that lost out to others is tried again only after a change, or after a pause.
    """
    logged = cluster.state.verdicts
    reason = None if logged.has_changed else logged.kept.get(candidate.node.name)
    contended = isinstance(reason, NoRoom | BudgetBlocks) or (
        isinstance(reason, Needed) and reason.why in _CONTENDED
    )
    return reason if contended and cluster.clock.within(SECOND_THOUGHTS, logged.judged_at) else None
