"""Sorts the nodes that evacuations cover into those that can go and those that something keeps."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from events.entries import Event
from events.evacuations import Evacuation, EvacuationProgressed, EvacuationRecord
from events.intents import Claim, ClaimEnded, ClaimKind, ClaimTaken, FloorLowered, RemovalRequested
from events.reasons import (
    BudgetBlocks,
    Closed,
    Closure,
    Evacuated,
    Need,
    Needed,
    NoRoom,
    UnremovableReason,
    Verb,
)
from services.cluster.baseline import baseline
from services.cluster.evacuations import closing_order, covered_nodes, strays_into
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.health import is_backed_off, scale_up_objection
from services.cluster.state import ClusterState
from services.cluster.templates import ARRIVAL_GRACE
from services.decider.demand import Demand
from services.decider.evacuations.destinations import Destinations
from services.decider.evacuations.payers import Payers
from services.decider.scale_down.removals import RemovalRequests
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.disruption.drains import DrainSimulation, shut_budgets
from services.disruption.objections import (
    Moment,
    NodePods,
    group_objection,
    lasting_pods_of,
    machine_objection,
    pod_objection,
    pods_of,
)
from services.disruption.rules import Method

MOST_TRIES = 50
"""The most drains that one decision simulates in vain."""


class OrderedNode(NamedTuple):
    """A node that an order covers."""

    order: Evacuation
    group: GroupState
    member: MachineWithNode

    @property
    def name(self) -> str:
        return self.member.node.name

    @property
    def claim(self) -> str:
        """The id of the claim that holds the node's replacement."""
        return f"{self.order.id}/{self.name}"


class EvacuationPlan:
    """Scale-up finds room for the pods of the `movable` nodes. None is bought for `kept` ones."""

    def __init__(self, cluster: ClusterState, option_cache: ExpansionOptionCache) -> None:
        self._cluster, self._option_cache = cluster, option_cache
        self.kept: dict[str, UnremovableReason] = {}
        self.ordered_nodes = [
            OrderedNode(order, group, member)
            for group in cluster.groups
            for member in (*group.unready, *group.starting, *group.ready)
            if (order := cluster.evacuating.get(member.node.name))
        ]
        for each in self.ordered_nodes:
            if reason := self._lasting_objection(each):
                self.kept[each.name] = reason
        self._keep_minimums()
        self.movable = [each for each in self.ordered_nodes if each.name not in self.kept]

    @cached_property
    def destinations(self) -> Destinations:
        options = self._option_cache.options(self._cluster)
        return Destinations(self._cluster, options, [each.name for each in self.ordered_nodes])

    def claims(self) -> list[Event]:
        """One machine for each node that is to be replaced, as far as its group may grow."""
        return [*self._spent_claims()] or [*self._new_claims()]

    def newly_closed(self) -> list[EvacuationProgressed]:
        """The groups whose nodes show what their templates do not: the next node could match."""
        state = self._cluster.state
        found: dict[str, dict[str, None]] = {}
        for each in self.ordered_nodes:
            order, group = each.order, each.group
            if (
                order.verb is Verb.EVACUATE
                and group.name not in state.evacuations.standing[order.id].closed
                and (
                    strays_into(order, group.spec, group.template, each.member.node)
                    or self._was_born_matching(each)
                )
            ):
                found.setdefault(order.id, {})[group.name] = None
        return [
            EvacuationProgressed(
                name, self._left(state.evacuations.standing[name]), closed=(*each,)
            )
            for name, each in found.items()
        ]

    def _was_born_matching(self, each: OrderedNode) -> bool:
        """Whether the node was made after the order. Left open, its group would make more."""
        state, clock, (machine, node) = self._cluster.state, self._cluster.clock, each.member
        life = state.node_lives[node.name]
        return (
            state.machine_seen_at[machine.name] > each.order.since
            and life.birth_taints is not None
            and (not node.ready or clock.within(ARRIVAL_GRACE, life.readiness_since))
            and not closing_order(state, each.group.spec, each.group.template)
        )

    def withdrawals(self) -> list[FloorLowered]:
        """Takes back each raise of a closed group that has yet to be sent to the provider."""
        found = []
        for group in self._cluster.groups:
            if not (unsent := group.unsent_over(0)):
                continue
            if order := closing_order(self._cluster.state, group.spec, group.template):
                floor, why = group.intent.floor, Closed(Closure.EVACUATED, order.id)
                found.append(FloorLowered(group.name, floor, floor - unsent, why))
        return found

    def next_step(self, demand: Demand) -> list[RemovalRequested] | list[EvacuationProgressed]:
        """Requests the removals that can start now or, failing that, logs what keeps the nodes."""
        cluster, requests = self._cluster, RemovalRequests(self._cluster.state)
        payers = {group: Payers(cluster, group) for group in {each.group for each in self.movable}}
        waiting: dict[str, UnremovableReason] = {}
        drains, tries = None, 0
        for each in self.movable:
            machine, payer = each.member.machine, payers[each.group]
            if reason := self._delay(each, payer):
                waiting[each.name] = reason
                continue
            if not (self._has_replacement(each, payer) and requests.parallelism.allows(each.name)):
                continue
            drains = drains or DrainSimulation(cluster, baseline(cluster, demand.pod_counts))
            if reason := drains.add(machine, Method.ORDER, self.staying_pods(each)):
                waiting[each.name], tries = reason, tries + 1
                if tries >= MOST_TRIES:
                    break
                continue
            claim = each.claim if each.claim in each.group.intent.claims else ""
            why = Evacuated(each.order.id, each.order.verb, each.order.who, each.member.node.ready)
            paid_by = payer.take(each.member, claim, keeps_size=self._is_replaced(each))
            requests.make(machine, each.name, paid_by, why)
        return requests.made or list(self._progress(waiting))

    def _lasting_objection(self, each: OrderedNode) -> UnremovableReason | None:
        cluster = self._cluster
        if held := group_objection(cluster, each.group.spec, Method.ORDER):
            return held.reason
        if reason := machine_objection(cluster, each.member.machine, Method.ORDER):
            return reason
        if blocks := pod_objection(cluster, self.staying_pods(each), Method.ORDER):
            return blocks
        stranded = self.destinations.stranded_on(each.name)
        return NoRoom(stranded[0].name) if stranded else None

    def _keep_minimums(self) -> None:
        """A closed group gets no replacement, so the nodes that it cannot shrink by stay."""
        by_group: dict[GroupState, list[OrderedNode]] = {}
        for each in self.ordered_nodes:
            if each.name not in self.kept:
                by_group.setdefault(each.group, []).append(each)
        for group, left in by_group.items():
            if not (payers := Payers(self._cluster, group)).is_closed:
                continue
            while turn := next((each for each in left if not payers.objection(each.member)), None):
                payers.take(turn.member)
                left.remove(turn)
            self.kept |= {e.name: why for e in left if (why := payers.objection(e.member))}

    def staying_pods(self, each: OrderedNode) -> NodePods:
        """A terminating pod protects nothing on a dead node, where it would never finish."""
        if each.member.node.ready:
            return pods_of(self._cluster, each.name)
        return lasting_pods_of(self._cluster, each.name)

    def _delay(self, each: OrderedNode, payers: Payers) -> UnremovableReason | None:
        """What holds back a node whose pods are being found room all the same."""
        cluster, group = self._cluster, each.group
        if held := group_objection(cluster, group.spec, Method.ORDER, Moment.START):
            return held.reason
        if reason := machine_objection(cluster, each.member.machine, Method.ORDER, Moment.START):
            return reason
        if payers.is_closed and (reason := payers.objection(each.member)):
            return reason
        if self._is_replaced(each) and not self._has_replacement(each, payers):
            closed = scale_up_objection(cluster, group)
            return Needed(Need.NO_REPLACEMENT, group.name) if closed else None
        return next(self.shut_budgets(each), None)

    def shut_budgets(self, each: OrderedNode) -> Iterator[BudgetBlocks]:
        """A drain that began under one of these would evict the node's other pods for nothing."""
        cluster = self._cluster
        pods = pods_of(cluster, each.name) if cluster.state.budgets else ()
        moving = (pod for pod, pod_class in pods if pod_class.reschedulable)
        return shut_budgets(cluster, moving, Method.ORDER)

    def _is_replaced(self, each: OrderedNode) -> bool:
        group = each.group
        is_asked = each.order.verb is Verb.REPLACE
        return is_asked and not closing_order(self._cluster.state, group.spec, group.template)

    def _has_replacement(self, each: OrderedNode, payers: Payers) -> bool:
        """A group at its maximum cannot add a node first, so its nodes go one at a time."""
        group, intent = each.group, each.group.intent
        if not self._is_replaced(each):
            return True
        if each.claim in intent.claims:
            return payers.arrived > 0
        is_at_work = intent.claimed_by(ClaimKind.ORDER) or group.leaving or group.is_growing
        return not (is_at_work or payers.replaced or scale_up_objection(self._cluster, group))

    def _spent_claims(self) -> Iterator[ClaimEnded]:
        """The claims of nodes that are no longer to be replaced, and those that brought nothing.

        A node that is kept for a while keeps its claim, or a second machine would be bought for it.
        """
        wanted = {each.claim for each in self.ordered_nodes if self._is_replaced(each)}
        for group in self._cluster.groups:
            paying = {removal.request.payer for removal in group.leaving}
            missing = max(0, group.unfilled)
            has_failed = is_backed_off(self._cluster, group)
            for claim in reversed(group.intent.claims.values()):
                is_free = claim.kind is ClaimKind.ORDER and claim.id not in paying
                if is_free and (claim.id not in wanted or (has_failed and missing)):
                    yield ClaimEnded(group.name, claim.id, min(1, missing))
                    missing = max(0, missing - 1)

    def _new_claims(self) -> Iterator[ClaimTaken]:
        cluster, limits = self._cluster, None
        room: dict[GroupState, int] = {}
        for each in filter(self._is_replaced, self.movable):
            group = each.group
            if each.claim in group.intent.claims or scale_up_objection(cluster, group):
                continue
            limits = limits or cluster.room_to_grow()
            left = room.setdefault(group, group.spec.max_size - group.intent.desired)
            if limits.take_up_to(group.footprint, min(1, left)):
                room[group] -= 1
                why = f"to replace {each.name}"
                yield ClaimTaken(
                    group.name, Claim(each.claim, ClaimKind.ORDER, 1, each.order.who, why)
                )

    def _progress(self, waiting: dict[str, UnremovableReason]) -> Iterator[EvacuationProgressed]:
        """While machines come or nodes are drained, a lack of room or of budget is no news."""
        cluster = self._cluster
        is_busy = any(group.is_growing or group.leaving for group in cluster.groups)
        kept: dict[str, dict[str, UnremovableReason]] = {}
        for node, reason in (self.kept if is_busy else self.kept | waiting).items():
            kept.setdefault(cluster.evacuating[node].id, {})[node] = reason
        for name, record in cluster.state.evacuations.standing.items():
            own, left = kept.get(name, {}), self._left(record)
            changed = {node: why for node, why in own.items() if record.kept.get(node) != why}
            still = (node for node in record.kept if node not in own)
            freed = tuple(node for node in still if not (is_busy and node in waiting))
            if changed or freed or left != record.left:
                yield EvacuationProgressed(name, left, changed, freed)

    def _left(self, record: EvacuationRecord) -> int:
        return len(covered_nodes(self._cluster.state, [record.order], self._cluster.group_of))
