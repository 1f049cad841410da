"""A move under way: wait for its new nodes, drain the old in turn, or give everything back.

Each step follows from the log alone, and is one transaction.
"""

from collections.abc import Sequence
from datetime import timedelta

from events.entries import Event
from events.intents import FLOOR, ClaimEnded
from events.moves import Move, MoveEnded, MoveReadied, Setback
from events.reasons import Moved, NoRoom, UnremovableReason
from services.cluster.closures import closure
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.moves.eligibility import as_candidate, is_calm, may_give, policy_of
from services.decider.moves.rescheduling import ReschedulingSimulation
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.requests import RemovalRequests
from services.decider.scale_down.unneeded import RemovalSimulation
from services.disruption.objections import (
    Moment,
    group_objection,
    machine_objection,
)
from services.disruption.rules import Method

LEAST_PATIENCE = timedelta(minutes=1)


class MoveProgress:
    def __init__(self, cluster: ClusterState, demand: Demand, move: Move) -> None:
        self._cluster, self._demand, self._move = cluster, demand, move
        self._groups = {group_state.name: group_state for group_state in cluster.groups}
        self._left = [
            as_candidate(group_state, member)
            for node, group in move.plan.nodes.items()
            if (group_state := self._groups.get(group))
            for member in (*group_state.ready, *group_state.unready)
            if member.node.name == node
        ]
        self._is_draining = any(
            isinstance(removal.request.reason, Moved)
            for group_state in cluster.groups
            for removal in group_state.leaving
        )

    def next_step(self) -> Sequence[Event]:
        setback = next(filter(None, map(self._setback_of, self._left)), None)
        if setback or not self._left:
            return () if self._is_draining else self._end(setback or MoveEnded(self._move.id))
        return self._drain(self._left[0]) if self._move.readied_at else self._await_nodes()

    def _setback_of(self, old: Candidate) -> MoveEnded | None:
        cluster, group, name = self._cluster, old.group, old.node.name
        record = cluster.state.verdicts.machines.get(old.machine.name)
        if name in self._move.requested and record and record.aborted_at and not record.postponed:
            return MoveEnded(self._move.id, Setback.REMOVAL_ABORTED, name)
        is_kept = name in cluster.unready or machine_objection(
            cluster, old.machine, Method.CONSOLIDATION
        )
        if may_give(cluster, group) and not is_kept:
            return None
        return MoveEnded(self._move.id, Setback.NOT_ALLOWED, name)

    def _await_nodes(self) -> Sequence[Event]:
        move = self._move
        awaited = [group for group in move.plan.buys if self._is_awaited(group)]
        for group in awaited:
            if setback := self._why_none_come(self._groups.get(group)):
                return self._end(MoveEnded(move.id, setback, group))
        return () if awaited else [*self._end_claims(), MoveReadied(move.id)]

    def _is_awaited(self, group: str) -> bool:
        """A node that looks new may have been bought for pods, with the move's still to come."""
        if self._lacking(group):
            return True
        group_state = self._groups[group]
        return group_state.unfilled > 0 or bool(group_state.coming or group_state.starting)

    def _lacking(self, group: str) -> int:
        group_state = self._groups.get(group)
        new = self._cluster.ready_since(group_state, self._move.started_at) if group_state else ()
        return max(0, self._move.plan.buys[group] - len(new))

    def _why_none_come(self, group: GroupState | None) -> Setback | None:
        if group is None or not is_calm(self._cluster, group):
            return Setback.NOT_ALLOWED
        if closure(self._cluster, group) or group.spec.max_size < group.intent.desired:
            return Setback.NO_CAPACITY
        allowed = group.setting("max_node_provision_time") + group.setting("max_node_startup_time")
        is_late = self._cluster.clock.reached(self._move.started_at + allowed)
        return Setback.TIMED_OUT if is_late else None

    def _drain(self, old: Candidate) -> Sequence[Event]:
        cluster, move, requests = self._cluster, self._move, RemovalRequests(self._cluster.state)
        unremovable, name = None, old.node.name
        if (
            requests.parallelism.allows(name)
            and not group_objection(cluster, old.group.spec, Method.CONSOLIDATION, Moment.START)
            and not machine_objection(cluster, old.machine, Method.CONSOLIDATION, Moment.START)
            and (unremovable := self._reason_of(old)) is None
            and (self._is_draining or not self._is_stuck(old))
        ):
            reason = Moved(
                move.id, move.plan.hourly_saving, tuple(move.plan.buys), move.plan.preferred
            )
            requests.make(old.machine, name, FLOOR, reason)
            return requests.made
        if self._is_draining or not self._is_stuck(old):
            return ()
        setback = Setback.NODE_KEPT if unremovable else Setback.TIMED_OUT
        return self._end(MoveEnded(move.id, setback, name, unremovable))

    def _reason_of(self, old: Candidate) -> UnremovableReason | None:
        """Demand may have landed on the new nodes, so the plan counts for nothing now."""
        cluster, name = self._cluster, old.node.name
        if reason := RemovalSimulation(cluster, self._demand, (), (), is_for_move=True).remove(old):
            return reason
        if not (homeless := ReschedulingSimulation(cluster, self._demand).drain([name]).homeless):
            return None
        state, class_of = cluster.state, cluster.snapshot.class_of
        pods = (
            pod.name for pod in state.pods_on[name].values() if class_of(state, pod) in homeless
        )
        return NoRoom(next(pods, ""))

    def _is_stuck(self, old: Candidate) -> bool:
        """A budget needs a while to recover from the last drain, and a deploy to pass."""
        move, groups = self._move, self._groups
        deletions = (groups[g].record.deleted_at for g in move.plan.nodes.values() if g in groups)
        since = max(filter(None, (move.readied_at, *(deletions if move.requested else ()))))
        patience = max(LEAST_PATIENCE, policy_of(self._cluster, old.group).move_after)
        return self._cluster.clock.reached(since + patience)

    def _end(self, end: MoveEnded) -> list[Event]:
        return [*self._end_claims(), end]

    def _end_claims(self) -> list[Event]:
        """Machines that came join the floor, and go as any if no pod needs them."""
        ended: list[Event] = []
        for group, intent in self._cluster.state.intents.items():
            if claim := intent.claims.get(self._move.id):
                group_state = self._groups.get(group)
                missing = min(group_state.unfilled, self._lacking(group)) if group_state else 0
                ended.append(ClaimEnded(group, claim.id, max(0, min(claim.size, missing))))
        return ended
