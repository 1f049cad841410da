"""What is checked afresh before each step of a removal. Any doubt raises `GiveUp`."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from events.cluster import TO_BE_DELETED, Node, Volume
from events.conditions import is_rolling
from events.groups import Machine, MachinePhase, Veto, VetoKind, short_id
from events.intents import NOBODY, RemovalRequested
from events.ledger import Removal, Stage
from events.orders import PAUSED
from events.outcomes import AbortReason, Held, Overtaken, PodArrived, Vetoed
from events.pod_roles import must_move
from events.reasons import (
    Broken,
    Evacuated,
    Interrupted,
    LaunchFailed,
    Need,
    Needed,
    NoRoom,
    Outdated,
    PodBlocks,
    Unneeded,
    UnremovableReason,
)
from events.state import State
from services.actuator.pauses import standing_pause
from services.actuator.removal import marks
from services.actuator.removal.pods import STUCK_AFTER, DrainOrder, NodePod, PodReader
from services.cluster.evacuations import closing_order, covers
from services.cluster.local_volumes import LocalVolumes
from services.cluster.ownership import belongs_to_namesake, could_be_of, owned_nodes
from services.cluster.readiness import Usability
from services.cluster.state import ClusterState, ClusterStateCache
from services.common.clock import Clock
from services.disruption.drains import drain_objection
from services.disruption.objections import (
    Moment,
    group_objection,
    machine_objection,
    method_of,
    pod_objection,
)
from services.disruption.order_requests import is_lifted
from services.disruption.rules import Method
from services.disruption.start_first import may_start_first
from services.explanations.nodes import explain_unremovable
from services.kube.client import Kube
from services.kube.nodes import NodeStatus, WireNode, node_fact
from services.kube.objects import NODES
from services.kube.storage import VOLUMES, WireVolume, volume_fact
from services.providers.protocol import Provider, Reading
from services.runtime.leading import LeaderSession
from services.scheduling.pod_classes import EvictionOrder

PROMPT_S = 0.5
"""If an append takes longer than this, the provider is asked again."""


class GiveUp(Exception):
    """The removal must be aborted."""

    def __init__(self, reason: AbortReason) -> None:
        self.reason = reason


class NotYet(GiveUp):
    """The removal cannot go on now, but is worth a short wait before it is aborted."""


@dataclass(frozen=True)
class RemovalChecks:
    """The checks of one removal against the log, the provider and the API server."""

    session: LeaderSession
    kube: Kube
    provider: Provider
    request: RemovalRequested
    cache: ClusterStateCache = field(default_factory=ClusterStateCache)
    surging: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a pod is detached. All removals share it."""
    reader: PodReader = field(default_factory=PodReader)

    @property
    def method(self) -> Method:
        return method_of(self.request.reason)

    @property
    def removal(self) -> Removal | None:
        """The removal as the ledger has it, or None once it has ended."""
        intent = self.session.state.intents.get(self.request.group)
        return intent.removals.get(self.request.id) if intent else None

    def clock(self) -> Clock:
        return Clock(self.session.now())

    def cluster(self) -> ClusterState:
        return ClusterState(self.session.state, self.clock(), self.cache)

    def going_nodes(self) -> set[str]:
        return set(self.cluster().departing)

    def starts_first(self, pod: NodePod) -> bool:
        """A repair waits for no replacement, since its node may be lost at any moment."""
        is_planned = self.method is not Method.REPAIR
        return is_planned and may_start_first(self.cluster(), pod.fact, pod.shape)

    def _rules_permit(
        self, machine: Machine, node: Node | None = None, volumes: Iterable[Volume] | None = None
    ) -> None:
        """Ask the table of rules, with what was just read in place of what the log has."""
        cluster = self.cluster()
        if volumes is not None:
            cluster.local_volumes = LocalVolumes(volumes)
        if reason := machine_objection(cluster, machine, self.method, Moment.UNDER_WAY, node=node):
            raise _giving_up(reason)

    def log_permits(self) -> None:
        state = self.session.state
        intent = state.intents.get(self.request.group)
        if intent is None or self.request.group not in state.groups:
            raise GiveUp(Overtaken("the group is no longer Tidemark's to size"))
        group = state.groups[self.request.group]
        if objection := group_objection(self.cluster(), group, self.method, Moment.UNDER_WAY):
            raise _giving_up(objection.reason)
        reason = self.request.reason
        if isinstance(reason, Outdated) and not is_rolling(intent, reason.roll):
            raise GiveUp(Held("its roll is not running"))
        # The provider replaces an interrupted machine whether or not Tidemark drains it.
        is_replaced = self.request.payer == NOBODY and not isinstance(reason, Interrupted)
        if is_replaced and (order := closing_order(state, group)):
            raise GiveUp(Overtaken(f"it would be replaced, and order {order.id} closes its group"))
        if node := state.nodes.get(self.request.node):
            self._is_still_ordered(node)
        if not state.view.is_fresh(self.session.now()):
            raise NotYet(Overtaken("the watcher has not confirmed its view lately"))

    def _is_still_ordered(self, node: Node) -> None:
        if isinstance(self.request.reason, Evacuated):
            orders = self.session.state.evacuations.orders()
            covering = (order for order in orders if covers(order, node, self.request.group))
            if all(is_lifted(self.cluster(), order) for order in covering):
                raise GiveUp(Overtaken("its order was cancelled, or no longer covers it"))

    async def all_permit(self) -> None:
        """Ask the provider, and then the log at its head in SQL."""
        await self.provider_permits(await self.provider.read(self.request.group))
        await still_permit_after(self.session.confirm(), [self])

    async def provider_permits(self, reading: Reading | None) -> Machine:
        request = self.request
        if reading is None:
            raise GiveUp(Overtaken("the group is no longer Tidemark's to size"))
        wanted = (request.machine, request.machine_uid)
        machine = next((each for each in reading.machines if (each.name, each.uid) == wanted), None)
        if machine is None or machine.phase is MachinePhase.GOING:
            raise GiveUp(Overtaken("the machine is already going"))
        if await self._has_another_node(machine):
            raise GiveUp(Overtaken(f"the machine has joined the cluster as {machine.node}"))
        if isinstance(request.reason, LaunchFailed) and machine.phase is not MachinePhase.FAILED:
            # Providers retry a launch. The machine is booting, and could join after the last check.
            raise GiveUp(Overtaken("the machine has been launched after all"))
        is_at_minimum = reading.group.count <= reading.group.min_size
        if request.node and request.payer != NOBODY and is_at_minimum:
            raise GiveUp(Overtaken("the group is at its minimum size"))
        self._rules_permit(machine)
        if await standing_pause(self.session, self.kube, reading.group):
            raise GiveUp(Held(PAUSED))
        if veto := await self.provider.veto(reading, machine):
            raise (NotYet if veto.kind is VetoKind.SETTLING else GiveUp)(Vetoed(veto))
        return machine

    async def _has_another_node(self, machine: Machine) -> bool:
        if machine.node in ("", self.request.node):
            return False
        # A provider may go on naming a node that was deleted.
        return bool(self.request.node or await self.kube.find(NODES.path(machine.node), WireNode))

    async def node(self, *, marked: bool) -> WireNode:
        node = await self.kube.find(NODES.path(self.request.node), WireNode)
        if node is None:
            raise GiveUp(Overtaken("the node is gone"))
        # The node's resources may be unreadable, and no rule that aborts a removal goes by them.
        fact = node_fact(replace(node, status=NodeStatus(conditions=node.status.conditions)))
        self._rules_permit(self._machine(), fact)
        self._is_still_ordered(fact)
        if isinstance(self.request.reason, Broken) and self._has_recovered(node):
            raise GiveUp(Overtaken("the node is ready again"))
        removal = marks.removal_in(node.spec.taints)
        if marked and removal != self.request.id:
            raise GiveUp(Overtaken("someone took the removal's taint off the node"))
        is_ours = marks.owner_of(node.spec.taints, node.metadata.annotations)
        if not is_ours and any(each.key == TO_BE_DELETED for each in node.spec.taints):
            raise GiveUp(Overtaken("another autoscaler is removing the node"))
        return node

    def _machine(self) -> Machine:
        if (machine := self.session.state.machines.get(self.request.machine)) is None:
            raise GiveUp(Overtaken("the machine is no longer listed"))
        return machine

    def _has_recovered(self, wire: WireNode) -> bool:
        try:
            node = node_fact(wire)
        except ValueError as error:
            raise GiveUp(Overtaken(f"the node cannot be read: {error}")) from None
        return Usability(self.session.state, self.request.group).is_usable(self._machine(), node)

    async def pods(self) -> list[NodePod]:
        """The node's pods. Gives up if the taint is gone."""
        _, pods = await asyncio.gather(
            self.node(marked=True), self.reader.read(self.kube, self.request.node)
        )
        reason = self.request.reason
        was_unready = isinstance(reason, Unneeded | Evacuated) and not reason.ready
        is_dead = was_unready or isinstance(reason, Broken)
        return [each for each in pods if not (is_dead and self._has_had_its_time(each))]

    def _has_had_its_time(self, pod: NodePod) -> bool:
        """Whether a pod on a dead node has had the grace that an eviction would have given it.

        Kubernetes deletes such pods with their whole grace period, which can be days.
        """
        grace_s = DrainOrder(self.session.state.settings).grace_s(pod)
        is_overlong = (pod.meta.deletion_grace_period_seconds or 0) > grace_s
        return is_overlong and self._has_drained_for(timedelta(seconds=grace_s) + STUCK_AFTER)

    def _has_drained_for(self, span: timedelta) -> bool:
        if (removal := self.removal) is None or removal.stage < Stage.DRAINING:
            return False
        return removal.stage > Stage.DRAINING or self.session.now() - removal.since > span

    def objection_to(self, pods: list[NodePod]) -> PodBlocks | None:
        """The first of these pods that a rule keeps this removal from evicting."""
        cluster, state = self.cluster(), self.session.state
        classed = ((p.fact, cluster.snapshot.class_of(state, p.fact, p.shape)) for p in pods)
        return pod_objection(cluster, classed, self.method)

    def may_evict(self, pods: list[NodePod]) -> None:
        if pods and (reason := self.objection_to(pods)):
            raise GiveUp(reason)

    def may_move(self, pods: list[NodePod], method: Method) -> None:
        """Simulate the drain of these very pods, beside every other open removal."""
        movers = [(each.fact, each.shape) for each in to_evict(self.session.state, pods)]
        if not movers:
            return
        reason = drain_objection(self.cluster(), self._machine(), method, movers)
        if reason and not (isinstance(reason, NoRoom) and self._is_lost_anyway()):
            raise _giving_up(reason)

    async def claims_are_logged(self, pods: list[NodePod]) -> None:
        state = self.session.state
        shapes = [each.shape for each in to_evict(state, pods) if each.shape.device_claims]
        if shapes and not self._is_lost_anyway():
            from services.actuator.removal.device_claims import claim_unlike_log

            if claim := await claim_unlike_log(self.kube, state, shapes):
                raise NotYet(Overtaken(f"the log has yet to show a change of {claim}"))

    def _is_lost_anyway(self) -> bool:
        """Whether the node's pods are better off pending, where they can get a new node."""
        reason = self.request.reason
        return isinstance(reason, Broken) or (isinstance(reason, Interrupted) and reason.urgent)

    async def is_empty(self, machine: Machine) -> None:
        pods = []
        if self.request.node:
            pods = await self.pods()
        elif machine.node:
            pods = await self.reader.read(self.kube, machine.node)
        for pod in pods:
            if must_move(pod.shape):
                raise GiveUp(PodArrived(pod.meta.key))
        if not self.request.node:
            await self._has_no_node(machine)
        await self._has_no_data(machine)

    async def _has_no_data(self, machine: Machine) -> None:
        """A volume may have been bound since the watcher last confirmed its view."""
        volumes = map(volume_fact, await self.kube.list(VOLUMES.path(), WireVolume))
        self._rules_permit(machine, volumes=volumes)

    async def _has_no_node(self, machine: Machine) -> None:
        # A node can register, and take pods, before its provider or the watcher tells of it.
        instance, owned = short_id(machine.provider_id), owned_nodes(self.session.state)
        for wire in await self.kube.list(NODES.path(), WireNode):
            node = node_fact(replace(wire, status=NodeStatus()))  # The status may be unreadable.
            is_alike = instance and short_id(node.provider_id) == instance
            if is_alike and not belongs_to_namesake(self.session.state, machine, node):
                raise GiveUp(Overtaken(f"the machine has joined as {node.name}"))
            if node.name not in owned and could_be_of(machine, node):
                pods = await self.reader.read(self.kube, node.name)
                if any(must_move(pod.shape) for pod in pods):
                    raise GiveUp(Overtaken("a node that is in use may be the machine's"))


async def still_permit_after(append: Awaitable[None], removals: Sequence[RemovalChecks]) -> None:
    """Check one group's removals again: a hold may land ahead of an append, or a veto begin."""
    clock = asyncio.get_running_loop().time
    began = clock()
    await append
    if clock() - began > PROMPT_S:
        reading = await removals[0].provider.read(removals[0].request.group)
        for each in removals:
            await each.provider_permits(reading)
    for each in removals:
        each.log_permits()


def _giving_up(reason: UnremovableReason) -> GiveUp:
    if not isinstance(reason, Needed):
        return GiveUp(reason)
    if reason.why is Need.HELD:
        return GiveUp(Held(reason.detail))
    cause = explain_unremovable(reason).cause
    if reason.why is Need.UNMATCHED:
        return GiveUp(Overtaken(cause))
    return GiveUp(Vetoed(Veto(VetoKind.PROTECTED, cause)))


def to_evict(state: State, pods: list[NodePod]) -> list[NodePod]:
    """The pods that need another node and are not yet terminating, in order of eviction."""
    movers = [each for each in pods if must_move(each.shape) and not each.is_leaving]
    order = EvictionOrder(state)
    return sorted(movers, key=lambda each: order.sort_key(each.shape, each.fact.shape))
