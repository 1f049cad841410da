"""Keeps scale-down out of each group's headroom."""

from dataclasses import dataclass

from events.reasons import Need, Needed
from services.decider.census import Census
from services.decider.fleets import Fleet
from services.decider.headroom import Measure, measures_of, open_rows
from services.scheduling.grid import Grid
from services.scheduling.matching import mismatch
from services.scheduling.sites import Site


@dataclass
class _Reserve:
    fleet: Fleet
    measure: Measure
    by_node: dict[str, int]
    surplus: int

    def cost_of(self, site: Site) -> int:
        """The scheduler prefers empty nodes, so any pod that moves may land in the headroom."""
        sample = self.fleet.ready[0].node
        taken = sum(
            self.measure.taken_by(kind.requests) * pods
            for kind, pods in site.kinds.items()
            if kind.moves and mismatch(kind.placement, sample) is None
        )
        return self.by_node.get(site.node.name, 0) + taken


class Reserves:
    def __init__(self, census: Census, grid: Grid) -> None:
        self._sites = census.snapshot.sites
        self._reserves = [
            _reserve(fleet, measure, grid)
            for fleet in census.fleets
            for measure in (measures_of(census.state, fleet) if fleet.ready else ())
        ]

    def objection(self, node: str) -> Needed | None:
        for reserve in self._reserves:
            # A group that cannot reach its headroom must not pin every other group's nodes too.
            is_at_stake = reserve.surplus >= 0 or node in reserve.by_node
            if is_at_stake and reserve.cost_of(self._sites[node]) > max(0, reserve.surplus):
                return Needed(Need.HEADROOM, reserve.fleet.name)
        return None

    def take(self, node: str) -> None:
        for reserve in self._reserves:
            reserve.surplus -= reserve.cost_of(self._sites[node])


def _reserve(fleet: Fleet, measure: Measure, grid: Grid) -> _Reserve:
    table = grid.snapshot.table
    rows = open_rows(grid, [table.row_of[node.name] for _, node in fleet.ready])
    shares = measure.of_rows(grid, rows).tolist()
    by_node = {table.nodes[row].name: share for row, share in zip(rows, shares, strict=True)}
    return _Reserve(fleet, measure, by_node, sum(shares) - measure.wanted)
