"""A move under way: wait for its new nodes, drain the old ones in turn, or end it early.

Each step follows from the log alone, and is one transaction.
"""

from collections.abc import Sequence
from datetime import timedelta

from events.entries import Event
from events.intents import FLOOR, ClaimEnded
from events.moves import Move, MoveEnded, MoveFailure, MoveReadied
from events.reasons import Moved, NoRoom, UnremovableReason
from services.cluster.groups import GroupState
from services.cluster.health import scale_up_objection
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.moves.eligibility import (
    as_candidate,
    is_undisturbed,
    may_move_from,
    policy_of,
)
from services.decider.moves.rescheduling import ReschedulingSimulation
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.removals import RemovalRequests
from services.decider.scale_down.unneeded import move_objection
from services.disruption.objections import Moment, group_objection, machine_objection, pods_of
from services.disruption.rules import Method

SHORTEST_TIMEOUT = timedelta(minutes=1)


class MoveProgress:
    """Decides the next step of the current move."""

    def __init__(self, cluster: ClusterState, demand: Demand, move: Move) -> None:
        self._cluster, self._demand, self._move = cluster, demand, move
        self._groups = {group.name: group for group in cluster.groups}
        self._remaining = [
            as_candidate(group, member)
            for node, name in move.plan.nodes.items()
            if (group := self._groups.get(name))
            for member in (*group.ready, *group.unready)
            if member.node.name == node
        ]
        removals = (removal for group in cluster.groups for removal in group.leaving)
        self._is_draining = any(isinstance(each.request.reason, Moved) for each in removals)

    def next_step(self) -> Sequence[Event]:
        setback = next(filter(None, map(self._setback_of, self._remaining)), None)
        if setback or not self._remaining:
            return () if self._is_draining else self._end(setback or MoveEnded(self._move.id))
        return self._drain(self._remaining[0]) if self._move.readied_at else self._await_nodes()

    def _setback_of(self, old: Candidate) -> MoveEnded | None:
        cluster, name, method = self._cluster, old.node.name, Method.CONSOLIDATION
        record = cluster.state.verdicts.machines.get(old.machine.name)
        if name in self._move.requested and record and record.aborted_at and not record.postponed:
            return MoveEnded(self._move.id, MoveFailure.REMOVAL_ABORTED, name)
        is_kept = name in cluster.unready or machine_objection(cluster, old.machine, method)
        if may_move_from(cluster, old.group) and not is_kept:
            return None
        return MoveEnded(self._move.id, MoveFailure.NOT_ALLOWED, name)

    def _await_nodes(self) -> Sequence[Event]:
        move = self._move
        awaited = [group for group in move.plan.buys if self._is_awaited(group)]
        for group in awaited:
            if setback := self._provisioning_setback(self._groups.get(group)):
                return self._end(MoveEnded(move.id, setback, group))
        return () if awaited else [*self._end_claims(), MoveReadied(move.id)]

    def _is_awaited(self, group: str) -> bool:
        """A new node may have been added for pending pods, with the move's own still to come."""
        return bool(self._lacking(group)) or self._groups[group].is_growing

    def _lacking(self, name: str) -> int:
        group = self._groups.get(name)
        new = self._cluster.ready_since(group, self._move.started_at) if group else ()
        return max(0, self._move.plan.buys[name] - len(new))

    def _provisioning_setback(self, group: GroupState | None) -> MoveFailure | None:
        if group is None or not is_undisturbed(self._cluster, group):
            return MoveFailure.NOT_ALLOWED
        if scale_up_objection(self._cluster, group) or group.spec.max_size < group.intent.desired:
            return MoveFailure.NO_CAPACITY
        allowed = group.setting("max_node_provision_time") + group.setting("max_node_startup_time")
        is_late = self._cluster.clock.reached(self._move.started_at + allowed)
        return MoveFailure.TIMED_OUT if is_late else None

    def _drain(self, old: Candidate) -> Sequence[Event]:
        cluster, move, requests = self._cluster, self._move, RemovalRequests(self._cluster.state)
        unremovable, name = None, old.node.name
        if (
            requests.parallelism.allows(name)
            and not group_objection(cluster, old.group.spec, Method.CONSOLIDATION, Moment.START)
            and not machine_objection(cluster, old.machine, Method.CONSOLIDATION, Moment.START)
            and (unremovable := self._unremovable_reason(old)) is None
            and (self._is_draining or not self._is_stuck(old))
        ):
            plan = move.plan
            reason = Moved(move.id, plan.hourly_saving, tuple(plan.buys), plan.preferred)
            requests.make(old.machine, name, FLOOR, reason)
            return requests.made
        if self._is_draining or not self._is_stuck(old):
            return ()
        setback = MoveFailure.NODE_KEPT if unremovable else MoveFailure.TIMED_OUT
        return self._end(MoveEnded(move.id, setback, name, unremovable))

    def _unremovable_reason(self, old: Candidate) -> UnremovableReason | None:
        """Other pods may have landed on the new nodes, so the drain is simulated afresh."""
        cluster, name = self._cluster, old.node.name
        if reason := move_objection(cluster, self._demand, old):
            return reason
        if not (unplaced := ReschedulingSimulation(cluster, self._demand).drain([name]).unplaced):
            return None
        stranded = {each.replaces or each for each in unplaced}
        pods = (pod.name for pod, pod_class in pods_of(cluster, name) if pod_class in stranded)
        return NoRoom(next(pods, ""))

    def _is_stuck(self, old: Candidate) -> bool:
        """A PodDisruptionBudget needs a while to recover from the last drain, or from a rollout."""
        move, groups = self._move, self._groups
        deletions = (groups[g].record.deleted_at for g in move.plan.nodes.values() if g in groups)
        since = max(filter(None, (move.readied_at, *(deletions if move.requested else ()))))
        timeout = max(SHORTEST_TIMEOUT, policy_of(self._cluster, old.group).move_after)
        return self._cluster.clock.reached(since + timeout)

    def _end(self, end: MoveEnded) -> list[Event]:
        return [*self._end_claims(), end]

    def _end_claims(self) -> list[Event]:
        """The machines that came join the floor, and scale-down removes any that no pod needs."""
        ended: list[Event] = []
        for name, intent in self._cluster.state.intents.items():
            if claim := intent.claims.get(self._move.id):
                group = self._groups.get(name)
                missing = min(group.unfilled, self._lacking(name)) if group else 0
                ended.append(ClaimEnded(name, claim.id, max(0, min(claim.size, missing))))
        return ended
