"""What is asked afresh before each step of a removal. Any doubt raises `GiveUp`."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from datetime import timedelta

from events.cluster import protection_of
from events.conditions import is_rolling
from events.groups import Machine, MachinePhase, Veto, VetoKind
from events.intents import NOBODY, RemovalRequested
from events.ledger import Stage
from events.orders import PAUSED
from events.outcomes import AbortReason, Held, Overtaken, PodArrived, Vetoed
from events.reasons import Broken, Interrupted, NoRoom, Outdated, Unneeded
from events.state import short_id
from services.actuator import marks
from services.actuator.drain_order import DrainOrder
from services.actuator.pauses import standing_pause
from services.actuator.tenants import STUCK_AFTER, Register, Tenant
from services.kube.client import Kube
from services.kube.nodes import WireNode, node_fact
from services.kube.objects import NODES
from services.providers.protocol import Provider, Reading
from services.runtime.leading import Term
from services.scheduling import Snapshot, must_move, obstacle_to_drain
from services.scheduling.evictions import eviction_order
from services.scheduling.readiness import is_up, lacks_gpus

PROMPT_S = 0.5


class GiveUp(Exception):
    def __init__(self, reason: AbortReason) -> None:
        self.reason = reason


class NotYet(GiveUp):
    """Worth a short wait before giving up."""


@dataclass(frozen=True)
class Checks:
    term: Term
    kube: Kube
    provider: Provider
    request: RemovalRequested
    snapshot: Snapshot = field(default_factory=Snapshot)
    register: Register = field(default_factory=Register)

    def log_permits(self) -> None:
        state = self.term.state
        if (intent := state.intents.get(self.request.group)) is None:
            raise GiveUp(Overtaken("the group is no longer Tidemark's to size"))
        for hold in intent.holds:
            raise GiveUp(Held(hold))
        if state.orders.pause_on(state.groups.get(self.request.group)):
            raise GiveUp(Held(PAUSED))
        reason = self.request.reason
        if isinstance(reason, Outdated) and not is_rolling(intent, reason.roll):
            raise GiveUp(Held("its roll is not running"))
        if not state.view.is_fresh(self.term.now()):
            raise NotYet(Overtaken("the watcher has not confirmed its view lately"))

    async def all_permit(self) -> None:
        """The provider and then SQL, each asked now."""
        await self.provider_permits(await self.provider.read(self.request.group))
        await self.ask_again_if_slow(self.term.confirm())
        self.log_permits()

    async def ask_again_if_slow(self, append: Awaitable[None]) -> None:
        """An append may be retried for seconds, in which time a pause or a veto can begin."""
        clock = asyncio.get_running_loop().time
        began = clock()
        await append
        if clock() - began > PROMPT_S:
            await self.provider_permits(await self.provider.read(self.request.group))

    async def provider_permits(self, reading: Reading | None) -> Machine:
        request = self.request
        if reading is None:
            raise GiveUp(Overtaken("the group is no longer Tidemark's to size"))
        wanted = (request.machine, request.machine_uid)
        machine = next((each for each in reading.machines if (each.name, each.uid) == wanted), None)
        if machine is None or machine.phase is MachinePhase.GOING:
            raise GiveUp(Overtaken("the machine is already going"))
        if machine.node and machine.node != request.node:
            raise GiveUp(Overtaken(f"the machine has joined the cluster as {machine.node}"))
        if (
            request.node
            and request.payer != NOBODY
            and reading.group.count <= reading.group.min_size
        ):
            raise GiveUp(Overtaken("the group is at its minimum size"))
        if await standing_pause(self.term, self.kube, reading.group):
            raise GiveUp(Held(PAUSED))
        if veto := await self.provider.veto(reading, machine):
            raise (NotYet if veto.kind is VetoKind.SETTLING else GiveUp)(Vetoed(veto))
        return machine

    async def node(self, *, marked: bool) -> WireNode:
        node = await self.kube.find(NODES.path(self.request.node), WireNode)
        if node is None:
            raise GiveUp(Overtaken("the node is gone"))
        if annotation := protection_of(node.metadata.annotations):
            raise GiveUp(Vetoed(Veto(VetoKind.PROTECTED, f"the node has {annotation}")))
        if isinstance(self.request.reason, Broken) and self._has_recovered(node):
            raise GiveUp(Overtaken("the node is ready again"))
        removal = marks.removal_in(node.spec.taints)
        if marked and removal != self.request.id:
            raise GiveUp(Overtaken("someone took the removal's taint off the node"))
        is_ours = marks.owner_of(node.spec.taints, node.metadata.annotations)
        if not is_ours and any(each.key == marks.TO_BE_DELETED for each in node.spec.taints):
            raise GiveUp(Overtaken("another autoscaler is removing the node"))
        return node

    def _has_recovered(self, wire: WireNode) -> bool:
        state = self.term.state
        try:
            node = node_fact(wire)
        except ValueError as error:
            raise GiveUp(Overtaken(f"the node cannot be read: {error}")) from None
        group = state.groups.get(self.request.group)
        return is_up(node, state.settings) and not (group and lacks_gpus(node, group))

    async def tenants(self) -> list[Tenant]:
        """The pods on a node that is still marked, if none that must move is new."""
        _, tenants = await asyncio.gather(
            self.node(marked=True), self.register.read(self.kube, self.request.node)
        )
        for tenant in staying(tenants):
            if tenant.pod.name not in self.request.pods:
                raise GiveUp(PodArrived(tenant.pod.name))
        reason = self.request.reason
        is_dead = isinstance(reason, Broken) or (isinstance(reason, Unneeded) and not reason.ready)
        return [each for each in tenants if not (is_dead and self._has_had_its_time(each))]

    def _has_had_its_time(self, tenant: Tenant) -> bool:
        """Kubernetes deletes a dead node's pods with their whole grace period, which can be days.

        Such a pod gets as long as an eviction would have given it, or the drain could never end.
        """
        grace_s = DrainOrder(self.term.state.settings).grace_s(tenant)
        is_overlong = (tenant.meta.deletion_grace_period_seconds or 0) > grace_s
        return is_overlong and self._has_drained_for(timedelta(seconds=grace_s) + STUCK_AFTER)

    def _has_drained_for(self, span: timedelta) -> bool:
        intent = self.term.state.intents.get(self.request.group)
        removal = intent.removals.get(self.request.id) if intent else None
        if removal is None or removal.stage < Stage.DRAINING:
            return False
        return removal.stage > Stage.DRAINING or self.term.now() - removal.since > span

    def may_move(self, tenants: list[Tenant], *, replacing: bool) -> None:
        pods = [(each.pod, each.shape) for each in staying(tenants)]
        state, node, now = self.term.state, self.request.node, self.term.now()
        if not pods:
            return
        obstacle = obstacle_to_drain(
            state, node, pods, now, replacing=replacing, snapshot=self.snapshot
        )
        if obstacle and not (isinstance(obstacle, NoRoom) and self._is_lost_anyway()):
            raise GiveUp(obstacle)

    def _is_lost_anyway(self) -> bool:
        """Its pods are better off pending, where they can get a node, than where they are."""
        reason = self.request.reason
        return isinstance(reason, Broken) or (isinstance(reason, Interrupted) and reason.urgent)

    async def is_empty(self, machine: Machine) -> None:
        if self.request.node:
            for tenant in await self.tenants():
                if must_move(tenant.shape):
                    raise GiveUp(PodArrived(tenant.pod.name))
        elif instance := short_id(machine.provider_id):
            # A node can register, and take pods, before its provider or the watcher tells of it.
            for node in await self.kube.list(NODES.path(), WireNode):
                if short_id(node.spec.provider_id) == instance:
                    raise GiveUp(Overtaken(f"the machine has joined as {node.metadata.name}"))


def staying(tenants: list[Tenant]) -> list[Tenant]:
    """Those that need a new home and have not been told to leave."""
    movers = [each for each in tenants if must_move(each.shape) and not each.is_leaving]
    return sorted(movers, key=lambda each: eviction_order(each.shape))
