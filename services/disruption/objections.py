"""Asks the table of rules whether a group, a machine or its pods may be disrupted or deleted."""

from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from typing import Any

from events.cluster import Node, Pod, PodPhase
from events.groups import Group, Machine
from events.reasons import (
    Evacuated,
    Moved,
    Obstacle,
    Outdated,
    PodBlocks,
    PodRule,
    RemovalReason,
    Unneeded,
    UnremovableReason,
)
from events.state import State
from services.cluster.ownership import node_of
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.disruption.jobs import is_awaited
from services.disruption.rules import (
    EVERY,
    GROUP_RULES,
    MACHINE_RULES,
    POD_RULES,
    GroupObjection,
    GroupSubject,
    MachineSubject,
    Method,
    PodSubject,
    Rule,
)
from services.disruption.short_pods import is_short, may_outwait
from services.scheduling.pod_classes import PodClass

NodePods = list[tuple[Pod, PodClass]]
"""The pods on one node."""


class Moment(Enum):
    """How far a removal has come when the table is asked."""

    CANDIDATE = auto()
    """May the node be considered at all?"""
    START = auto()
    """May its removal be requested now?"""
    UNDER_WAY = auto()
    """May its removal go on?"""


def method_of(reason: RemovalReason) -> Method:
    methods = {
        Unneeded: Method.SCALE_DOWN,
        Moved: Method.CONSOLIDATION,
        Outdated: Method.ROLL,
        Evacuated: Method.ORDER,
    }
    return methods.get(type(reason), Method.REPAIR)


def group_objection(
    cluster: ClusterState, group: Group, method: Method, moment: Moment = Moment.CANDIDATE
) -> GroupObjection | None:
    """The first objection. Given several methods, only rules that stop all of them count."""
    return next(group_objections(cluster, group, method, moment), None)


def group_objections(
    cluster: ClusterState, group: Group, method: Method, moment: Moment = Moment.CANDIDATE
) -> Iterator[GroupObjection]:
    """The objection of every rule, in order. A rule is asked only when the iterator reaches it."""
    subject = GroupSubject(cluster, group)
    found = (rule.check(subject) for rule in GROUP_RULES if _applies(rule, method, moment))
    return filter(None, found)


def machine_objection(
    cluster: ClusterState,
    machine: Machine,
    method: Method,
    moment: Moment = Moment.CANDIDATE,
    *,
    node: Node | None = None,
    going: Collection[str] = (),
) -> UnremovableReason | None:
    """`node` is a fresh read, to use instead of the log's. `going` are nodes removed with it."""
    subject = MachineSubject(cluster, machine, node or node_of(cluster.state, machine), going)
    return next(_machine_objections(subject, method, moment), None)


def is_kept_for_good(cluster: ClusterState, machine: Machine, method: Method) -> bool:
    """Whether any rule, and not only the first, keeps the machine until an operator acts."""
    subject = MachineSubject(cluster, machine, node_of(cluster.state, machine))
    objections = _machine_objections(subject, method, Moment.CANDIDATE)
    return any(isinstance(each, Obstacle) for each in objections)


def _machine_objections(
    subject: MachineSubject, method: Method, moment: Moment
) -> Iterator[UnremovableReason]:
    found = (rule.check(subject) for rule in MACHINE_RULES if _applies(rule, method, moment))
    return filter(None, found)


def pod_objection(
    cluster: ClusterState,
    pods: Iterable[tuple[Pod, PodClass]],
    method: Method,
    cleared: set[tuple[PodClass, Method]] | None = None,
) -> PodBlocks | None:
    """`cleared` collects the pod classes that passed, so that replicas are checked only once."""
    cleared = set() if cleared is None else cleared
    for pod, pod_class in pods:
        if (pod_class, method) in cleared:
            continue
        budgets = len(cluster.budgets.covering(pod, pod_class.shape))
        subject = PodSubject(cluster, pod, pod_class.shape, pod_class.reschedulable, budgets)
        if rule := next((r for r in POD_RULES if method in r.blocks and r.check(subject)), None):
            if not (method is Method.SCALE_DOWN and _is_outwaited(cluster, pod, pod_class)):
                return PodBlocks(pod.name, PodRule(rule.name))
        # Under two budgets only a pending pod passes, which says nothing of its replicas.
        elif not (
            subject.is_singled_out or budgets > 1 or cluster.budgets.may_single_out(pod_class.shape)
        ):
            cleared.add((pod_class, method))
    return None


def _is_outwaited(cluster: ClusterState, pod: Pod, pod_class: PodClass) -> bool:
    """Once a node's removal has begun, such pods object again, so that none is evicted."""
    shape = pod_class.shape
    return pod.node not in cluster.draining and (
        is_awaited(cluster, pod, shape)
        or (may_outwait(cluster.state, pod.node) and is_short(pod, shape, cluster.clock))
    )


def node_objection(
    cluster: ClusterState, machine: Machine, method: Method
) -> UnremovableReason | None:
    """What keeps a machine or its pods, however much room there is for them elsewhere."""
    if objection := machine_objection(cluster, machine, method):
        return objection
    node = node_of(cluster.state, machine)
    return pod_objection(cluster, pods_of(cluster, node.name), method) if node else None


def pods_of(cluster: ClusterState, node: str) -> NodePods:
    state, snapshot = cluster.state, cluster.snapshot
    refused = info.refused if (info := snapshot.node_infos.get(node)) else ()
    pods = state.pods_on[node].items()
    return [(pod, snapshot.class_of(state, pod)) for name, pod in pods if name not in refused]


def lasting_pods_of(cluster: ClusterState, node: str) -> NodePods:
    """Without those that are terminating."""
    return [each for each in pods_of(cluster, node) if each[0].phase is not PodPhase.TERMINATING]


def _applies(rule: Rule[Any, Any], method: Method, moment: Moment) -> bool:
    if moment is Moment.CANDIDATE:
        return method in rule.blocks
    return method in rule.blocks | rule.delays and (moment is Moment.START or rule.aborts)


def is_vacant(state: State, name: str) -> bool:
    """Whether Tidemark created the group, and nobody has or wants a machine in it."""
    group, intent = state.groups.get(name), state.intents.get(name)
    if group is None or intent is None or group.origin is None:
        return False
    wanted = group.min_size or group.count or intent.count or intent.desired
    return not (wanted or state.machines_in[name] or intent.removals or intent.unsettled)


def may_be_deleted(state: State, name: str, clock: Clock) -> bool:
    """Whether a whole group may be deleted. The decider asks, and the actuator asks again."""
    if not (is_vacant(state, name) and state.view.is_fresh(clock.now)):
        return False
    order, moves = state.orders.minimums.get(name), state.verdicts.moves.running.values()
    return state.settings.scale_down_enabled and not (
        state.settings.shadow
        or group_objection(ClusterState(state, clock), state.groups[name], EVERY, Moment.START)
        or any(name in move.plan.buys for move in moves)
        or (order and order.at_least and not clock.reached(order.until))
    )
