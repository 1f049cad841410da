"""Taking every mark of Tidemark's off nodes and groups, with no log: a mark tells whose it is."""

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from events.groups import Group, Machine, MachinePhase
from events.state import short_id
from services.actuator import marks
from services.errors import Unavailable
from services.kube.client import Conflict, Kube
from services.kube.nodes import WireNode
from services.kube.objects import NODES
from services.providers.protocol import Aim, Provider, Refused
from services.runtime.tasks import race

LISTING_PATIENCE_S = 120
MOST_TRIES = 5


@dataclass
class Stock:
    """A provider's groups, listed once."""

    groups: dict[str, tuple[Group, Sequence[Machine]]] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    listed: asyncio.Event = field(default_factory=asyncio.Event)

    def put(self, group: Group, machines: Sequence[Machine]) -> None:
        self.groups[group.name] = (group, machines)

    def drop(self, group: str) -> None:
        self.groups.pop(group, None)

    def reject(self, group: str, why: str) -> None:
        self.rejected[group] = why

    def keep_only(self, groups: Collection[str]) -> None:
        self.listed.set()

    def is_going(self, node: WireNode) -> bool:
        instance = short_id(node.spec.provider_id)
        return any(
            machine.node == node.metadata.name or "" != instance == short_id(machine.provider_id)
            for _, machines in self.groups.values()
            for machine in machines
            if machine.phase is MachinePhase.GOING
        )


@dataclass
class Release:
    kube: Kube
    provider: Provider
    done: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    async def run(self) -> None:
        """One object that cannot be freed stops none of the others."""
        try:
            await self._free(await self._take_stock())
        except Unavailable as error:
            self.failed.append(f"Nodes and groups: not released, as {error}.")

    async def _free(self, stock: Stock) -> None:
        for node in await self.kube.list(NODES.path(), WireNode):
            if removal := marks.owner_of(node.spec.taints, node.metadata.annotations):
                name = node.metadata.name
                if stock.is_going(node):
                    self.done.append(f"Node {name} keeps its taints: its machine is being deleted.")
                else:
                    await self.attempt(f"Node {name}", self._unmark(name, removal))
        await self.attempt("The provider's groups and machines", self.provider.tidy(_never, None))
        for group, _ in stock.groups.values():
            if group.shielded is not None:
                await self.attempt(f"Scale-in protection on {group.name}", self._unshield(group))

    async def attempt(self, what: str, freeing: Awaitable[object]) -> None:
        try:
            await freeing
        except (Unavailable, Refused) as error:
            self.failed.append(f"{what}: not released, as {error}.")
        else:
            self.done.append(f"{what}: released.")

    async def _take_stock(self) -> Stock:
        stock = Stock()
        await race(
            self.provider.watch(stock), stock.listed.wait(), asyncio.sleep(LISTING_PATIENCE_S)
        )
        if not stock.listed.is_set():
            raise Unavailable("the provider did not list its groups")
        for group, why in stock.rejected.items():
            self.done.append(f"{group} cannot be read, so look it over yourself: {why}")
        return stock

    async def _unmark(self, node: str, removal: str) -> None:
        for _ in range(MOST_TRIES):
            with suppress(Conflict):
                return await marks.unmark(self.kube, node, removal)
        raise Unavailable("it keeps changing")

    async def _unshield(self, group: Group) -> None:
        # Without its tags the group has not opted in, and so the provider lifts the protection.
        await self.provider.steer(replace(group, tags={}), Aim(group.count, frozenset()))
        await asyncio.sleep(self.provider.lag_s)
        reading = await self.provider.read(group.name)
        if reading and reading.group.shielded is not None:
            raise Refused("a cut in its count is waiting for an instance to take. Raise the count")


async def _never(write: str) -> bool:
    return False
