"""Clears the marks of removals that are over, whichever process or log began them."""

import asyncio
from typing import NoReturn

import structlog

from events.cluster import Node
from events.entries import Entry
from events.groups import Machine, MachinePhase
from events.observations import NodesChanged, ViewConfirmed
from events.outcomes import MachineDeleted, RemovalAborted, RemovalFinished
from services.actuator.removal import marks
from services.cluster.membership import groups_elsewhere
from services.cluster.ownership import node_of
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.kube.client import Kube
from services.providers.protocol import Provider
from services.runtime.leading import LeaderSession

logger = structlog.get_logger()


class Sweeper:
    """Takes the marks of ended removals off nodes, and has the provider clear its own."""

    def __init__(self, session: LeaderSession, kube: Kube, provider: Provider) -> None:
        self._session = session
        self._kube = kube
        self._provider = provider
        self._changed = Alarm()
        self._groups: list[str | None] = []
        """The groups that the provider should tidy. None stands for all."""
        self._ended: dict[str, str] = {}
        """Aborted removals' nodes, by id. The watcher may never have seen their marks."""
        self._nodes_of = self._open()

    def notice(self, entry: Entry) -> None:
        self._nodes_of |= self._open()
        match event := entry.event:
            case NodesChanged() if any(map(_removal_on, event.seen)):
                self._changed.ring()
            case MachineDeleted():
                self._groups.append(event.group)
                self._changed.ring()
            case RemovalAborted() | RemovalFinished():
                if (node := self._nodes_of.pop(event.id, "")) and isinstance(event, RemovalAborted):
                    self._ended[event.id] = node
                self._changed.ring()
            case ViewConfirmed() if self._groups:
                self._changed.ring()

    async def run(self) -> NoReturn:
        clock, backoff = asyncio.get_running_loop().time, Backoff(self._session.rng)
        due = clock()
        while True:
            if clock() >= due:
                self._groups, due = [None], clock() + self._session.pace.sweep_s
            if all([await self._sweep_nodes(), await self._sweep_groups()]):
                backoff.reset()
                await self._changed.wait(due - clock())
            else:
                await backoff.wait()

    async def _sweep_nodes(self) -> bool:
        # A deleted Node can linger on a finalizer. With no marks it would take pods.
        marked = {
            removal: node.name
            for node in self._session.state.nodes.values()
            if (removal := _removal_on(node)) and not node.deleting
        }
        all_done = True
        for removal, node in (marked | self._ended).items():
            try:
                if await self._is_orphaned(node, removal):
                    await marks.unmark(self._kube, node, removal)
                self._ended.pop(removal, None)
            except Unavailable as error:
                logger.warning("cannot clear a node's marks", node=node, error=str(error))
                all_done = False
        return all_done

    async def _sweep_groups(self) -> bool:
        failed, state = [], self._session.state
        while self._groups and state.view.has("groups", "nodes"):
            group = self._groups.pop(0)
            if group is None and groups_elsewhere(state):
                # The marks on another cluster's machines are those of its own Tidemark.
                self._groups += state.intents
                continue
            try:
                await self._provider.tidy(self._is_unsettled, group)
            except Unavailable as error:
                logger.warning("cannot clear the provider's marks", error=str(error))
                failed.append(group)
        self._groups = list(dict.fromkeys([*failed, *self._groups]))
        return not failed

    async def _is_orphaned(self, node: str, removal: str) -> bool:
        """Whether to take the marks off. A going machine keeps them, or it would take new pods."""
        machine = self._machine_of(node)
        if (machine and machine.phase is MachinePhase.GOING) or await self._is_open(removal):
            return False
        if removal in self._ended:
            return True
        # A log that was lost or rewound may not know yet that this removal deleted its machine.
        if not self._session.state.view.has("groups"):
            raise Unavailable("the watcher has yet to list the machines")
        machine = self._machine_of(node)
        if machine is None or (reading := await self._provider.read(machine.group)) is None:
            return True
        going = (each.name for each in reading.machines if each.phase is MachinePhase.GOING)
        return machine.name not in going

    def _machine_of(self, name: str) -> Machine | None:
        state = self._session.state
        for machine in state.machines.values():
            if (node := node_of(state, machine)) and node.name == name:
                return machine
        return None

    async def _is_open(self, removal: str) -> bool:
        # A deposed leader's state lacks its successor's removals, so SQL is asked too.
        if removal not in self._open():
            await self._session.confirm()
        return removal in self._open()

    def _open(self) -> dict[str, str]:
        """The node of each open removal, by the removal's id."""
        return {each.request.id: each.request.node for each in self._session.state.removals()}

    async def _is_unsettled(self, write: str) -> bool:
        await self._session.confirm()
        intents = self._session.state.intents.values()
        return any(each.unsettled and each.unsettled.id == write for each in intents)


def _removal_on(node: Node) -> str | None:
    return marks.owner_of(node.taints, node.annotations)
