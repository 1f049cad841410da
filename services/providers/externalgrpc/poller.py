"""Reports a server's groups. One group that cannot be read stops no other."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from msgspec.structs import replace

from events.groups import Group, LaunchFailure
from services.common.errors import Unavailable
from services.providers.cloud.calls import clock
from services.providers.cloud.errors import Malformed
from services.providers.cloud.polling import PolledGroup, Poller
from services.providers.cloud.pricer import Pricer
from services.providers.externalgrpc.api import Bounds, InstanceState, Server
from services.providers.externalgrpc.groups import GroupReader, ObservedGroup
from services.providers.externalgrpc.prices import Labels, TemplatePrice, pricer_for
from services.providers.externalgrpc.transport import ServerError
from services.providers.protocol import Inventory, ProviderContext

SLOWEST_S = 10
MOST_UNANSWERED = 3
"""When this many groups in a row get no answer at all, it is the server that has stopped."""


@dataclass
class _PolledGroup(PolledGroup):
    """What the poller remembers of one group between polls."""

    bounds: Bounds = field(default=Bounds(0, 0))
    group: Group | None = None
    seen: ObservedGroup | None = None
    missed_since: float = math.inf
    """Since when the server has left the group out, or failed to tell of it."""

    @property
    def is_unsettled(self) -> bool:
        if (seen := self.seen) is None:
            return False
        is_moving = any(each.state >= InstanceState.CREATING for each in seen.instances)
        return is_moving or len(seen.real) != seen.size


class GrpcPoller(Poller[_PolledGroup]):
    """Polls as Cluster Autoscaler does: `Refresh`, the groups, and each group's instances."""

    _inventory: Pricer[Labels]

    def __init__(
        self, server: Server, reader: GroupReader, lag_s: float, context: ProviderContext
    ) -> None:
        super().__init__(min(SLOWEST_S, 2 * lag_s), context.rng)
        self._server, self._reader = server, reader
        self._lag_s, self._now = lag_s, context.now

    async def watch(self, inventory: Inventory) -> NoReturn:
        await pricer_for(inventory, self._server, self._now).run_beside(self._report_to)

    async def _report_to(self, inventory: Pricer[Labels]) -> NoReturn:
        self._inventory = inventory
        await self.run()

    async def poll_all(self) -> Collection[str]:
        await self._server.refresh()
        listed = await self._server.groups()
        for name, bounds in listed.items():
            self.groups.setdefault(name, _PolledGroup(name)).bounds = bounds
        errors = await self._visit(sorted(listed))
        if self.current_at is not None and errors and len(errors) == len(listed):
            raise errors.popitem()[1]
        for name, error in errors.items():
            if self._has_been_missed_for_long(self.groups[name]):
                self._reject(self.groups[name], f"{error}. Check the server's log.")
        # A server has no way to say that it failed to list a group, so it may just leave it out.
        left = [
            name
            for name, each in self.groups.items()
            if name in listed or not self._has_been_missed_for_long(each)
        ]
        self._reader.descriptions.keep_only(set(left))
        self._inventory.keep_only(left)
        return left

    async def poll_some(self, names: Sequence[str]) -> None:
        await self._server.refresh()
        await self._visit(names)

    async def _visit(self, names: Sequence[str]) -> dict[str, Unavailable]:
        errors: dict[str, Unavailable] = {}
        unanswered = 0
        for name in names:
            tracked = self.groups[name]
            try:
                self._report(tracked, *await self._reader.read(name, tracked.bounds))
            except Malformed as error:
                self._reject(tracked, str(error))
            except Unavailable as error:
                errors[name] = error
                unanswered = 0 if isinstance(error, ServerError) else unanswered + 1
                if unanswered == MOST_UNANSWERED:
                    raise
            else:
                unanswered = 0
        return errors

    def _has_been_missed_for_long(self, tracked: _PolledGroup) -> bool:
        tracked.missed_since = min(tracked.missed_since, clock())
        return tracked.group is None or clock() >= tracked.missed_since + self._lag_s

    def _report(self, tracked: _PolledGroup, group: Group, seen: ObservedGroup) -> None:
        tracked.missed_since = math.inf
        group = replace(group, failure=self._failure(tracked, seen))
        is_changed = tracked.seen is None or (
            (seen.size, seen.real) != (tracked.seen.size, tracked.seen.real)
        )
        if is_changed:
            tracked.changed_at = clock()
        if is_changed or group != tracked.group:
            self._inventory.put(group, seen.machines(), TemplatePrice.of(group))
        tracked.group, tracked.seen = group, seen

    def _failure(self, tracked: _PolledGroup, seen: ObservedGroup) -> LaunchFailure | None:
        """An error has no id of its own, so each spell of errors is named for when it began."""
        if not seen.launch_error:
            return None
        lasting = tracked.group.failure if tracked.group else None
        return lasting or LaunchFailure(self._now().isoformat(), seen.launch_error)

    def _reject(self, tracked: _PolledGroup, why: str) -> None:
        tracked.group = tracked.seen = None
        self._inventory.reject(tracked.name, f"Node group {tracked.name} is not being sized: {why}")
