"""A move under way: wait for its new nodes, drain the old in turn, or give everything back.

Each step follows from the log alone, and is one transaction.
"""

from collections.abc import Sequence
from datetime import timedelta

from events.entries import Event
from events.intents import FLOOR, ClaimEnded
from events.moves import Move, MoveEnded, MoveReadied, Setback
from events.reasons import Keeper, Moved, NoRoom
from services.cluster.closures import closure
from services.cluster.groups import Fleet
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.moves.eligibility import as_candidate, is_calm, may_give, may_go, policy_of
from services.decider.moves.rescheduling import Spreading
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.requests import Requests, is_backed_off, is_free_to_shrink
from services.decider.scale_down.unneeded import Trial

LEAST_PATIENCE = timedelta(minutes=1)


class Course:
    def __init__(self, census: Census, demand: Demand, move: Move) -> None:
        self._census, self._demand, self._move = census, demand, move
        self._fleets = {fleet.name: fleet for fleet in census.fleets}
        self._left = [
            as_candidate(fleet, member)
            for node, group in move.plan.nodes.items()
            if (fleet := self._fleets.get(group))
            for member in (*fleet.ready, *fleet.unready)
            if member.node.name == node
        ]
        self._is_draining = any(
            isinstance(removal.request.reason, Moved)
            for fleet in census.fleets
            for removal in fleet.leaving
        )

    def next_step(self) -> Sequence[Event]:
        setback = next(filter(None, map(self._setback_of, self._left)), None)
        if setback or not self._left:
            return () if self._is_draining else self._end(setback or MoveEnded(self._move.id))
        return self._drain(self._left[0]) if self._move.readied_at else self._await_nodes()

    def _setback_of(self, old: Candidate) -> MoveEnded | None:
        census, fleet, name = self._census, old.fleet, old.node.name
        record = census.state.verdicts.machines.get(old.machine.name)
        if name in self._move.requested and record and record.aborted_at and not record.postponed:
            return MoveEnded(self._move.id, Setback.REMOVAL_ABORTED, name)
        member = next((each for each in fleet.ready if each.node.name == name), None)
        if member and may_give(census, fleet) and may_go(fleet, member):
            return None
        return MoveEnded(self._move.id, Setback.NOT_ALLOWED, name)

    def _await_nodes(self) -> Sequence[Event]:
        move = self._move
        awaited = [group for group in move.plan.buys if self._is_awaited(group)]
        for group in awaited:
            if setback := self._why_none_come(self._fleets.get(group)):
                return self._end(MoveEnded(move.id, setback, group))
        return () if awaited else [*self._end_claims(), MoveReadied(move.id)]

    def _is_awaited(self, group: str) -> bool:
        """A node that looks new may have been bought for pods, with the move's still to come."""
        if self._lacking(group):
            return True
        fleet = self._fleets[group]
        return fleet.unfilled > 0 or bool(fleet.coming or fleet.starting)

    def _lacking(self, group: str) -> int:
        fleet = self._fleets.get(group)
        new = self._census.ready_since(fleet, self._move.started_at) if fleet else ()
        return max(0, self._move.plan.buys[group] - len(new))

    def _why_none_come(self, fleet: Fleet | None) -> Setback | None:
        if fleet is None or not is_calm(self._census, fleet):
            return Setback.NOT_ALLOWED
        if closure(self._census, fleet) or fleet.group.max_size < fleet.intent.desired:
            return Setback.NO_CAPACITY
        allowed = fleet.option("max_node_provision_time") + fleet.option("max_node_startup_time")
        is_late = self._census.clock.reached(self._move.started_at + allowed)
        return Setback.TIMED_OUT if is_late else None

    def _drain(self, old: Candidate) -> Sequence[Event]:
        census, move, requests = self._census, self._move, Requests(self._census.state)
        keeper, name = None, old.node.name
        if (
            requests.parallelism.allows(name)
            and is_free_to_shrink(census, old.fleet)
            and not is_backed_off(census, old.machine)
            and (keeper := self._keeper_of(old)) is None
            and (self._is_draining or not self._is_stuck(old))
        ):
            reason = Moved(
                move.id, move.plan.hourly_saving, tuple(move.plan.buys), move.plan.preferred
            )
            requests.make(old.machine, name, FLOOR, reason)
            return requests.made
        if self._is_draining or not self._is_stuck(old):
            return ()
        setback = Setback.NODE_KEPT if keeper else Setback.TIMED_OUT
        return self._end(MoveEnded(move.id, setback, name, keeper))

    def _keeper_of(self, old: Candidate) -> Keeper | None:
        """Demand may have landed on the new nodes, so the plan counts for nothing now."""
        census, name = self._census, old.node.name
        if keeper := Trial(census, self._demand, (), (), is_for_move=True).remove(old):
            return keeper
        if not (homeless := Spreading(census, self._demand).drain([name]).homeless):
            return None
        state, kind_of = census.state, census.snapshot.kind_of
        pods = (pod.name for pod in state.pods_on[name].values() if kind_of(state, pod) in homeless)
        return NoRoom(next(pods, ""))

    def _is_stuck(self, old: Candidate) -> bool:
        """A budget needs a while to recover from the last drain, and a deploy to pass."""
        move, fleets = self._move, self._fleets
        deletions = (fleets[g].record.deleted_at for g in move.plan.nodes.values() if g in fleets)
        since = max(filter(None, (move.readied_at, *(deletions if move.requested else ()))))
        patience = max(LEAST_PATIENCE, policy_of(self._census, old.fleet).move_after)
        return self._census.clock.reached(since + patience)

    def _end(self, end: MoveEnded) -> list[Event]:
        return [*self._end_claims(), end]

    def _end_claims(self) -> list[Event]:
        """Machines that came join the floor, and go as any if no pod needs them."""
        ended: list[Event] = []
        for group, intent in self._census.state.intents.items():
            if claim := intent.claims.get(self._move.id):
                fleet = self._fleets.get(group)
                missing = min(fleet.unfilled, self._lacking(group)) if fleet else 0
                ended.append(ClaimEnded(group, claim.id, max(0, min(claim.size, missing))))
        return ended
