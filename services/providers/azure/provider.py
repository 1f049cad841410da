"""The provider for Virtual Machine Scale Sets.

A new capacity is conditional on the scale set's ETag. A deletion can have no condition, but it
names its machines, and the capacity falls only with those, so it cannot count twice.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from events.groups import Machine, Veto, VetoKind
from events.ledger import Write
from services.common.errors import Unavailable
from services.providers.azure import groups, lookups
from services.providers.azure.api import Azure, AzureError
from services.providers.azure.checks import AzureChecks
from services.providers.azure.deletions import Deletions
from services.providers.azure.groups import ObservedGroup, Uncounted
from services.providers.azure.lookups import Autoscalers
from services.providers.azure.poller import Poller
from services.providers.azure.prices import RetailPrices
from services.providers.azure.selection import Selection
from services.providers.azure.sizes import Sizes
from services.providers.azure.wire import ScaleSet
from services.providers.cloud.calls import clock
from services.providers.cloud.errors import Malformed
from services.providers.cloud.pricer import Pricer
from services.providers.cloud.provider import (
    SEND_WITHIN_S,
    GroupSize,
    PolledProvider,
    PolledReading,
    settle_by_count,
)
from services.providers.cloud.shared_reads import SharedReads
from services.providers.protocol import Deletion, Inventory, ProviderContext, Reading, Refused

LAG_S = 5.0
LARGEST_BATCH = 100


class AzureReading(PolledReading[ObservedGroup]):
    """A reading of a scale set."""


class AzureProvider(PolledProvider):
    """The provider protocol, on the scale sets of one resource group."""

    def __init__(
        self, azure: Azure, prices: RetailPrices, context: ProviderContext, lag_s: float = LAG_S
    ) -> None:
        self._azure, self._prices = azure, prices
        self._selection = Selection.parse(context.nodes, context.discovery)
        self._sizes, self._autoscalers = Sizes(azure), Autoscalers(azure)
        self._reads, self._uncounted = SharedReads(), Uncounted()
        self._deletions = Deletions(azure, self._describe, context.now, lag_s)
        self._poller = Poller(
            azure,
            self._selection,
            self._sizes,
            self._autoscalers,
            self._uncounted,
            lag_s=lag_s,
            rng=context.rng,
        )
        super().__init__(self._poller, lag_s, context.rng)

    async def watch(self, inventory: Inventory) -> NoReturn:
        prices = self._prices
        pricer = Pricer(inventory, prices.on_demand, prices.spot, "a proxy")
        await pricer.run_beside(self._poller.report_to)

    def checks(self) -> AzureChecks:
        return AzureChecks(lambda reading: AzureReading.of(reading).seen.scale_set)

    async def read(self, group: str) -> Reading | None:
        """Rolling upgrades cost a further call, which would delay growth: `veto` asks."""
        await self._autoscalers.refresh(self._poller.lookup_s)
        began_at = clock()
        if (seen := await self._look(group)) is None:
            return None
        try:
            bounds = self._selection.bounds(seen.scale_set)
            described = seen.group(bounds, self._sizes.of(seen.scale_set))
        except Malformed:
            return None
        has_failed = seen.scale_set.properties.provisioning_state == "Failed"
        return AzureReading(
            described,
            seen.machines(described),
            deletion_lowers=True,
            shrinks_by_itself=described.spot is not None or has_failed,
            seen=seen,
            began_at=began_at,
        )

    async def veto(self, reading: Reading, machine: Machine) -> Veto | None:
        await self._autoscalers.refresh(self.lag_s)
        if (seen := await self._renew(reading)) is None:
            return Veto(VetoKind.SETTLING, "its scale set can no longer be read")
        if veto := self._objection(seen, machine):
            return veto
        group = seen.scale_set.key
        ask = partial(lookups.upgrade_vetoes, self._azure, group)
        if vetoes := await self._reads.get(f"upgrade of {group}", ask):
            return vetoes[0]
        if seen.scale_set.is_flexible:
            # Azure does not promise that the list of a flexible scale set shows protection.
            [vm] = seen.find({machine.name: machine.uid}).values()
            if how := seen.protection(await self._azure.instance(group, vm)):
                return Veto(VetoKind.PROTECTED, f"it has {how}")
        return None

    async def send_resize(self, reading: Reading, write: Write) -> bool:
        seen, deadline = await self._renew(reading), clock() + SEND_WITHIN_S
        if seen and seen.perhaps_counted:
            # If Azure is replacing that machine, the count is too low until the new one is listed.
            # One lag is for Azure to make it, and one for a read to show it.
            await asyncio.sleep(2 * self.lag_s)
            outwaited, seen = seen.going, await self._look(reading.group.name)
            if seen and seen.going - outwaited:
                return False
        if seen is None or seen.count != write.before:
            return False
        if write.after < write.before and not await self._can_withdraw(seen, write.after):
            return False
        if seen.is_over_capacity and not await self._is_still(seen):
            return False
        capacity = seen.capacity_for(write.after)
        if await self._azure.set_capacity(seen.scale_set, capacity, by=deadline + 2 * self.lag_s):
            return True
        # A stale read gives the same ETag again, and each try costs one of four updates a minute.
        await asyncio.sleep(self.lag_s / 2)
        return False

    async def size_of(self, group: str) -> GroupSize | None:
        seen = await self._describe(group)
        return GroupSize(seen.count, {vm.key for vm in seen.staying}) if seen else None

    def largest_batch(self, reading: Reading) -> int:
        return LARGEST_BATCH

    async def send_delete(self, reading: Reading, machine: Machine, write: Write) -> Deletion:
        [outcome] = await self._delete(reading, [machine], write)
        if isinstance(outcome, Refused):
            raise outcome
        return outcome

    async def delete_batch(
        self, reading: Reading, machines: Sequence[Machine], write: Write
    ) -> Sequence[Deletion | Refused]:
        spared: Sequence[Deletion | Refused] = [Deletion.SPARED] * len(machines)
        return await self._retry(reading, partial(self._delete, reading, machines, write), spared)

    async def deleted(self, group: str, machine: str, uid: str, write: Write) -> Deletion:
        [outcome] = await self.deleted_batch(group, {machine: uid}, write)
        return outcome

    async def deleted_batch(
        self, group: str, uids: Mapping[str, str], write: Write
    ) -> Sequence[Deletion]:
        await self.outwait(group, write)
        seen, _ = await self._deletions.follow(group, uids, write)
        size = GroupSize(seen.count, seen.find(uids)) if seen else GroupSize(0, ())
        return settle_by_count(size, uids, write)

    async def _can_withdraw(self, seen: ObservedGroup, count: int) -> bool:
        """Azure picks its own machines for a lower capacity, so none may be there or on its way."""
        if seen.scale_set.is_busy or len(seen.vms) > count or not await self._is_still(seen):
            return False
        # A list can leave machines out with no error, as it does those that a role may not read.
        return await self._azure.recount(seen.scale_set) <= count

    async def _is_still(self, seen: ObservedGroup) -> bool:
        """Whether no machine is going, and a read after the lag shows no change."""
        await asyncio.sleep(self.lag_s)
        return len(seen.staying) == len(seen.vms) and await self._look(seen.scale_set.key) == seen

    async def _delete(
        self, reading: Reading, machines: Sequence[Machine], write: Write
    ) -> Sequence[Deletion | Refused]:
        group, deadline = reading.group.name, AzureReading.of(reading).delete_by
        seen, spared = await self._renew(reading), [Deletion.SPARED] * len(machines)
        if seen is None or seen.count != write.before:
            return spared
        uids = {each.name: each.uid for each in machines if not self._objection(seen, each)}
        if not uids:
            return spared
        try:
            operation = await self._azure.delete(group, [*seen.find(uids).values()], by=deadline)
        except AzureError as error:
            # One machine that has gone meanwhile fails the whole call.
            if error.status != 404 and "is not an active" not in error.message:
                raise
            return spared
        outcomes = await self._deletions.confirm(group, uids, write, operation)
        return [outcomes.get(each.name, Deletion.SPARED) for each in machines]

    def _objection(self, seen: ObservedGroup, machine: Machine) -> Veto | None:
        if vetoes := seen.vetoes + self._autoscalers.vetoes:
            return vetoes[0]
        if (vm := seen.find({machine.name: machine.uid}).get(machine.name)) is None:
            return Veto(VetoKind.SETTLING, "it is already leaving its scale set")
        if seen.is_over_capacity:
            # The deletion would lower the capacity further, and Azure could take another for it.
            return Veto(VetoKind.SETTLING, "its scale set has more machines than its capacity")
        how = seen.protection(vm)
        return Veto(VetoKind.PROTECTED, f"it has {how}") if how else None

    async def _renew(self, reading: Reading) -> ObservedGroup | None:
        own = AzureReading.of(reading)
        if own.is_new(self.lag_s):
            return own.seen if self._is_ours(own.seen.scale_set) else None
        return await self._look(reading.group.name)

    async def _look(self, group: str) -> ObservedGroup | None:
        with suppress(Malformed):
            seen = await self._reads.get(group, partial(self._read_whole, group))
            return seen if seen and self._is_ours(seen.scale_set) else None
        return None

    def _is_ours(self, scale_set: ScaleSet) -> bool:
        with suppress(Malformed):
            self._autoscalers.check(scale_set)
            return self._selection.includes(scale_set)
        return False

    async def _describe(self, group: str) -> ObservedGroup | None:
        """Even a scale set that is no longer Tidemark's. One that is unreadable settles nothing."""
        try:
            return await self._read_whole(group)
        except Malformed as error:
            raise Unavailable(f"scale set {group} cannot be read: {error}") from None

    async def _read_whole(self, group: str) -> ObservedGroup | None:
        if (scale_set := await self._azure.scale_set(group)) is None:
            return None
        groups.check(scale_set)
        seen = self._uncounted.observe(scale_set, await self._azure.machines(scale_set))
        if seen.count <= len(seen.staying):
            return seen
        # A deletion that ended between the two calls would look like capacity that is to come.
        later = await self._azure.scale_set(group)
        if later is None or later.capacity >= scale_set.capacity:
            return seen if later else None
        groups.check(later)
        return self._uncounted.observe(later, seen.vms)
