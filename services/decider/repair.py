"""Removing nodes that are about to die, or have. For the first, growth has asked for room."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from events.cluster import PodPhase, protection_of
from events.entries import Event
from events.intents import FLOOR, NOBODY, FloorRaised, RemovalRequested
from events.reasons import Broken, Interrupted, NodesInterrupted, NoRoom, Obstacle, PodsPending
from events.verdicts import InterruptionNoticed
from services.cluster.closures import is_backing_off
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.interruptions import WARNINGS
from services.cluster.repair_limit import fell_at, is_repair_halted
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.moves.eligibility import as_candidate
from services.decider.scale_down.quotas import Quotas
from services.decider.scale_down.requests import RemovalRequests, is_backed_off, is_free_to_shrink
from services.disruption.drains import DrainSimulation
from services.policies.repairs import REPAIRS

WAIT_FOR_ROOM = timedelta(seconds=60)
"""Half of AWS's notice. Pods then leave in good order, whether or not they have anywhere to go."""


class Repairs:
    def __init__(self, cluster: ClusterState, demand: Demand) -> None:
        self._cluster, self._demand = cluster, demand

    def removals(self) -> list[RemovalRequested]:
        ailing = [group for group in self._cluster.groups if group.interrupted or group.unready]
        if not ailing or not self._cluster.is_healthy:
            return []
        free = [group for group in ailing if is_free_to_shrink(self._cluster, group)]
        for group in free:
            for member in self._removable(group.ready, only=group.interrupted):
                self._evacuate(group, member)
        for group in free:
            self._repair(group)
        return self._requests.made

    @cached_property
    def _requests(self) -> RemovalRequests:
        return RemovalRequests(self._cluster.state)

    @cached_property
    def _quotas(self) -> Quotas:
        return Quotas(self._cluster)

    @cached_property
    def _drains(self) -> DrainSimulation:
        cluster, groups = self._cluster, self._cluster.groups
        closed = [name for group in groups for name in group.interrupted]
        closed += [node.name for group in groups for _, node in (*group.unready, *group.starting)]
        pod_counts = self._demand.pod_counts
        drains = DrainSimulation(
            cluster.state, cluster.snapshot, cluster.clock, guests=pod_counts, closed=closed
        )
        drains.simulation.settle_all(pod_counts)
        return drains

    def _removable(
        self, members: list[MachineWithNode], only: dict[str, str] | None
    ) -> Iterator[MachineWithNode]:
        for member in members:
            node = member.node
            if (
                (only is None or node.name in only)
                and not protection_of(node.annotations)
                and not is_backed_off(self._cluster, member.machine)
                and self._requests.parallelism.allows(node.name)
            ):
                yield member

    def _evacuate(self, group: GroupState, member: MachineWithNode) -> None:
        notice = group.interrupted[member.node.name]
        obstacle = self._obstacle(member.node.name)
        noticed_at = self._cluster.state.verdicts.notices[member.node.name].at
        is_urgent = notice not in WARNINGS and not self._cluster.clock.within(
            WAIT_FOR_ROOM, noticed_at
        )
        if obstacle is None or (is_urgent and isinstance(obstacle, NoRoom)):
            reason = Interrupted(notice, is_urgent)
            self._requests.make(
                member.machine, member.node.name, self._payer(group, member), reason
            )

    def _repair(self, group: GroupState) -> None:
        cluster = self._cluster
        policy = REPAIRS.or_default(group.spec, cluster.state.policies)
        if not policy.repair or is_repair_halted(cluster, group):
            return
        for member in self._removable(group.unready, only=None):
            name, since = member.node.name, self._down_since(member)
            if cluster.clock.within(policy.repair_after, since):
                continue
            if not isinstance(self._obstacle(name), NoRoom | None):
                continue
            # Pods that it has lost have already bought what they need.
            payer = (
                self._payer(group, member) if cluster.snapshot.node_infos[name].is_empty else NOBODY
            )
            if payer == NOBODY and is_backing_off(group.record.back_off, cluster.clock):
                continue  # Its successor would fail too.
            self._requests.make(member.machine, name, payer, Broken(since))

    def _down_since(self, member: MachineWithNode) -> datetime:
        """Not from before a gap in the view, in which it may have been ready."""
        state, node = self._cluster.state, member.node
        # A node that is ready can only be found wanting by its group's present template.
        declared_at = state.group_lives[member.machine.group].declared_at if node.ready else None
        return max(filter(None, (fell_at(state, node), declared_at, state.view.unbroken_since)))

    def _obstacle(self, node: str) -> Obstacle | None:
        """A pod that is ending protects nothing: on a dead node it would never finish."""
        state, snapshot = self._cluster.state, self._cluster.snapshot
        pods = (
            pod for pod in state.pods_on[node].values() if pod.phase is not PodPhase.TERMINATING
        )
        residents = [(pod, snapshot.class_of(state, pod)) for pod in pods]
        return self._drains.add(node, replacing=True, residents=residents)

    def _payer(self, group: GroupState, member: MachineWithNode) -> str:
        """Where the group may not shrink, the provider makes another in its place."""
        candidate = as_candidate(group, member)
        if not group.settings.scale_down_enabled or self._quotas.objection(candidate):
            return NOBODY
        self._quotas.take(candidate)
        return FLOOR


def new_notices(cluster: ClusterState) -> list[InterruptionNoticed]:
    logged = cluster.state.verdicts.notices
    standing = {
        node: notice for group in cluster.groups for node, notice in group.interrupted.items()
    }
    going = {node for group in cluster.groups for node in group.departing} if logged else set()
    lifted = {node: "" for node in logged if node not in standing and node not in going}
    return [
        InterruptionNoticed(node, notice)
        for node, notice in (standing | lifted).items()
        if node not in logged or logged[node].notice != notice
    ]


def with_interruptions(cluster: ClusterState, events: Sequence[Event]) -> list[Event]:
    return [_explained(cluster, e) if isinstance(e, FloorRaised) else e for e in events]


def _explained(cluster: ClusterState, event: FloorRaised) -> FloorRaised:
    shapes = {shape for r in event.reasons if isinstance(r, PodsPending) for shape in r.pods}
    nodes = tuple(
        node
        for group in cluster.groups
        for node in group.interrupted
        if any(pod.shape in shapes for pod in cluster.state.pods_on[node].values())
    )
    return replace(event, reasons=(NodesInterrupted(nodes), *event.reasons)) if nodes else event
