"""A server's groups and their instances, in Tidemark's terms."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from events.groups import Group, Machine, MachinePhase
from services.providers.cloud.calls import clock
from services.providers.cloud.errors import Malformed
from services.providers.externalgrpc.api import Bounds, Instance, InstanceState, Server
from services.providers.externalgrpc.config import Config
from services.providers.externalgrpc.descriptions import Descriptions
from services.providers.externalgrpc.shrinking import grow_only_veto
from services.providers.externalgrpc.transport import ServerError
from services.providers.options import LARGEST_SIZE

PLACEHOLDER = "/i-placeholder-"
"""Cluster Autoscaler's AWS provider lists such an id for each instance that a group lacks."""


@dataclass(frozen=True)
class ObservedGroup:
    """A group's size and its list of instances, which come from two calls and may disagree."""

    name: str
    size: int
    instances: tuple[Instance, ...]

    @cached_property
    def real(self) -> dict[str, Instance]:
        """The entries that are machines. One that is yet to be made may have only a prefix."""
        return {
            each.id: each
            for each in sorted(self.instances)
            if each.id.rpartition("/")[2] and PLACEHOLDER not in each.id
        }

    @property
    def placeholders(self) -> list[str]:
        return [each.id for each in self.instances if PLACEHOLDER in each.id]

    @property
    def staying(self) -> list[str]:
        return [each.id for each in self.real.values() if each.state is not InstanceState.DELETING]

    @property
    def launch_error(self) -> str:
        """Why capacity that is no machine is not coming."""
        unmade = (each for each in self.instances if each.id not in self.real)
        return next((each.error for each in unmade if each.error), "")

    def machines(self) -> list[Machine]:
        return [
            Machine(name, self.name, phase=_phase(each), provider_id=name, failure=each.error)
            for name, each in self.real.items()
        ]


class GroupReader:
    """Reads one group, for the poller and for the writes alike."""

    def __init__(self, server: Server, config: Config) -> None:
        self.descriptions = Descriptions(server, config.lag_s)
        self._server, self._config = server, config
        self._gpu_label, self._label_read_at = "", -math.inf

    async def observe(self, name: str) -> ObservedGroup:
        return ObservedGroup(
            name, await self._server.size(name), await self._server.instances(name)
        )

    async def read(self, name: str, bounds: Bounds) -> tuple[Group, ObservedGroup]:
        if not 0 <= bounds.least <= bounds.most:
            raise Malformed(
                f"its minimum size is {bounds.least} and its maximum {bounds.most}. "
                "Correct them on the server."
            )
        described, label = await self.descriptions.of(name), await self._read_gpu_label()
        seen = await self.observe(name)
        if not 0 <= seen.size <= LARGEST_SIZE:
            raise Malformed(f"the server gives its size as {seen.size}. Check the server's log.")
        veto = grow_only_veto(name, seen.real, label, self._config.deletes_by_name)
        group = Group(
            name,
            min(bounds.least, LARGEST_SIZE),
            min(bounds.most, LARGEST_SIZE),
            count=seen.size,
            template=described.template,
            options=described.options,
            tags=described.tags,
            vetoes=(veto,) if veto else (),
        )
        return group, seen

    async def _read_gpu_label(self) -> str:
        """It is read again now and then, since another server may take over the address."""
        is_due = clock() >= self._label_read_at + self._config.lag_s
        if is_due and self._config.deletes_by_name is None:
            label = ""
            with suppress(ServerError):
                label = await self._server.gpu_label()
            self._gpu_label, self._label_read_at = label, clock()
        return self._gpu_label


def _phase(instance: Instance) -> MachinePhase:
    if instance.state is InstanceState.CREATING:
        return MachinePhase.FAILED if instance.error else MachinePhase.COMING
    return MachinePhase.GOING if instance.state is InstanceState.DELETING else MachinePhase.RUNNING
