"""All that the steps of one decision share: the state, its snapshot, and every group's fleet."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial

from events.cluster import protection_of
from events.groups import Group
from events.intents import ClaimKind
from events.state import State
from services.cluster.classifier import Sorter
from services.cluster.groups import Fleet, Member
from services.cluster.limits import footprint
from services.common.clock import Clock, Memo
from services.disruption.blockers import firm_blocker
from services.scheduling.readiness import is_tolerable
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
        # A node that only lacks its GPUs is a fault of its own group.
        members = (node.name for fleet in self.fleets for _, node in fleet.unready)
        unready = len(self.snapshot.down.intersection(members)) + sum(
            not self.clock.within(startup_time, self.state.born_at(self.state.nodes[name]))
            for name in self.snapshot.down & self.outsiders.names
        )
        return is_tolerable(unready, len(self.state.nodes), self.state.settings)

    @cached_property
    def vacated(self) -> list[str]:
        """The nodes that demand cannot count on. Their pods need room like any others."""
        nodes: list[str] = []
        for fleet in self.fleets:
            nodes += fleet.departing
            nodes += () if self.state.orders.grow_only else fleet.doomed
            nodes += [node.name for _, node in (*fleet.starting, *self._to_be_replaced(fleet))]
        return list(dict.fromkeys(nodes))

    def _to_be_replaced(self, fleet: Fleet) -> list[Member]:
        """Pods that land on a roll's surge never pend, so their demand shows only without these."""
        claims = fleet.intent.claims.values()
        surge = fleet.on_loan - sum(claim.size for claim in claims if claim.kind is ClaimKind.MOVE)
        if surge <= 0:
            return []
        old = [each for each in (*fleet.unready, *fleet.ready) if fleet.is_outdated(each.machine)]
        old.sort(key=lambda member: self.snapshot.sites[member.node.name].utilization())
        if fleet.intent.roll:
            old.sort(key=self._is_kept)
        return old[:surge]

    def _is_kept(self, member: Member) -> bool:
        """Tidemark's own roll leaves such a node, so it is the others' pods that need room."""
        kinds = self.snapshot.sites[member.node.name].kinds
        return bool(
            protection_of(member.node.annotations)
            or member.machine.protection
            or self.snapshot.local_volumes.keeping(self.state, member.node, lambda _: False)
            or any(firm_blocker(kind, 0, self.state.settings) for kind in kinds)
        )

    def ready_since(self, fleet: Fleet, moment: datetime) -> list[str]:
        """The ready nodes whose machines were first seen then or later."""
        seen_at = self.state.machine_seen_at
        return [node.name for machine, node in fleet.ready if seen_at[machine.name] >= moment]

    def totals(self) -> Counter[str]:
        """What the cluster will have, by the measures that limits are set in."""
        totals = self.outsiders.footprint.copy()
        for fleet in self.fleets:
            for measure, amount in fleet.footprint.items():
                totals[measure] += amount * fleet.intent.desired
        return totals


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
                partial(self._sorted_fleet, state, group),
            )
            for group in groups
        ]
        if len(self._fleets) > 2 * len(groups):
            self._fleets.clear()
        outsiders = self._outsiders.get(
            (tables, [group.name for group in groups]), clock, lambda _: _outsiders(state, fleets)
        )
        return Census(state, snapshot, clock, fleets, outsiders)

    def _sorted_fleet(self, state: State, group: Group, clock: Clock) -> Fleet:
        return Sorter(state, self._snapshot, group, clock).fleet()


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
