"""All that the steps of one decision share: the state, its snapshot, and every group's fleet."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial

from events.cluster import protection_of
from events.groups import Group
from events.intents import ClaimKind
from events.state import State
from services.cluster.classifier import MachineClassifier
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.limits import footprint
from services.common.clock import Clock, Memo
from services.disruption.blockers import firm_blocker
from services.scheduling.readiness import is_tolerable
from services.scheduling.snapshot import Snapshot


@dataclass
class UnmanagedNodes:
    """The nodes of no group that Tidemark sizes."""

    names: set[str]
    footprint: Counter[str]


@dataclass
class ClusterState:
    state: State
    snapshot: Snapshot
    clock: Clock
    groups: list[GroupState]
    unmanaged: UnmanagedNodes

    @cached_property
    def is_healthy(self) -> bool:
        """When very many nodes are unready, the cause is probably not the machines."""
        startup_time = self.state.settings.max_node_startup_time
        # A node that only lacks its GPUs is a fault of its own group.
        members = (node.name for group in self.groups for _, node in group.unready)
        unready = len(self.snapshot.down.intersection(members)) + sum(
            not self.clock.within(startup_time, self.state.born_at(self.state.nodes[name]))
            for name in self.snapshot.down & self.unmanaged.names
        )
        return is_tolerable(unready, len(self.state.nodes), self.state.settings)

    @cached_property
    def vacated(self) -> list[str]:
        """The nodes that demand cannot count on. Their pods need room like any others."""
        nodes: list[str] = []
        for group in self.groups:
            nodes += group.departing
            nodes += () if self.state.orders.grow_only else group.interrupted
            nodes += [node.name for _, node in (*group.starting, *self._to_be_replaced(group))]
        return list(dict.fromkeys(nodes))

    def _to_be_replaced(self, group: GroupState) -> list[MachineWithNode]:
        """Pods that land on a roll's surge never pend, so their demand shows only without these."""
        claims = group.intent.claims.values()
        surge = group.on_loan - sum(claim.size for claim in claims if claim.kind is ClaimKind.MOVE)
        if surge <= 0:
            return []
        old = [each for each in (*group.unready, *group.ready) if group.is_outdated(each.machine)]
        old.sort(key=lambda member: self.snapshot.node_infos[member.node.name].utilization())
        if group.intent.roll:
            old.sort(key=self._is_kept)
        return old[:surge]

    def _is_kept(self, member: MachineWithNode) -> bool:
        """Tidemark's own roll leaves such a node, so it is the others' pods that need room."""
        pod_classes = self.snapshot.node_infos[member.node.name].pod_counts
        return bool(
            protection_of(member.node.annotations)
            or member.machine.protection
            or self.snapshot.local_volumes.keeping(self.state, member.node, lambda _: False)
            or any(firm_blocker(pod_class, 0, self.state.settings) for pod_class in pod_classes)
        )

    def ready_since(self, group: GroupState, moment: datetime) -> list[str]:
        """The ready nodes whose machines were first seen then or later."""
        seen_at = self.state.machine_seen_at
        return [node.name for machine, node in group.ready if seen_at[machine.name] >= moment]

    def totals(self) -> Counter[str]:
        """What the cluster will have, by the measures that limits are set in."""
        totals = self.unmanaged.footprint.copy()
        for group in self.groups:
            for measure, amount in group.footprint.items():
                totals[measure] += amount * group.intent.desired
        return totals


class ClusterStateCache:
    def __init__(self) -> None:
        self._snapshot = Snapshot()
        self._groups: defaultdict[str, Memo[GroupState]] = defaultdict(Memo)
        self._unmanaged: Memo[UnmanagedNodes] = Memo()

    def take(self, state: State, clock: Clock) -> ClusterState:
        snapshot, view = self._snapshot.refresh(state), state.view
        groups = [group for group in state.groups.values() if group.name in state.intents]
        tables = state.journal, *map(state.journal.tables.get, ("nodes", "machines", "settings"))
        sight = view.is_fresh(clock.now) or view.whole_at
        group_states = [
            self._groups[group.name].get(
                (tables, sight, _own_facts(state, group)),
                clock,
                partial(self._sorted_group, state, group),
            )
            for group in groups
        ]
        if len(self._groups) > 2 * len(groups):
            self._groups.clear()
        unmanaged = self._unmanaged.get(
            (tables, [group.name for group in groups]),
            clock,
            lambda _: _unmanaged(state, group_states),
        )
        return ClusterState(state, snapshot, clock, group_states, unmanaged)

    def _sorted_group(self, state: State, group: Group, clock: Clock) -> GroupState:
        return MachineClassifier(state, self._snapshot, group, clock).group()


def _own_facts(state: State, group: Group) -> object:
    name = group.name
    bounds = state.policies, state.orders.minimums.get(name)
    return group, bounds, state.group_lives[name], state.intents[name], state.verdicts.of(name)


def _unmanaged(state: State, groups: list[GroupState]) -> UnmanagedNodes:
    names = set(state.nodes)
    for group in groups:
        names.difference_update(group.departing)
        names.difference_update(
            node.name for _, node in (*group.ready, *group.unready, *group.starting)
        )
    total: Counter[str] = Counter()
    for node in map(state.nodes.__getitem__, names):
        total.update(footprint(node.allocatable, node.labels))
    return UnmanagedNodes(names, total)
