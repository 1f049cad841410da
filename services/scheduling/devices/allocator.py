"""Allocates a pod's claims on one node: first fit with backtracking, in the scheduler's order.

It finds the devices that the scheduler would. It gets there sooner, since it never tries the same
devices in another order, or a device in place of its twin.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from events.reasons import DeviceCause, DeviceMisfit
from services.scheduling.devices.claims import MOST_DEVICES_A_CLAIM, Misfit
from services.scheduling.devices.offers import Candidates, Offer
from services.scheduling.devices.pools import UNUSED, CounterKey, Usage, bits

MOST_STEPS = 30_000
"""For one pod on one node."""
STEPS_A_SEARCH = 6
STEPS_A_TRY = 3
MOST_DEVICES_A_POD = 128
"""The search recurses for each device."""


class Pick(NamedTuple):
    """A device that was chosen for a request of this claim."""

    claim: int
    device: int
    candidates: Candidates


class Outcome(NamedTuple):
    """What came of a search."""

    steps: int
    picks: tuple[Pick, ...] | None = None
    """None if the claims cannot be allocated."""
    usage: Usage = UNUSED
    """What they would hold."""
    fault: Misfit | None = None
    """An error, on which the scheduler would give up on the pod and try no other node."""
    stuck_at: int = 0
    """The furthest request that the search reached."""


def allocate(offer: Offer, usage: Usage, constraints: int | None = None) -> Outcome:
    """With `constraints`, only that many of the ask's constraints apply."""
    search = _Search(offer, usage, constraints)
    try:
        is_met = search.run()
    except _Fault as fault:
        return Outcome(search.steps, fault=fault.misfit)
    if not is_met:
        return Outcome(search.steps, stuck_at=search.furthest)
    return Outcome(search.steps, tuple(search.picks), usage_of(search.picks))


def usage_of(picks: list[Pick] | tuple[Pick, ...]) -> Usage:
    taken, shared = 0, UNUSED
    for _, device, candidates in picks:
        if candidates.alternative.exact.admin_access:
            continue
        if amounts := candidates.amounts.get(device):
            shared = shared.plus(Usage(0, ((device, amounts),)))
        else:
            taken |= 1 << device
    return Usage(taken, shared.shares)


class _Fault(Exception):
    def __init__(self, claim: int, why: DeviceMisfit) -> None:
        self.misfit = Misfit(claim, why)


class _Search:
    """One search. What a level of it holds is passed down, or is given back on the way up."""

    def __init__(self, offer: Offer, usage: Usage, constraints: int | None) -> None:
        self._offer, self._layout, self._usage = offer, offer.layout, usage
        self._requests = offer.ask.requests
        self._constraints = offer.ask.constraints[:constraints]
        self._shares = dict(usage.shares)
        self._left: dict[tuple[bool, CounterKey], int] = {}
        """Of each shared counter that a device draws on, by whether the counter is the node's."""
        self.steps, self.furthest = STEPS_A_SEARCH, 0
        self.picks: list[Pick] = []
        self._all: dict[int, int] = {}
        """By the id of candidates in the mode `All`, the devices that it comes to."""
        self._blocked = 0
        """The devices that have too little left, before anything is allocated."""

    def run(self) -> bool:
        if self._offer.wanted & self._layout.partitions:
            self._count_drawn()
        if self._offer.ask.needs_sizing:
            self._check_sizes()
        return self._request(0, self._usage.taken, 0, 0, self._offer.with_attribute)

    def _count_drawn(self) -> None:
        layout, size = self._layout, self._layout.local.size
        in_use = self._usage.taken | sum(1 << device for device in self._shares)
        # A partition that is out of the node's reach still draws on the counters of those in it.
        partitions = layout.local.partitions | layout.network.partitions << size
        for device in bits(in_use & partitions):
            self._draw(device, 1)
        for device in bits(self._offer.wanted & partitions & ~in_use):
            self._blocked |= (not self._has_counters(device)) << device

    def _check_sizes(self) -> None:
        """The scheduler looks up all that `All` comes to before it allocates anything."""
        least = Counter[int]()
        for request, alternatives in zip(self._requests, self._offer.requests, strict=True):
            if request.resource in self._layout.plugins:
                continue
            claim = request.claim
            for each in alternatives:
                if each.alternative.exact.count is None:
                    self._all[id(each)] = self._every(claim, each)
            least[claim] += min(map(self._count, alternatives))
            if least[claim] > MOST_DEVICES_A_CLAIM:
                raise _Fault(claim, alternatives[-1].alternative.misfit(DeviceCause.TOO_MANY))

    def _every(self, claim: int, candidates: Candidates) -> int:
        if driver := self._layout.awaited:
            cause = DeviceCause.INCOMPLETE_POOL
            raise _Fault(claim, candidates.alternative.misfit(cause, detail=driver))
        for failure in candidates.failures.values():
            raise _Fault(claim, failure)
        full = (each for each in candidates.amounts if not self._has_share(each, candidates))
        return candidates.selected & ~sum(1 << device for device in full)

    def _count(self, candidates: Candidates) -> int:
        return candidates.alternative.exact.count or self._all.get(id(candidates), 0).bit_count()

    def _request(self, at: int, taken: int, own: int, size: int, allowed: tuple[int, ...]) -> bool:
        """`own` are the devices that the claim has whole, and `size` counts all that it has.

        `allowed` has, for each constraint, the devices that would still meet it.
        """
        requests = self._requests
        if at == len(requests):
            return True
        if at > self.furthest:
            self.furthest = at
        if at and requests[at].claim != requests[at - 1].claim:
            own = size = 0
        if requests[at].resource in self._layout.plugins:
            return self._request(at + 1, taken, own, size, allowed)
        for candidates in self._offer.requests[at]:
            count = self._count(candidates)
            if not 0 < count <= MOST_DEVICES_A_CLAIM - size:
                continue
            rest = self._all.get(id(candidates)) or candidates.devices | candidates.failing
            if self._devices(at, candidates, rest, count, taken, own, size + count, allowed):
                return True
        return False

    def _devices(
        self,
        at: int,
        candidates: Candidates,
        rest: int,
        count: int,
        taken: int,
        own: int,
        size: int,
        allowed: tuple[int, ...],
    ) -> bool:
        """Choose `count` more devices out of `rest`, and then meet the requests after this one."""
        if not count:
            return self._request(at + 1, taken, own, size, allowed)
        claim, alternative = self._requests[at].claim, candidates.alternative
        is_all, is_admin = alternative.exact.count is None, alternative.exact.admin_access
        free = candidates.devices & ~self._blocked & ~(own if is_admin else taken)
        constraints = [each for each in alternative.constraints if each < len(self._constraints)]
        if is_all:
            if not free & (first := self._first(rest)):
                return False
            free = first
        else:
            for each in constraints:
                free &= allowed[each]
            failing = candidates.failing & ~(own if is_admin else taken)
            rest = free = rest & (free | failing)
        self._spend(claim, candidates)
        while free and (is_all or free.bit_count() >= count or free & candidates.failing):
            bit = self._first(free)
            device, rest = bit.bit_length() - 1, rest & ~bit
            if bit & candidates.failing:
                raise _Fault(claim, candidates.failures[device])
            self._spend(claim, candidates)
            if self._take(device, candidates):
                self.picks.append(Pick(claim, device, candidates))
                narrowed = self._narrowed(allowed, constraints, self.picks[-1])
                whole = 0 if device in candidates.amounts else bit
                if self._devices(
                    at, candidates, rest, count - 1, taken | whole, own | whole, size, narrowed
                ):
                    return True
                self.picks.pop()
                self._give_back(device, candidates)
            if is_all:
                break
            # For admin access, it matters to later requests whether a device is in use.
            rest = free = rest if is_admin else rest & ~self._offer.twins[device]
        return False

    def _first(self, devices: int) -> int:
        devices = devices & ~self._layout.deferred or devices
        return devices & -devices

    def _spend(self, claim: int, candidates: Candidates) -> None:
        self.steps += STEPS_A_TRY
        if self.steps > MOST_STEPS or len(self.picks) > MOST_DEVICES_A_POD:
            raise _Fault(claim, candidates.alternative.misfit(DeviceCause.TOO_COSTLY))

    def _narrowed(
        self, allowed: tuple[int, ...], constraints: list[int], pick: Pick
    ) -> tuple[int, ...]:
        if not constraints:
            return allowed
        narrowed = list(allowed)
        for each in constraints:
            constraint = self._constraints[each]
            if not allowed[each] >> pick.device & 1:
                # Only `All` gets here, since it has no choice of devices.
                cause, alternative = DeviceCause.CONSTRAINT, pick.candidates.alternative
                raise _Fault(pick.claim, alternative.misfit(cause, detail=constraint.attribute))
            alike = self._offer.alike[each][pick.device]
            narrowed[each] &= ~alike if constraint.distinct else alike
        return tuple(narrowed)

    def _take(self, device: int, candidates: Candidates) -> bool:
        """Take the device's counters and its share, if it has them."""
        amounts = candidates.amounts.get(device)
        if amounts and not self._has_share(device, candidates):
            return False
        if self._layout.partitions >> device & 1 and device not in self._shares:
            if not self._has_counters(device):
                return False
            self._draw(device, 1)
        if amounts:
            before = self._shares.get(device) or (0,) * len(amounts)
            self._shares[device] = tuple(map(int.__add__, before, amounts))
        return True

    def _give_back(self, device: int, candidates: Candidates) -> None:
        if amounts := candidates.amounts.get(device):
            self._shares[device] = tuple(map(int.__sub__, self._shares[device], amounts))
            if not self._shares[device][-1]:
                del self._shares[device]
        if self._layout.partitions >> device & 1 and device not in self._shares:
            self._draw(device, -1)

    def _has_share(self, device: int, candidates: Candidates) -> bool:
        if (used := self._shares.get(device)) is None:
            return True
        self.steps += len(used)
        wholes = self._layout.slot(device).device.capacity.values()
        triples = zip(used, candidates.amounts[device], wholes, strict=False)
        return all(before + amount <= whole for before, amount, whole in triples)

    def _has_counters(self, device: int) -> bool:
        bank, draws = self._layout.bank_of(device), self._layout.slot(device).draws
        is_local, left = bank is self._layout.local, self._left
        self.steps += 1 + len(draws) // 4
        return all(left.get((is_local, key), bank.counters[key]) >= n for key, n in draws)

    def _draw(self, device: int, sign: int) -> None:
        bank, draws = self._layout.bank_of(device), self._layout.slot(device).draws
        is_local, left = bank is self._layout.local, self._left
        self.steps += 1 + len(draws) // 4
        for key, amount in draws:
            before = left.get((is_local, key), bank.counters.get(key, 0))
            left[is_local, key] = before - sign * amount
