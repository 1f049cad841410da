"""Finds every node that the cluster could do without, all at the same time."""

from collections.abc import Sequence
from datetime import timedelta

from events.reasons import BudgetBlocks, Keeper, Need, Needed, NoRoom
from services.cluster.groups import Fleet
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Candidate, Shortlist
from services.decider.scale_down.quotas import MINIMUMS, UNEVEN, Quotas
from services.decider.scale_down.reserves import Reserves
from services.disruption.drains import Drains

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


class Trial:
    """Removals that are tried together, after all that has a prior right to the room."""

    def __init__(
        self,
        census: Census,
        demand: Demand,
        on_loan: Sequence[str],
        last_resorts: Sequence[str],
        *,
        is_for_move: bool = False,
    ) -> None:
        self._quotas = Quotas(census)
        self._drains = Drains(
            census.state,
            census.snapshot,
            census.clock,
            guests=demand.wants,
            preference={node: rank for rank, node in enumerate(last_resorts, 1)},
            closed=_unusable(census),
        )
        simulation = self._drains.simulation
        simulation.make_way([node for fleet in census.fleets for node in fleet.departing])
        simulation.make_way([node for fleet in census.fleets for node in fleet.doomed])
        if (move := census.state.verdicts.moves.current) and not is_for_move:
            simulation.make_way([node for node in move.plan.nodes if node in census.state.nodes])
        simulation.make_way(on_loan)
        simulation.settle_all(demand.wants)
        self._reserves = Reserves(census, simulation.grid)

    def receives_pods(self, candidate: Candidate) -> bool:
        return self._drains.receives_pods(candidate.node.name)

    def remove(self, candidate: Candidate) -> Keeper | None:
        node = candidate.node.name
        keeper = (
            self._quotas.objection(candidate)
            or self._reserves.objection(node)
            or self._drains.add(node, replacing=False)
        )
        if keeper is None:
            self._quotas.take(candidate)
            self._reserves.take(node)
        return keeper


class Survey:
    def __init__(self, census: Census, demand: Demand) -> None:
        self._census, shortlist = census, Shortlist(census)
        self.on_loan = shortlist.on_loan
        self.kept: dict[str, Keeper] = dict(shortlist.kept)
        self.unneeded: list[Candidate] = []
        if candidates := shortlist.candidates:
            names = [candidate.node.name for candidate in candidates]
            self._trial = Trial(census, demand, self.on_loan, last_resorts=names)
            self._try_all(candidates)

    def _try_all(self, candidates: list[Candidate]) -> None:
        uneven: dict[Fleet, list[Candidate]] = {}
        for candidate in candidates:
            if keeper := _just_lost_out(self._census, candidate):
                self.kept[candidate.node.name] = keeper
            elif (keeper := self._try(candidate)) == UNEVEN:
                uneven.setdefault(candidate.fleet, []).append(candidate)
            elif keeper is None and (waiting := uneven.get(candidate.fleet)):
                self._retry(waiting)

    def _retry(self, waiting: list[Candidate]) -> None:
        """A zone's turn can come once another has shrunk."""
        while turn := next((each for each in waiting if self._try(each) != UNEVEN), None):
            waiting.remove(turn)

    def _try(self, candidate: Candidate) -> Keeper | None:
        trial, name = self._trial, candidate.node.name
        keeper = _RECEIVES if trial.receives_pods(candidate) else trial.remove(candidate)
        if keeper is None:
            self.kept.pop(name, None)
            self.unneeded.append(candidate)
        else:
            self.kept[name] = keeper
        return keeper


def _just_lost_out(census: Census, candidate: Candidate) -> Keeper | None:
    """Verdicts reorder the candidates, which could overturn those verdicts again without end.

    So a node that lost out to others is tried again only after a change, or after a pause.
    """
    logged = census.state.verdicts
    keeper = None if logged.has_changed else logged.kept.get(candidate.node.name)
    contended = isinstance(keeper, NoRoom | BudgetBlocks) or (
        isinstance(keeper, Needed) and keeper.why in _CONTENDED
    )
    return keeper if contended and census.clock.within(SECOND_THOUGHTS, logged.judged_at) else None


def _unusable(census: Census) -> list[str]:
    return [node.name for fleet in census.fleets for _, node in (*fleet.unready, *fleet.starting)]
