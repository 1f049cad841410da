"""Clears the marks that a Cluster Autoscaler left on the groups that are now Tidemark's."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn, Protocol, runtime_checkable

import msgspec
import structlog

from events.cluster import DELETION_CANDIDATE, TO_BE_DELETED, Node
from events.entries import Entry
from events.groups import Machine, MachinePhase, VetoKind
from events.intents import GroupAdopted
from events.observations import NodesChanged, ViewConfirmed
from services.actuator.removal import marks
from services.actuator.reports.kube_events import KubeEvent, node_subject, post
from services.actuator.takeover.detection import OtherAutoscaler, find_other_autoscaler
from services.cluster.ownership import node_of
from services.common.errors import Unavailable
from services.common.tasks import Alarm
from services.kube.client import Kube
from services.kube.nodes import WireNode, node_fact
from services.kube.objects import NODES, ManagedMeta
from services.providers.protocol import Provider, Reading
from services.runtime.leading import LeaderSession

TAINTS = (TO_BE_DELETED, DELETION_CANDIDATE)
LONGEST_REMOVAL = timedelta(minutes=20)
"""Cluster Autoscaler's longest removal by default, with time to spare. An older taint is stale."""

logger = structlog.get_logger()


@runtime_checkable
class HasAutoscalerMarks(Protocol):
    """A provider on whose machines Cluster Autoscaler leaves a mark too."""

    async def clear_autoscaler_mark(self, reading: Reading, machine: Machine) -> None: ...


class _ManagedNode(WireNode):
    """A Node with its `managedFields`, which tell who cordoned it."""

    metadata: ManagedMeta = msgspec.field(default_factory=ManagedMeta)


class LeftoverCleaner:
    """Takes a stopped Cluster Autoscaler's taints and cordons off nodes."""

    def __init__(
        self, session: LeaderSession, kube: Kube, provider: Provider, namespace: str
    ) -> None:
        self._session, self._kube = session, kube
        self._provider, self._namespace = provider, namespace
        self._changed = Alarm()
        self._sees_marks = False

    def notice(self, entry: Entry) -> None:
        if isinstance(entry.event, NodesChanged):
            self._sees_marks |= any(map(_taints_on, entry.event.seen))
        elif self._sees_marks and isinstance(entry.event, ViewConfirmed | GroupAdopted):
            self._changed.ring()

    async def run(self) -> NoReturn:
        while True:
            self._sees_marks = any(map(_taints_on, self._session.state.nodes.values()))
            try:
                await self._clear_all()
            except Unavailable as error:
                logger.warning("cannot look for a Cluster Autoscaler", error=str(error))
            await self._changed.wait()

    async def _clear_all(self) -> None:
        state, now = self._session.state, self._session.now()
        marked = [
            (machine, node)
            for machine in (state.machines.values() if self._sees_marks else ())
            if machine.group in state.intents and machine.phase is not MachinePhase.GOING
            if not state.orders.is_hands_off(state.groups.get(machine.group))
            if (node := node_of(state, machine)) and _taints_on(node)
        ]
        if not (marked and state.view.is_fresh(now)):
            return
        other = await find_other_autoscaler(self._kube, self._namespace, now)
        for machine, node in marked:
            if not other.may_size(machine.group) and self._is_abandoned(node, other):
                try:
                    await self._clear(machine, node)
                except Unavailable as error:
                    logger.warning("cannot clear a node's marks", node=node.name, error=str(error))

    def _is_abandoned(self, node: Node, other: OtherAutoscaler) -> bool:
        """Whether the taints are stale. An undetected autoscaler may still be draining the node."""
        if (life := self._session.state.node_lives.get(node.name)) is None:
            return False
        seen_at = life.relapsed_at or life.seen_at
        marked_at = max(min(_time_in(value) or seen_at, seen_at) for value in _taints_on(node))
        if other.succeeded_at and marked_at <= other.succeeded_at:
            return True
        return self._session.now() - marked_at > LONGEST_REMOVAL

    async def _clear(self, machine: Machine, judged: Node) -> None:
        node = await self._kube.find(NODES.path(judged.name), _ManagedNode)
        if node is None or _taints_on(node_fact(node)) != _taints_on(judged):
            return
        # The DeletionCandidate taint can be on hundreds of nodes, and needs no provider call.
        if _was_going(node) and not await self._keep_machine(machine):
            return
        change, version = {"spec": _unmarked(node)}, node.metadata.resource_version
        await self._kube.patch(NODES.path(judged.name), change, version=version)
        logger.info("cleared Cluster Autoscaler's marks", node=judged.name)
        message = "Tidemark cleared the marks that Cluster Autoscaler left on the node."
        report = KubeEvent("ClusterAutoscalerCleanup", message, version)
        await post(self._kube, node_subject(judged.name), report, self._session.now())

    async def _keep_machine(self, machine: Machine) -> bool:
        """Whether the machine stays. If so, Cluster Autoscaler's mark on it is cleared."""
        reading = await self._provider.read(machine.group)
        if reading is None or not _stays(reading, machine):
            return False
        if isinstance(self._provider, HasAutoscalerMarks):
            await self._provider.clear_autoscaler_mark(reading, machine)
        return True


def _was_going(node: WireNode) -> bool:
    return any(taint.key == TO_BE_DELETED for taint in node.spec.taints)


def _unmarked(node: _ManagedNode) -> dict[str, Any]:
    others = [taint for taint in node.spec.taints if taint.key not in TAINTS]
    cordoners = [by.manager for by in node.metadata.managed_fields if by.owns("unschedulable")]
    is_its_cordon = _was_going(node) and all("autoscaler" in name for name in cordoners)
    return {"taints": others or None} | ({"unschedulable": None} if is_its_cordon else {})


def _taints_on(node: Node) -> list[str]:
    """The values of Cluster Autoscaler's taints, unless a removal of Tidemark's set them."""
    values = [taint.value for taint in node.taints if taint.key in TAINTS]
    return [] if values and marks.owner_of(node.taints, node.annotations) else values


def _time_in(value: str) -> datetime | None:
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(int(value), UTC)
    return None


def _stays(reading: Reading, machine: Machine) -> bool:
    """False if the count was lowered for the machine: untainted, it would take pods and vanish."""
    alive = [each.name for each in reading.machines if each.phase is not MachinePhase.GOING]
    is_settling = any(veto.kind is VetoKind.SETTLING for veto in reading.group.vetoes)
    return machine.name in alive and len(alive) <= reading.group.count and not is_settling
