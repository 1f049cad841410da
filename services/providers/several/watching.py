"""Merges the providers' reports, and leaves a provider that is down out of the view.

The groups of such a provider stay as they were last seen, but can neither grow nor shrink. So
pods are bought for elsewhere, and the other providers' nodes can still be removed.
"""

import asyncio
from collections.abc import Collection, Sequence
from typing import NoReturn

from msgspec.structs import replace

from events.groups import Group, Machine, Veto, VetoKind
from events.observations import FRESH_FOR
from services.common.errors import SetupError, Unavailable
from services.common.tasks import race
from services.providers.cloud.calls import clock
from services.providers.inventory import Listing, SharedInventory
from services.providers.several.member import Member, owner_of

FIRST_REPORT_PATIENCE_S = 20
CHECK_EVERY_S = 1


class MergedWatch:
    """One run of every provider's watch, into one inventory."""

    def __init__(self, members: Sequence[Member], inventory: SharedInventory) -> None:
        self.members, self.inventory = members, inventory
        self.reports = [_Report(each, self) for each in members]
        self._began_at = clock()

    async def run(self) -> NoReturn:
        await race(self._check(), *(each.member.watch(each) for each in self.reports))
        raise AssertionError("none ever returns")

    def current_at(self) -> float | None:
        """The oldest time of the providers that are up. If all are down, the view goes stale."""
        times = [each.current_at() for each in self.reports if not each.is_down]
        return None if None in times else min((at for at in times if at is not None), default=None)

    def drop_unlisted(self) -> None:
        """A provider that has yet to list its groups keeps those that the log has for it."""
        if all(each.is_down or each.listing.complete.is_set() for each in self.reports):
            self.inventory.keep_only({name for each in self.reports for name in each.names()})

    async def _check(self) -> NoReturn:
        while True:
            for report in self.reports:
                if (is_silent := self._is_silent(report)) != report.is_down:
                    (report.go_down if is_silent else report.come_back)()
                    self.drop_unlisted()
            await asyncio.sleep(CHECK_EVERY_S)

    def _is_silent(self, report: "_Report") -> bool:
        at = report.current_at()
        if at is None:
            is_late = clock() > self._began_at + FIRST_REPORT_PATIENCE_S
            return report.is_down or is_late or report.member.failure is not None
        # A provider that is down needs a fresher report to come back, or a slow one would flap.
        return clock() - at > FRESH_FOR.total_seconds() * (2 / 3 if report.is_down else 1)


class _Report:
    """The `Inventory` of one provider. While it is down, what it reports is only remembered."""

    def __init__(self, member: Member, watch: MergedWatch) -> None:
        self.member, self.listing, self.is_down = member, Listing(), False
        self._watch, self._inventory = watch, watch.inventory
        self._whole = f"{member.name}:*"
        """The name under which the provider as a whole is set aside."""

    def current_at(self) -> float | None:
        provider = self.member.connected
        return provider.current_at() if provider and self.listing.complete.is_set() else None

    def names(self) -> Collection[str]:
        if self.is_down:
            return [self._whole, *(group.name for group, _ in self._known())]
        return [*self.listing.groups, *self.listing.rejected]

    def put(self, group: Group, machines: Sequence[Machine]) -> None:
        own_name, (group, machines) = group.name, self.member.prefixed(group, machines)
        if not self._is_mine(group.name):
            return
        if why := self._clash(group, machines):
            self.reject(own_name, why)
            return
        self.listing.put(group, machines)
        if not self.is_down:
            self._inventory.put(group, machines)

    def drop(self, group: str) -> None:
        self.listing.drop(name := self.member.prefix + group)
        if not self.is_down and self._is_mine(name):
            self._inventory.drop(name)

    def reject(self, group: str, why: str) -> None:
        if self._is_mine(name := self.member.prefix + group):
            self.listing.reject(name, why)
            if not self.is_down:
                self._inventory.reject(name, why)

    def keep_only(self, groups: Collection[str]) -> None:
        self.listing.keep_only({self.member.prefix + each for each in groups})
        self._watch.drop_unlisted()

    def go_down(self) -> None:
        self.is_down, why = True, f"the provider {self.member.name} does not answer"
        veto = Veto(VetoKind.UNREACHABLE, why)
        for group, machines in self._known():
            vetoes = tuple(dict.fromkeys((veto, *group.vetoes)))
            self._inventory.put(replace(group, stalled=why, vetoes=vetoes), machines)
        failure = self.member.failure
        is_worded = isinstance(failure, SetupError | Unavailable)
        cause = failure if is_worded else "The watcher's log has the cause."
        self._inventory.reject(self._whole, f"{why}, so its groups are not being sized. {cause}")

    def come_back(self) -> None:
        self.is_down = False
        for name, group in self.listing.groups.items():
            self._inventory.put(group, self.listing.machines[name])
        for name, why in self.listing.rejected.items():
            self._inventory.reject(name, why)

    def _known(self) -> list[tuple[Group, Sequence[Machine]]]:
        return [each for each in self._inventory.known() if self._is_mine(each[0].name)]

    def _is_mine(self, group: str) -> bool:
        """False for a group of the first provider whose name begins with another's prefix."""
        return owner_of(group, self._watch.members) is self.member

    def _clash(self, group: Group, machines: Sequence[Machine]) -> str:
        """Machines are known by name alone, and two providers must not size the same ones."""
        names = {each.name for each in machines}
        # Two providers may each have a name of their own for one instance.
        ids = {each.provider_id.lower() for each in machines} - {""}
        for report in self._watch.reports:
            for other, theirs in report.listing.machines.items() if report is not self else ():
                alike = (m.name for m in theirs if m.name in names or m.provider_id.lower() in ids)
                if shared := next(alike, None):
                    return (
                        f"{group.name} is not being sized: {other} has the machine {shared} "
                        "too. Let only one provider find the group."
                    )
        return ""
