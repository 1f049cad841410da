"""All that the steps of one decision share: the state, its snapshot, and every group's fleet."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, partial

from events.groups import Group
from events.settings import Settings
from events.state import State
from services.decider.fleets import Fleet
from services.decider.limits import footprint
from services.decider.muster import Muster
from services.scheduling.clock import Clock, Memo
from services.scheduling.snapshot import Snapshot


@dataclass
class Outsiders:
    """The nodes of no group that Tidemark sizes."""

    names: set[str]
    footprint: Counter[str]


@dataclass
class Census:
    state: State
    snapshot: Snapshot
    clock: Clock
    fleets: list[Fleet]
    outsiders: Outsiders

    @cached_property
    def is_healthy(self) -> bool:
        """When very many nodes are unready, the cause is probably not the machines."""
        startup_time = self.state.settings.max_node_startup_time
        unready = sum(len(fleet.unready) for fleet in self.fleets) + sum(
            not self.clock.within(startup_time, self.state.nodes[name].created)
            for name in self.snapshot.down & self.outsiders.names
        )
        return is_tolerable(unready, len(self.state.nodes), self.state.settings)

    def totals(self) -> Counter[str]:
        """What the cluster will have, by the measures that limits are set in."""
        totals = self.outsiders.footprint.copy()
        for fleet in self.fleets:
            for measure, amount in fleet.footprint.items():
                totals[measure] += amount * fleet.intent.desired
        return totals


def is_tolerable(unready: int, nodes: int, settings: Settings) -> bool:
    return (
        unready <= settings.ok_total_unready_count
        or unready * 100 <= nodes * settings.max_total_unready_percentage
    )


class CensusTaker:
    def __init__(self) -> None:
        self._snapshot = Snapshot()
        self._fleets: defaultdict[str, Memo[Fleet]] = defaultdict(Memo)
        self._outsiders: Memo[Outsiders] = Memo()

    def take(self, state: State, clock: Clock) -> Census:
        snapshot, view = self._snapshot.refresh(state), state.view
        groups = [group for group in state.groups.values() if group.name in state.intents]
        tables = state.journal, *map(state.journal.tables.get, ("nodes", "machines", "settings"))
        sight = view.is_fresh(clock.now) or view.whole_at
        fleets = [
            self._fleets[group.name].get(
                (tables, sight, _own_facts(state, group)),
                clock,
                partial(self._muster, state, group),
            )
            for group in groups
        ]
        if len(self._fleets) > 2 * len(groups):
            self._fleets.clear()
        outsiders = self._outsiders.get(
            (tables, [group.name for group in groups]), clock, lambda _: _outsiders(state, fleets)
        )
        return Census(state, snapshot, clock, fleets, outsiders)

    def _muster(self, state: State, group: Group, clock: Clock) -> Fleet:
        return Muster(state, self._snapshot, group, clock).fleet()


def _own_facts(state: State, group: Group) -> object:
    name = group.name
    bounds = state.policies, state.orders.minimums.get(name)
    return group, bounds, state.group_lives[name], state.intents[name], state.verdicts.of(name)


def _outsiders(state: State, fleets: list[Fleet]) -> Outsiders:
    names = set(state.nodes)
    for fleet in fleets:
        names.difference_update(fleet.departing)
        names.difference_update(
            node.name for _, node in (*fleet.ready, *fleet.unready, *fleet.starting)
        )
    total: Counter[str] = Counter()
    for node in map(state.nodes.__getitem__, names):
        total.update(footprint(node.allocatable, node.labels))
    return Outsiders(names, total)
