"""The one cause to which each machine's idle cost is put down, as `why node` would give it."""

from collections.abc import Collection
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from events.cluster import Node
from events.reasons import (
    BudgetBlocks,
    LocalVolume,
    Need,
    Needed,
    NodeNeverSeen,
    NoRoom,
    PodBlocks,
    Protected,
    UnremovableReason,
)
from events.state import State
from events.wording import UNNAMED_WRITER, code_of
from services.cluster.groups import GroupState
from services.cluster.prices import marginal_price
from services.cluster.state import ClusterState
from services.common.times import moment
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.options import ExpansionOption
from services.explanations.nodes import explain_unremovable
from services.history.savings.items import MachineCost
from services.history.why.departures import lasting_obstacle
from services.history.why.inquiry import Inquiry
from services.history.why.phrases import app_of
from services.policies.replacement import MOVES
from services.scheduling.node_info import NodeInfo

FULL, LITTLE = 0.9, 0.5
"""Shares of one of a node's resources that are requested."""

_OF_THE_CLUSTER = (
    Need.RECEIVES_PODS,
    Need.CLUSTER_MINIMUM,
    Need.ON_DEMAND_SHARE,
    Need.SCALE_DOWN_DISABLED,
    Need.CLUSTER_UNHEALTHY,
)


class IdleCause(NamedTuple):
    """Why a machine is kept. Machines whose causes share a key make one finding."""

    reason: str
    subject: str
    why: str
    fix: str = ""
    detail: str = ""
    """Tells apart two causes of one reason and subject."""
    pod: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.reason, self.subject, self.detail


_UNMANAGED = IdleCause(
    "unmanaged",
    "",
    "each is in no group that Tidemark sizes",
    "If it should size them, check --nodes and --node-group-auto-discovery.",
)


class BusyNodes:
    """Consolidation is no fix for a node that is full of one resource, and idle in the others."""

    def __init__(self, cluster: ClusterState, freed: Collection[str]) -> None:
        """`freed` are the nodes whose pods consolidation would move to other nodes."""
        self._cluster, self._freed = cluster, freed

    def cause_of(self, node: Node, group: GroupState) -> IdleCause:
        is_on = MOVES.or_default(group.spec, self._cluster.state.policies).consolidate
        opt_in = "" if is_on else "Opt in to consolidation: tidemark.dev/consolidate=true."
        node_info = self._cluster.snapshot.node_infos[node.name]
        if node.name in self._freed or not (full := _full_resource(node_info)):
            why = "each is above the scale-down threshold"
            # A node that is alone in its group has no other to be merged with.
            may_help = (
                len(group.registered) > 1
                or node.name in self._freed
                or self._cheaper_for(node_info, group)
            )
            return IdleCause(Need.BUSY.value, group.name, why, opt_in if may_help else "")
        why, fix = f"the pods of each take nearly all its {full}, and leave the rest idle", ""
        if cheaper := self._cheaper_for(node_info, group):
            fix = f"Their pods would fit the cheaper machines of {cheaper}. {opt_in}".rstrip()
        elif spare := [each for each in ("cpu", "memory") if _share(node_info, each) < LITTLE]:
            less = " and ".join(spare)
            fix = f"Add a group of smaller machines, with the same {full} and less {less}."
        return IdleCause("full", group.name, why, fix, f"{full} {fix}")

    @cached_property
    def _by_price(self) -> list[ExpansionOption]:
        options = ExpansionOptionCache().options(self._cluster)
        growable = (each for each in options if each.max_increase)
        return sorted(growable, key=lambda each: marginal_price(each.group))

    def _cheaper_for(self, node_info: NodeInfo, group: GroupState) -> str | None:
        """The cheapest group of which one node would hold all of this node's pods."""
        pods, price = node_info.reschedulable_pods(), marginal_price(group)
        for option in takewhile(lambda each: marginal_price(each.group) < price, self._by_price):
            template_node = option.template_node
            room = template_node.empty_room()
            if all(room.reserve(each, count) for each, count in pods.items()) and not any(
                template_node.mismatch(each.placement) for each in pods
            ):
                return option.group.name
        return None


def _full_resource(node_info: NodeInfo) -> str | None:
    if node_info.has_gpus and node_info.utilization() >= FULL:
        return "GPUs"
    return next((each for each in ("cpu", "memory") if _share(node_info, each) >= FULL), None)


def _share(node_info: NodeInfo, resource: str) -> float:
    return node_info.used.get(resource, 0) / max(1, node_info.allocatable.get(resource, 0))


def cause_of(inquiry: Inquiry, item: MachineCost, busy: BusyNodes) -> IdleCause:
    state = inquiry.state
    if (group := item.group) is None:
        return _UNMANAGED
    if item.node is None:
        return IdleCause("no_node", group.name, "each has no node: it is coming, going or lost")
    if item.name in group.departing:
        return IdleCause("removing", group.name, "each is being removed")
    if item.name in state.verdicts.unneeded_since:
        fix = "To have them go sooner, lower --scale-down-unneeded-time."
        return IdleCause("unneeded", group.name, "each is unneeded, and waiting to go", fix)
    reason = lasting_obstacle(inquiry, item.name) or state.verdicts.kept.get(item.name)
    if reason == Needed(Need.BUSY):
        return busy.cause_of(item.node, group)
    if reason:
        return _kept_by(state, reason, group, item.name)
    return IdleCause("undecided", group.name, "Tidemark has yet to judge each")


def _kept_by(state: State, reason: UnremovableReason, group: GroupState, node: str) -> IdleCause:
    code, (why, fix) = code_of(reason), explain_unremovable(reason, group.name)
    match reason:
        case PodBlocks(pod=pod) | NoRoom(pod=pod):
            return IdleCause(code, _workload(state, pod), why, fix, pod=pod)
        case BudgetBlocks(pod=pod, budget=budget):
            return IdleCause(code, budget, why, fix, pod=pod)
        case LocalVolume(claim=claim):
            return IdleCause(code, claim, why, fix)
        case Protected() | NodeNeverSeen():
            return IdleCause(code, node, why, fix)
        case Needed(why=need, detail=detail):
            cause = IdleCause(code, _subject(reason, group, node), why, fix, detail)
            return _in_detail(state, need, group, cause)


def _subject(reason: Needed, group: GroupState, node: str) -> str:
    if reason.why in _OF_THE_CLUSTER:
        return ""
    return {Need.ANNOTATED: node, Need.HEADROOM: reason.detail, Need.BUFFER: reason.detail}.get(
        reason.why, group.name
    )


def _in_detail(state: State, need: Need, group: GroupState, cause: IdleCause) -> IdleCause:
    least = group.minimum.min_size
    match need:
        case Need.GROUP_MINIMUM:
            why = f"the group's minimum size is {group.spec.min_size}"
            return cause._replace(why=why, fix="Lower that minimum.")
        case Need.SCHEDULED:
            return cause._replace(why=f"a schedule holds the group at {least}")
        case Need.ORDERED if order := state.orders.minimums.get(group.name):
            who, until = order.who or "an operator", moment(order.until)
            why = f"{who} asked for at least {order.at_least} until {until}"
            return cause._replace(why=why)
        case Need.CLAIMED if claims := group.intent.claims.values():
            owners = ", ".join(f"{each.size} by {each.owner or UNNAMED_WRITER}" for each in claims)
            return cause._replace(why=f"machines are claimed on top of demand ({owners})")
    return cause


def _workload(state: State, name: str) -> str:
    """The pod's app, so that replicas which keep several nodes make one finding."""
    if (pod := state.pods.get(name)) is None or not (shape := state.shape_of(pod)).controller:
        return name
    return app_of(shape) or name
