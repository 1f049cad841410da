"""The provider for a gRPC server, whose writes are deltas with no precondition and no id.

A delta that is sent twice applies twice. So each is sent once, straight after the size is read, and
is judged by what later reads show: even an error can follow a write that landed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NoReturn

from events.groups import Machine, Veto, VetoKind
from events.ledger import Write
from services.common.errors import Unavailable
from services.providers.checks import ProviderChecks
from services.providers.cloud.calls import clock
from services.providers.cloud.errors import Malformed, TooLate
from services.providers.cloud.provider import SEND_WITHIN_S, GroupSize, PolledProvider
from services.providers.externalgrpc.api import InstanceState, Server
from services.providers.externalgrpc.checks import GrpcChecks
from services.providers.externalgrpc.config import Config
from services.providers.externalgrpc.groups import GroupReader, ObservedGroup
from services.providers.externalgrpc.nodes import Nodes, unregistered
from services.providers.externalgrpc.poller import GrpcPoller
from services.providers.externalgrpc.transport import ServerError, Transport
from services.providers.protocol import Deletion, Inventory, ProviderContext, Reading, Refused

REFRESHES_PER_LAG = 15

Shown = Callable[[ObservedGroup], bool]
"""Whether a read shows that a write has landed."""


@dataclass(frozen=True, kw_only=True)
class GrpcReading(Reading):
    """A `Reading`, with when it was complete."""

    read_at: float


class GrpcProvider(PolledProvider):
    """The provider protocol, on the groups of one server."""

    def __init__(self, transport: Transport, config: Config, context: ProviderContext) -> None:
        self._server = Server(transport, config.lag_s / REFRESHES_PER_LAG)
        self._reader = GroupReader(self._server, config)
        self._poller = GrpcPoller(self._server, self._reader, config.lag_s, context)
        super().__init__(self._poller, config.lag_s, context.rng)
        self._nodes, self._now = Nodes(context.workload), context.now
        self._config, self._settle_s = config, config.write_timeout_s + config.lag_s
        self._settling: dict[str, tuple[str, float]] = {}
        """By group, a lost write and when the wait for it ends. Forgetting it only waits longer."""

    def checks(self) -> ProviderChecks:
        return GrpcChecks(self._server, self._config)

    async def watch(self, inventory: Inventory) -> NoReturn:
        await self._poller.watch(inventory)

    async def read(self, group: str) -> Reading | None:
        await self._server.refresh()
        if (bounds := (await self._server.groups()).get(group)) is None:
            return None
        try:
            described, seen = await self._reader.read(group, bounds)
        except Malformed:
            return None
        return GrpcReading(described, seen.machines(), deletion_lowers=True, read_at=clock())

    async def veto(self, reading: Reading, machine: Machine) -> Veto | None:
        group = reading.group
        if group.vetoes:
            return group.vetoes[0]
        if group.count <= group.min_size:
            detail = (
                "its group is at its minimum size, and its gRPC server cannot replace a machine"
            )
            return Veto(VetoKind.PROTECTED, detail)
        if await self._server.group_of(await self._nodes.of(machine)) != group.name:
            return Veto(VetoKind.SETTLING, "its gRPC server does not find it in its group")
        return None

    async def send_resize(self, reading: Reading, write: Write) -> bool:
        if write.after < write.before:
            return await self._withdraw(reading, write)
        group, delta = reading.group, write.after - write.before
        if write.after > group.max_size:
            raise Refused(f"{write.after} is above its maximum size, {group.max_size}")
        with _before_sending():
            await self._server.refresh()
            if await self._server.size(group.name) != write.before:
                return False
        send = self._server.resize(group.name, delta, by=clock() + SEND_WITHIN_S)
        if error := await _error_of(send):
            seen = await self._watch_for(group.name, partial(_is_at, write), self.lag_s)
            if seen is None or seen.size < write.after:
                # Machines that were made before the error will show as someone else's increase.
                raise Refused(str(error))
        return True

    async def _withdraw(self, reading: Reading, write: Write) -> bool:
        """A lower count lets the cloud end any machine, if a launch succeeded since the read."""
        name = reading.group.name
        with _before_sending():
            await self._server.refresh()
            seen, by = await self._reader.observe(name), clock() + SEND_WITHIN_S
            if reading.group.vetoes or seen.size != write.before:
                return False
            if seen.placeholders:
                # The server reads the group afresh, and lowers the count to the instances it has.
                if write.after != len(seen.real):
                    return False
                send = self._server.delete(name, [*map(unregistered, seen.placeholders)], by=by)
            elif seen.staying or await self._may_have_a_node(seen):
                return False
            else:
                send = self._server.resize(name, write.after - write.before, by=by)
        error = await _error_of(send)
        # Some servers answer that they have lowered the count, and do nothing.
        found = await self._watch_for(name, lambda each: each.size != write.before, self.lag_s)
        if error and found and found.size == write.before:
            raise Refused(str(error))
        return found is not None and found.size == write.after

    async def _may_have_a_node(self, seen: ObservedGroup) -> bool:
        """Whether a machine that the server's cache has yet to show may have joined."""
        since = self._now() - timedelta(seconds=2 * self.lag_s)
        for node in await self._nodes.newcomers(since, seen.real):
            if await self._server.group_of(node) in ("", seen.name):
                return True
        return False

    async def send_delete(self, reading: Reading, machine: Machine, write: Write) -> Deletion:
        assert isinstance(reading, GrpcReading)
        name = reading.group.name
        if reading.group.vetoes or write.after != write.before - 1:
            return Deletion.SPARED
        with _before_sending():
            node, seen = await self._nodes.of(machine), await self._reader.observe(name)
        if seen.size != write.before or machine.name not in seen.staying:
            return Deletion.SPARED
        # The deadline runs from the reading, which is when the node was known to be empty.
        send = self._server.delete(name, [node], by=reading.read_at + SEND_WITHIN_S)
        if error := await _error_of(send):
            outcome = await self._await_deletion(name, machine.name, write, self.lag_s)
            if outcome is Deletion.SPARED:
                raise Refused(str(error))
            return outcome
        found = await self._watch_for(name, lambda each: each.size < write.before, self.lag_s)
        return Deletion.LOWERED if found and found.size < write.before else Deletion.REPLACED

    async def outwait(self, group: str, write: Write) -> None:
        await self._watch_for(group, partial(_is_at, write), self._left_s(group, write))

    async def size_of(self, group: str) -> GroupSize | None:
        seen = await self._look(group)
        return GroupSize(seen.size, seen.staying) if seen else None

    async def deleted(self, group: str, machine: str, uid: str, write: Write) -> Deletion:
        return await self._await_deletion(group, machine, write, self._left_s(group, write))

    async def _await_deletion(
        self, group: str, machine: str, write: Write, wait_s: float
    ) -> Deletion:
        def has_landed(seen: ObservedGroup) -> bool:
            return seen.size < write.before and machine not in seen.staying

        seen = await self._watch_for(group, has_landed, wait_s)
        fell = seen is not None and seen.size < write.before
        if seen and machine in seen.staying and not (fell and _may_be_ending(seen, machine)):
            return Deletion.SPARED
        return Deletion.LOWERED if fell else Deletion.REPLACED

    def _left_s(self, group: str, write: Write) -> float:
        """A server goes on with a call whose client has gone, and then has to show its effect."""
        if self._settling.get(group, ("",))[0] != write.id:
            self._settling[group] = write.id, clock() + self._settle_s
        return self._settling[group][1] - clock()

    async def _watch_for(self, group: str, shown: Shown, wait_s: float) -> ObservedGroup | None:
        """The first read that shows the write, or else the first one after the wait."""
        deadline = clock() + wait_s
        while clock() < deadline:
            with suppress(Unavailable):
                if (seen := await self._look(group)) and shown(seen):
                    return seen
            await asyncio.sleep(self._server.refresh_every_s)
        try:
            return await self._look(group)
        except ServerError as error:
            # A read that is turned away must not pass for a refusal of the write before it.
            raise Unavailable(str(error)) from None

    async def _look(self, group: str) -> ObservedGroup | None:
        await self._server.refresh()
        return await self._reader.observe(group) if group in await self._server.groups() else None


@contextmanager
def _before_sending() -> Iterator[None]:
    """A read that fails here must not pass for a lost write, which takes minutes to settle."""
    try:
        yield
    except Unavailable as error:
        raise TooLate(str(error)) from None


async def _error_of(write: Awaitable[None]) -> ServerError | None:
    """The error with which the server ended a write, if only a later read can tell its effect."""
    try:
        await write
    except ServerError as error:
        if error.is_refusal:
            raise
        return error
    return None


def _is_at(write: Write, seen: ObservedGroup) -> bool:
    return seen.size == write.after


def _may_be_ending(seen: ObservedGroup, machine: str) -> bool:
    """A server that tells no states goes on listing an instance until it has shut down."""
    is_any_ending = len(seen.staying) > seen.size or bool(seen.placeholders)
    return is_any_ending and seen.real[machine].state is InstanceState.UNSPECIFIED
