"""Removing nodes that are about to die, or have. For the first, growth has asked for room."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property, partial

from msgspec.structs import replace

from events.cluster import PodPhase
from events.entries import Event
from events.intents import FLOOR, NOBODY, FloorRaised, RemovalRequested
from events.reasons import (
    Broken,
    Interrupted,
    NodesInterrupted,
    NoRoom,
    PodsPending,
    UnremovableReason,
)
from events.verdicts import InterruptionNoticed
from services.cluster.baseline import baseline
from services.cluster.closures import is_backing_off
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.interruptions import WARNINGS
from services.cluster.repair_limit import fell_at, is_repair_halted
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.moves.eligibility import as_candidate
from services.decider.scale_down.quotas import Quotas
from services.decider.scale_down.requests import RemovalRequests
from services.disruption.drains import DrainSimulation
from services.disruption.objections import (
    Moment,
    group_objection,
    machine_objection,
    residents_of,
)
from services.disruption.rules import Method
from services.policies.repairs import REPAIRS

WAIT_FOR_ROOM = timedelta(seconds=60)
"""Half of AWS's notice. Pods then leave in good order, whether or not they have anywhere to go."""


class Repairs:
    def __init__(self, cluster: ClusterState, demand: Demand) -> None:
        self._cluster, self._demand = cluster, demand

    def removals(self) -> list[RemovalRequested]:
        ailing = (group for group in self._cluster.groups if group.interrupted or group.unready)
        free = [group for group in ailing if _may_repair(self._cluster, group)]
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
        return DrainSimulation(self._cluster, baseline(self._cluster, self._demand.pod_counts))

    def _removable(
        self, members: list[MachineWithNode], only: dict[str, str] | None
    ) -> Iterator[MachineWithNode]:
        for member in members:
            node = member.node
            if (
                (only is None or node.name in only)
                and not machine_objection(
                    self._cluster, member.machine, Method.REPAIR, Moment.START
                )
                and self._requests.parallelism.allows(node.name)
            ):
                yield member

    def _evacuate(self, group: GroupState, member: MachineWithNode) -> None:
        notice = group.interrupted[member.node.name]
        obstacle = self._obstacle(member)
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
            if not isinstance(self._obstacle(member), NoRoom | None):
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

    def _obstacle(self, member: MachineWithNode) -> UnremovableReason | None:
        """A terminating pod protects nothing: on a dead node it would never finish."""
        residents = residents_of(self._cluster, member.node.name)
        staying = [each for each in residents if each[0].phase is not PodPhase.TERMINATING]
        return self._drains.add(member.machine, Method.REPAIR, staying)

    def _payer(self, group: GroupState, member: MachineWithNode) -> str:
        """Where the group may not shrink, the provider makes another in its place."""
        candidate = as_candidate(group, member)
        if not group.settings.scale_down_enabled or self._quotas.objection(candidate):
            return NOBODY
        self._quotas.take(candidate)
        return FLOOR


def remove_failed(cluster: ClusterState) -> list[RemovalRequested]:
    """The machines that have no node, and will get none."""
    groups = [group for group in cluster.groups if group.failed and _may_repair(cluster, group)]
    if not groups:
        return []
    requests = RemovalRequests(cluster.state)
    for group in groups:
        _remove_failed_of(cluster, group, requests)
    return requests.made


def _remove_failed_of(cluster: ClusterState, group: GroupState, requests: RemovalRequests) -> None:
    objection = partial(machine_objection, cluster, method=Method.REPAIR)
    failed = [each for each in group.failed if not objection(each.machine)]
    spare = min(group.lasting_floor - group.minimum.min_size, len(failed) - group.on_loan)
    for machine, reason in failed:
        if objection(machine, moment=Moment.START) or not requests.parallelism.allows(""):
            continue
        if spare > 0:
            requests.make(machine, "", FLOOR, reason)
            spare -= 1
        elif group.unfilled >= 0 and not is_backing_off(group.record.back_off, cluster.clock):
            requests.make(machine, "", NOBODY, reason)  # The group must keep its size: try again.


def _may_repair(cluster: ClusterState, group: GroupState) -> bool:
    return not group_objection(cluster, group.spec, Method.REPAIR, Moment.START)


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
