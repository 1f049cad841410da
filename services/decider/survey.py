"""Finds every node that the cluster could do without, all at the same time."""

from collections.abc import Iterator, Sequence

from events.reasons import Keeper, Need, Needed
from services.decider.candidates import Candidate, Shortlist
from services.decider.census import Census
from services.decider.demand import Demand
from services.decider.quotas import UNEVEN, Quotas
from services.scheduling.drains import Drains


class Trial:
    """Removals that are tried together, after all that has a prior right to the room."""

    def __init__(
        self, census: Census, demand: Demand, on_loan: Sequence[str], last_resorts: Sequence[str]
    ) -> None:
        self._quotas = Quotas(census)
        self._drains = Drains(
            census.state,
            census.snapshot,
            census.clock,
            guests=demand.pods,
            preference={node: rank for rank, node in enumerate(last_resorts, 1)},
            closed=_unusable(census),
        )
        self._drains.make_way([node for fleet in census.fleets for node in fleet.departing])
        self._drains.make_way(on_loan)
        self._drains.simulation.settle_all(demand.wants)

    def receives_pods(self, candidate: Candidate) -> bool:
        return self._drains.receives_pods(candidate.node.name)

    def remove(self, candidate: Candidate) -> Keeper | None:
        keeper = self._quotas.objection(candidate) or self._drains.add(
            candidate.node.name, replacing=False
        )
        if keeper is None:
            self._quotas.take(candidate)
        return keeper


class Survey:
    def __init__(self, census: Census, demand: Demand) -> None:
        shortlist = Shortlist(census)
        self.on_loan = shortlist.on_loan
        self.kept: dict[str, Keeper] = dict(shortlist.kept)
        self.unneeded: list[Candidate] = []
        if waiting := shortlist.candidates:
            names = [candidate.node.name for candidate in waiting]
            trial = Trial(census, demand, self.on_loan, last_resorts=names)
            # A zone's turn can come once another has shrunk.
            while len(deferred := list(self._try(trial, waiting))) < len(waiting):
                waiting = deferred

    def _try(self, trial: Trial, candidates: list[Candidate]) -> Iterator[Candidate]:
        for candidate in candidates:
            name = candidate.node.name
            keeper = _RECEIVES if trial.receives_pods(candidate) else trial.remove(candidate)
            if keeper is None:
                self.kept.pop(name, None)
                self.unneeded.append(candidate)
            else:
                self.kept[name] = keeper
            if keeper == UNEVEN:
                yield candidate


_RECEIVES = Needed(Need.RECEIVES_PODS)


def _unusable(census: Census) -> list[str]:
    return [node.name for fleet in census.fleets for _, node in (*fleet.unready, *fleet.starting)]
