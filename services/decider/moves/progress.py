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
    is_undisturbed,
    may_move_from,
    policy_of,
    remaining,
)
from services.decider.moves.rescheduling import ReschedulingSimulation
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.removals import RemovalRequests
from services.decider.scale_down.unneeded import move_objection
from services.disruption.objections import Moment, group_objection, machine_objection, pods_of
from services.disruption.rules import Method

SHORTEST_TIMEOUT = timedelta(minutes=1)
LONGEST_QUEUE = timedelta(hours=1)
"""How long a move may wait its turn behind other removals."""


def next_steps(cluster: ClusterState, demand: Demand) -> Sequence[Event]:
    """The next step of the oldest move that has one. The others then see what it did."""
    moves = cluster.state.verdicts.moves.running.values()
    return next(filter(None, (MoveProgress(cluster, demand, m).next_step() for m in moves)), ())


class MoveProgress:
    """Decides the next step of one running move."""

    def __init__(self, cluster: ClusterState, demand: Demand, move: Move) -> None:
        self._cluster, self._demand, self._move = cluster, demand, move
        self._groups = {group.name: group for group in cluster.groups}
        self._remaining = remaining(cluster, move.plan.nodes)
        reasons = (each.request.reason for group in cluster.groups for each in group.leaving)
        self._is_draining = any(isinstance(r, Moved) and r.move == move.id for r in reasons)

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
            reason = Moved(
                move.id,
                plan.hourly_saving,
                tuple(plan.buys),
                plan.preferred,
                plan.price_is_estimated,
            )
            requests.make(old.machine, name, FLOOR, reason)
            return requests.made
        # With no drain to wait for, room will not come, and the node's own is better used.
        is_vain = isinstance(unremovable, NoRoom) and not (move.plan.buys or cluster.draining)
        if self._is_draining or not (is_vain or self._is_stuck(old)):
            return ()
        setback = MoveFailure.NODE_KEPT if unremovable else MoveFailure.TIMED_OUT
        return self._end(MoveEnded(move.id, setback, name, unremovable))

    def _unremovable_reason(self, old: Candidate) -> UnremovableReason | None:
        """Other pods may have landed on the new nodes, so the drain is simulated afresh."""
        cluster, name, verdicts = self._cluster, old.node.name, self._cluster.state.verdicts
        if reason := move_objection(cluster, self._demand, old):
            return reason
        moving = list(verdicts.moves.moving())
        no_room = self._no_room(
            name, [*moving, *verdicts.moves.planned(), *verdicts.unneeded_since]
        )
        # Machines have been added for this move, so it goes before drains that have not begun.
        return no_room and self._no_room(name, moving) if self._move.plan.buys else no_room

    def _no_room(self, node: str, closed: list[str]) -> NoRoom | None:
        """Drains that run side by side evict in any order, so both orders must leave room."""
        simulation = ReschedulingSimulation(self._cluster, self._demand, closed)
        disturbs = simulation.disturbs_others(node)
        simulation.land_evicted()
        if not ((unplaced := simulation.drain([node]).unplaced) or disturbs):
            return None
        stranded = {each.replaces or each for each in unplaced}
        pods = pods_of(self._cluster, node)
        return NoRoom(next((pod.name for pod, pod_class in pods if pod_class in stranded), ""))

    def _is_stuck(self, old: Candidate) -> bool:
        """A PodDisruptionBudget needs a while to recover from the last drain, or from a rollout."""
        clock, readied_at = self._cluster.clock, self._move.readied_at
        assert readied_at
        deletions = (group.record.deleted_at for group in self._cluster.groups)
        since = max(filter(None, (readied_at, *deletions)))
        timeout = max(SHORTEST_TIMEOUT, policy_of(self._cluster, old.group).move_after)
        return clock.reached(min(since, readied_at + LONGEST_QUEUE) + timeout)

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
