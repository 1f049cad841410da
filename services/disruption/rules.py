"""What keeps a node: one table, whose rules each name the methods that they block.

The decider, the roller, the actuator and `why` all ask this table, through `objections.py`. To add
a reason to keep a node, give it a code in `events/reasons.py`, a rule here, and its words in
`services/explanations/nodes.py`. A test then asks for its row in
`docs/troubleshooting/node-stays.md`. If it reads a label or an annotation, list the key in
`services/history/export/kept_names.py`, or a redacted log will not replay.

Rules are asked in order, and only until one objects. That one is the reason which is logged, and
only the timers that were looked at set the next wake-up.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from enum import Flag, auto
from typing import Generic, NamedTuple, TypeVar

from events.apis import ApiStatus
from events.cluster import Maintenance, Node, Pod, protection_of
from events.groups import Group, Machine, MachinePhase, VetoKind
from events.orders import PAUSED
from events.pod_roles import is_expendable
from events.reasons import Need, Needed, NodeNeverSeen, PodRule, Protected, UnremovableReason
from events.shapes import Shape
from events.wording import UNNAMED_WRITER
from services.cluster.budgets import ignores_budgets
from services.cluster.device_pools import device_api_status, needs_devices
from services.cluster.evacuations import closing_order
from services.cluster.gangs import may_be_gang_member
from services.cluster.membership import may_serve_elsewhere
from services.cluster.ownership import may_have_a_node
from services.cluster.rollers import is_contested, is_rolled_by_others
from services.cluster.state import ClusterState
from services.disruption.backoffs import (
    POSTPONEMENT,
    backoff_after,
    drain_backoff_ends_at,
    last_abort,
)
from services.disruption.only_ready import is_only_ready
from services.disruption.start_first import may_start_first, policy_on

KNOWN_CONTROLLERS = ("ReplicaSet", "ReplicationController", "Job", "StatefulSet")

S = TypeVar("S")
R = TypeVar("R")


class Method(Flag):
    """Why a machine would be removed."""

    SCALE_DOWN = auto()
    CONSOLIDATION = auto()
    """Any move, to cheaper machines or back to a preferred group."""
    REPAIR = auto()
    """Removing a machine that is interrupted, unready or without a node."""
    ROLL = auto()
    ORDER = auto()
    """An evacuation: an order to remove or replace nodes, empty a zone or retire a group."""


NONE = Method(0)
TO_SAVE = Method.SCALE_DOWN | Method.CONSOLIDATION
TO_REPLACE = Method.REPAIR | Method.ROLL | Method.ORDER
EVERY = TO_SAVE | TO_REPLACE


@dataclass(frozen=True)
class Rule(Generic[S, R]):
    """One reason to keep a node."""

    name: str
    """The rule's name in the manual's table."""
    check: Callable[[S], R | None]
    blocks: Method = NONE
    """For these methods the node is no candidate: its timers restart, and no surge is added."""
    delays: Method = NONE
    """For these methods the node stays a candidate, and only the start of its removal waits."""
    aborts: bool = True
    """Whether the rule also aborts a removal that has begun."""


class GroupSubject(NamedTuple):
    """What a group rule is asked about: a group that Tidemark sizes."""

    cluster: ClusterState
    group: Group


class GroupObjection(NamedTuple):
    """Why nothing may be removed from a group."""

    reason: Needed
    detail: str = ""


class MachineSubject(NamedTuple):
    """What a machine rule is asked about: a machine, and its node if it has one."""

    cluster: ClusterState
    machine: Machine
    node: Node | None
    going: Collection[str] = ()
    """The nodes that are to be removed with it."""

    @property
    def last_known_node(self) -> Node | None:
        """Ask this for whatever stays on the machine after its Node is deleted."""
        return self.node or self.cluster.state.lost_nodes.get(self.machine.name)


@dataclass
class PodSubject:
    """What a pod rule is asked about. An answer that the shape alone gave can be reused."""

    cluster: ClusterState
    _pod: Pod
    shape: Shape
    reschedulable: bool
    """Whether the pod needs another node: it is not a DaemonSet, mirror or terminating pod."""
    budgets: int
    """How many PodDisruptionBudgets cover the pod."""
    is_singled_out: bool = False
    """Whether a rule has asked something in which the pod's replicas may differ."""

    @property
    def is_safe_to_evict(self) -> bool:
        return not self.reschedulable or self.shape.safe_to_evict == "true"

    @property
    def is_expendable(self) -> bool:
        return is_expendable(self.shape, self.cluster.state.settings)

    @property
    def ignores_budgets(self) -> bool:
        return ignores_budgets(self._pod)

    def is_younger_than(self, age: timedelta) -> bool:
        return self.cluster.clock.within(age, self.pod.created)

    @property
    def pod(self) -> Pod:
        self.is_singled_out = True
        return self._pod


def _scale_down_is_disabled(it: GroupSubject) -> GroupObjection | None:
    is_enabled = it.cluster.state.settings.scale_down_enabled
    return None if is_enabled else GroupObjection(Needed(Need.SCALE_DOWN_DISABLED))


def _cluster_is_unhealthy(it: GroupSubject) -> GroupObjection | None:
    return None if it.cluster.is_healthy else GroupObjection(Needed(Need.CLUSTER_UNHEALTHY))


def _is_held(it: GroupSubject) -> GroupObjection | None:
    holds = it.cluster.state.intents[it.group.name].holds.values()
    return next((_held(hold.name, hold.detail) for hold in holds), None)


def _is_vetoed(it: GroupSubject) -> GroupObjection | None:
    lasting = (veto for veto in it.group.vetoes if veto.kind is not VetoKind.SETTLING)
    return next((_held(veto.kind.value, veto.detail) for veto in lasting), None)


def pause_objection(cluster: ClusterState, group: Group | None) -> GroupObjection | None:
    """A pause counts before the roller has logged its hold.

    With no group, only a pause of the whole cluster counts.
    """
    pause = cluster.state.orders.pause_on(group)
    return _held(PAUSED, f"paused by {pause.who}") if pause else None


def _is_paused(it: GroupSubject) -> GroupObjection | None:
    return pause_objection(it.cluster, it.group)


def _is_contested(it: GroupSubject) -> GroupObjection | None:
    intent = it.cluster.state.intents[it.group.name]
    if not is_contested(intent, it.cluster.clock):
        return None
    writer = intent.last_writer or UNNAMED_WRITER
    return _held("contested", f"{writer} keeps undoing Tidemark's writes")


def _is_rolled_by_others(it: GroupSubject) -> GroupObjection | None:
    is_rolled = is_rolled_by_others(it.cluster.state, it.group.name)
    return _held(VetoKind.ROLLOUT.value, "someone else is rolling it") if is_rolled else None


def _is_closed(it: GroupSubject) -> GroupObjection | None:
    """A roll or a move would add machines to a group that is to get none."""
    if (order := closing_order(it.cluster.state, it.group)) is None:
        return None
    return GroupObjection(Needed(Need.EVACUATING, order.id), f"closed by {order.who}")


def _is_settling(it: GroupSubject) -> GroupObjection | None:
    """A provider catches up after every write, which must not restart any timer."""
    settling = (veto for veto in it.group.vetoes if veto.kind is VetoKind.SETTLING)
    return next((_held(veto.kind.value, veto.detail) for veto in settling), None)


def _held(name: str, detail: str) -> GroupObjection:
    return GroupObjection(Needed(Need.HELD, name), detail)


def _is_annotated(it: MachineSubject) -> Needed | None:
    return Needed(Need.ANNOTATED) if it.node and protection_of(it.node.annotations) else None


def _is_unready(it: MachineSubject) -> Needed | None:
    if it.cluster.state.settings.scale_down_unready_enabled:
        return None
    return Needed(Need.UNREADY) if it.node and it.node.name in it.cluster.unready else None


def _is_backed_off(it: MachineSubject) -> Needed | None:
    state, abort = it.cluster.state, last_abort(it.cluster.state, it.machine)
    if abort is None or abort.postponed:
        return None
    roll = intent.roll if (intent := state.intents.get(it.machine.group)) else None
    if roll and not abort.failed and abort.aborted_at and abort.aborted_at < roll.trying_since:
        return None  # Whoever stopped the drain has since started or resumed a roll.
    is_recent = it.cluster.clock.within(backoff_after(state, abort), abort.aborted_at)
    return Needed(Need.BACKED_OFF) if is_recent else None


def _is_postponed(it: MachineSubject) -> Needed | None:
    """The machine's last removal was aborted only because its provider was settling."""
    clock, abort = it.cluster.clock, last_abort(it.cluster.state, it.machine)
    is_recent = abort and abort.postponed and clock.within(POSTPONEMENT, abort.aborted_at)
    return Needed(Need.BACKED_OFF) if is_recent else None


def _is_in_drain_backoff(it: MachineSubject) -> Needed | None:
    """An empty or an unready node has no pod that its drain could leave without room."""
    cluster, until = it.cluster, drain_backoff_ends_at(it.cluster.state, it.machine.group)
    if until is None or it.node is None or it.node.name in cluster.unready:
        return None
    is_empty = cluster.snapshot.node_infos[it.node.name].is_empty
    return None if is_empty or cluster.clock.reached(until) else Needed(Need.RESTING)


def _is_cordoned(it: MachineSubject) -> Needed | None:
    return Needed(Need.CORDONED) if it.node and it.node.cordoned else None


def interruption_of(cluster: ClusterState, node: str) -> Needed | None:
    """Repair removes an interrupted node, so no other method counts on it or removes it."""
    notice = cluster.interrupted.get(node)
    return Needed(Need.INTERRUPTED, notice) if notice else None


def _is_interrupted(it: MachineSubject) -> Needed | None:
    return interruption_of(it.cluster, it.node.name) if it.node else None


def _is_evacuating(it: MachineSubject) -> Needed | None:
    order = it.cluster.evacuating.get(it.node.name) if it.node else None
    return Needed(Need.EVACUATING, order.id) if order else None


def _is_in_maintenance(it: MachineSubject) -> Needed | None:
    """Such a node is often empty or unready, and its administrator expects it to come back."""
    is_worked_on = it.node and Maintenance.IN_PROGRESS in it.node.maintenance
    return Needed(Need.IN_MAINTENANCE) if is_worked_on else None


def _is_booked(it: MachineSubject) -> Needed | None:
    request = it.cluster.booked_nodes.get(it.node.name) if it.node else None
    return Needed(Need.BOOKED, request) if request else None


def _may_have_a_node(it: MachineSubject) -> Needed | None:
    """A machine with no known node goes undrained, so a busy node that may be its own keeps it."""
    may_have_one = not it.node and may_have_a_node(it.cluster.state, it.machine, it.cluster.clock)
    return Needed(Need.UNMATCHED) if may_have_one else None


def _is_protected(it: MachineSubject) -> Protected | None:
    return Protected(it.machine.protection) if it.machine.protection else None


def _may_serve_elsewhere(it: MachineSubject) -> NodeNeverSeen | None:
    is_unknown = not it.node and may_serve_elsewhere(it.cluster.state, it.machine)
    return NodeNeverSeen(it.machine.name) if is_unknown else None


def _has_a_local_volume(it: MachineSubject) -> UnremovableReason | None:
    state, machine = it.cluster.state, it.machine
    if node := it.last_known_node:
        return it.cluster.local_volume_of(node, it.going)
    # A machine that was running before the watcher looked may have had a Node that it never saw.
    seen_at, since = state.machine_seen_at.get(machine.name), state.view.unbroken_since
    was_running = machine.phase is MachinePhase.RUNNING and seen_at and since and seen_at <= since
    return it.cluster.local_volumes.orphaned(state) if was_running else None


def _is_not_safe_to_evict(it: PodSubject) -> bool:
    return it.shape.safe_to_evict == "false"


def _has_two_budgets(it: PodSubject) -> bool:
    """The Eviction API refuses such a pod, whatever the budgets allow."""
    return it.reschedulable and it.budgets > 1 and not it.ignores_budgets


def _is_unmodelled(it: PodSubject) -> bool:
    """Without the latest slices and claims, a device that is taken could seem free."""
    state = it.cluster.state
    is_blind = needs_devices(state, it.shape) and device_api_status(state) is not ApiStatus.SERVED
    return it.reschedulable and bool(it.shape.unmodelled or is_blind)


def _awaits_completion(it: PodSubject) -> bool:
    return it.reschedulable and it.shape.safe_to_evict == "on-completion" and not it.is_expendable


def _has_no_controller(it: PodSubject) -> bool:
    return not (it.shape.controller or it.is_safe_to_evict or it.is_expendable)


def _is_of_a_gang(it: PodSubject) -> bool:
    """The other members would stop or start over, so `safe-to-evict` on one pod is not enough."""
    return it.reschedulable and may_be_gang_member(it.cluster.state, it.shape)


def _is_of_a_job(it: PodSubject) -> bool:
    """An eviction throws the pod's work away, and counts against the Job's backoffLimit."""
    return it.shape.controller == "Job" and not it.is_safe_to_evict


def _has_a_custom_controller(it: PodSubject) -> bool:
    is_checked = it.cluster.state.settings.skip_nodes_with_custom_controller_pods
    is_known = it.shape.controller in KNOWN_CONTROLLERS
    return is_checked and not (is_known or it.is_safe_to_evict or it.is_expendable)


def _is_a_new_system_pod(it: PodSubject) -> bool:
    timeout = it.cluster.state.settings.blocking_system_pod_distruption_timeout
    is_exempt = it.is_safe_to_evict or it.is_expendable
    return _is_system_pod(it) and not is_exempt and it.is_younger_than(timeout)


def _has_local_storage(it: PodSubject) -> bool:
    """As in Cluster Autoscaler, a system pod that is old enough may go even with its storage."""
    is_checked = it.cluster.state.settings.skip_nodes_with_local_storage and not _is_system_pod(it)
    return is_checked and it.shape.local_storage and not (it.is_safe_to_evict or it.is_expendable)


def _is_system_pod(it: PodSubject) -> bool:
    is_checked = it.cluster.state.settings.skip_nodes_with_system_pods
    return is_checked and it.shape.namespace == "kube-system" and not it.budgets


def _is_the_only_ready_pod(it: PodSubject) -> bool:
    """Once a drain has begun, the actuator holds such a pod back until another is ready."""
    cluster, pod = it.cluster, it.pod
    if pod.node in cluster.draining or not is_only_ready(cluster, pod, it.shape):
        return False
    is_allowed = policy_on(cluster, pod.node).move_only_ready_pods
    return not (is_allowed or may_start_first(cluster, pod, it.shape))


GROUP_RULES: tuple[Rule[GroupSubject, GroupObjection], ...] = (
    Rule("scale_down_disabled", _scale_down_is_disabled, blocks=TO_SAVE, aborts=False),
    Rule("cluster_unhealthy", _cluster_is_unhealthy, blocks=TO_SAVE | Method.REPAIR, aborts=False),
    Rule("hold", _is_held, blocks=EVERY),
    # The actuator asks the provider itself for a veto, before each step.
    Rule("veto", _is_vetoed, blocks=EVERY, aborts=False),
    Rule("pause", _is_paused, blocks=EVERY),
    Rule("contested", _is_contested, blocks=EVERY, aborts=False),
    Rule("foreign_roll", _is_rolled_by_others, blocks=EVERY, aborts=False),
    Rule("closed", _is_closed, blocks=Method.CONSOLIDATION | Method.ROLL, aborts=False),
    Rule("settling", _is_settling, delays=EVERY, aborts=False),
)
MACHINE_RULES: tuple[Rule[MachineSubject, UnremovableReason], ...] = (
    Rule("annotated", _is_annotated, blocks=EVERY),
    Rule("unready", _is_unready, blocks=Method.SCALE_DOWN, aborts=False),
    Rule("backed_off", _is_backed_off, blocks=TO_SAVE, delays=TO_REPLACE, aborts=False),
    Rule("postponed", _is_postponed, delays=EVERY, aborts=False),
    Rule("resting", _is_in_drain_backoff, blocks=TO_SAVE, aborts=False),
    Rule("cordoned", _is_cordoned, blocks=Method.CONSOLIDATION, aborts=False),
    Rule("interrupted", _is_interrupted, blocks=TO_SAVE, aborts=False),
    Rule("evacuating", _is_evacuating, blocks=TO_SAVE, aborts=False),
    Rule("in_maintenance", _is_in_maintenance, blocks=EVERY & ~Method.ORDER),
    Rule("booked", _is_booked, blocks=TO_SAVE, delays=Method.ROLL | Method.ORDER),
    Rule("unmatched", _may_have_a_node, blocks=EVERY),
    Rule("protected", _is_protected, blocks=EVERY),
    Rule("node_never_seen", _may_serve_elsewhere, blocks=EVERY),
    Rule("local_volume", _has_a_local_volume, blocks=EVERY),
)
# A pod rule has only `blocks`. Scale-down waits for some pods to end: see jobs and short_pods.
POD_RULES: tuple[Rule[PodSubject, bool], ...] = (
    Rule(PodRule.NOT_SAFE_TO_EVICT, _is_not_safe_to_evict, blocks=EVERY),
    Rule(PodRule.TWO_BUDGETS, _has_two_budgets, blocks=EVERY),
    Rule(PodRule.UNMODELLED, _is_unmodelled, blocks=EVERY),
    Rule(PodRule.AWAITS_COMPLETION, _awaits_completion, blocks=EVERY),
    Rule(PodRule.NO_CONTROLLER, _has_no_controller, blocks=EVERY),
    Rule(PodRule.GANG_MEMBER, _is_of_a_gang, blocks=TO_SAVE),
    Rule(PodRule.UNFINISHED_JOB, _is_of_a_job, blocks=TO_SAVE),
    Rule(PodRule.CUSTOM_CONTROLLER, _has_a_custom_controller, blocks=TO_SAVE),
    Rule(PodRule.SYSTEM_POD, _is_a_new_system_pod, blocks=TO_SAVE),
    Rule(PodRule.LOCAL_STORAGE, _has_local_storage, blocks=TO_SAVE),
    Rule(PodRule.ONLY_READY_POD, _is_the_only_ready_pod, blocks=Method.CONSOLIDATION),
)
RULES = (*GROUP_RULES, *MACHINE_RULES, *POD_RULES)
