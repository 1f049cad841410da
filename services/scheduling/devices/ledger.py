"""The devices that pods are given in one simulation, which can be taken back and rolled back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from events.reasons import DeviceCause, DeviceMisfit
from services.scheduling.devices.allocator import Outcome, Pick, usage_of
from services.scheduling.devices.claims import (
    MOST_PODS_A_CLAIM,
    Ask,
    Misfit,
    PodClaims,
    Unallocated,
    named,
)
from services.scheduling.devices.inventory import Inventory
from services.scheduling.devices.misfits import misfit_of
from services.scheduling.devices.offers import Offer
from services.scheduling.devices.pools import UNUSED, NodeDevices, Usage

NETWORK = -1
"""The row under which the usage of the network's devices is kept."""
MOST_STEPS = 400_000
"""Once one ask has cost this much in a simulation, its pods fit nowhere."""
USUAL_STEPS = 1000
"""So much of each search does not count towards that, or any ask would on a large cluster."""
STEPS_A_LOOK_UP = 2


class SharedClaim(NamedTuple):
    """A claim that the first of its pods has allocated, on this row."""

    row: int
    usage: Usage
    pods: int
    network: int | None
    """The network's devices that its pods must reach. None if they must be on its row."""


class Ledger:
    """Nodes are known by their rows. `node_at` gives each one's devices before any pod came."""

    def __init__(
        self,
        inventory: Inventory,
        node_at: Callable[[int], NodeDevices],
        network: Usage = UNUSED,
        on_change: Callable[[int], None] | None = None,
    ) -> None:
        self.inventory, self._node_at, self._on_change = inventory, node_at, on_change
        self._usages: dict[int, Usage] = {NETWORK: network}
        self._grants: dict[tuple[PodClaims, int], tuple[Usage | None, ...]] = {}
        """What each pod on a row holds alone. None for one that was put there and got nothing."""
        self._shared: dict[str, SharedClaim] = {}
        self._history: list[tuple[dict[Any, Any], Any, Any]] = []
        self._searched: set[object] = set()
        self._probed: dict[object, Outcome] = {}
        self._spent: dict[Ask, int] = {}
        self.steps = 0

    @property
    def network(self) -> Usage:
        return self._usages[NETWORK]

    def devices(self, row: int) -> NodeDevices:
        devices, usage = self._node_at(row), self._usages.get(row)
        return devices if usage is None else NodeDevices(devices.layout, usage, devices.identities)

    def savepoint(self) -> int:
        return len(self._history)

    def roll_back(self, savepoint: int) -> None:
        while len(self._history) > savepoint:
            self._write(*self._history.pop())

    def remaining(self, claims: PodClaims) -> tuple[tuple[Unallocated, ...], Ask]:
        """The claims that no earlier pod has allocated."""
        if not (claims.shared and self.allocated(claims)):
            return claims.unallocated, claims.ask
        rest = tuple(each for each in claims.unallocated if each.shared not in self._shared)
        return rest, self.inventory.asks.of(rest)

    def allocated(self, claims: PodClaims) -> list[tuple[str, SharedClaim]]:
        """The entries whose claims an earlier pod has allocated."""
        found = ((each.entry, self._shared.get(each.shared)) for each in claims.unallocated)
        return [(entry, shared) for entry, shared in found if shared]

    def is_in_reach(self, shared: SharedClaim, row: int) -> bool:
        if shared.pods >= MOST_PODS_A_CLAIM:
            return False
        if shared.network is None:
            return row == shared.row
        return not shared.network & ~self._node_at(row).layout.reach

    def is_exhausted(self, ask: Ask) -> bool:
        return self._spent.get(ask, 0) > MOST_STEPS

    def _charge(self, ask: Ask, steps: int) -> None:
        self.steps += steps
        self._spent[ask] = self._spent.get(ask, 0) + max(0, steps - USUAL_STEPS)

    def search(self, ask: Ask, devices: NodeDevices) -> Outcome:
        """Counts its steps as if nothing were remembered from before this simulation."""
        if self.is_exhausted(ask):
            why = ask.requests[0].alternatives[0].misfit(DeviceCause.TOO_COSTLY)
            return Outcome(0, fault=Misfit(0, why))
        offer, usage = key = self._problem(ask, devices)
        outcome = self.inventory.outcome(offer, usage)
        self.steps += STEPS_A_LOOK_UP
        if key not in self._searched and ask.requests:
            self._charge(ask, outcome.steps + (0 if offer in self._searched else offer.steps))
            self._searched.update((key, offer))
        return outcome

    def probe(self, ask: Ask, devices: NodeDevices) -> Outcome:
        """Like `search`, and quicker, but its devices may be those for another like node."""
        offer, usage = self._problem(ask, devices)
        self.steps += STEPS_A_LOOK_UP
        if (outcome := self._probed.get(key := (offer, offer.likeness(usage)))) is None:
            outcome = self._probed[key] = self.search(ask, devices)
        return outcome

    def misfit(self, claims: PodClaims, row: int) -> DeviceMisfit | None:
        """Why one more pod with these claims would not get them on the row."""
        if why := claims.problem or self._out_of_reach(claims, row):
            return why
        (unallocated, ask), devices = self.remaining(claims), self.devices(row)
        if (outcome := self.search(ask, devices)).picks is not None:
            return None
        return named(misfit_of(*self._problem(ask, devices), outcome), unallocated)

    def reserve(self, claims: PodClaims, row: int, pods: int) -> int:
        """Allocate for as many of the pods as the row can. Returns how many that is."""
        for done in range(pods):
            if not self._reserve_one(claims, row):
                return done
        return pods

    def put(self, claims: PodClaims, row: int, pods: int) -> None:
        """Count pods as on the row, even those that get no devices, or with `-pods` as gone."""
        for _ in range(-pods):
            self._release_one(claims, row)
        if pods > 0 and (rest := pods - self.reserve(claims, row, pods)):
            grants = self._grants.get((claims, row), ())
            self._set(self._grants, (claims, row), grants + (None,) * rest)

    def free_network(self, usage: Usage) -> None:
        self._set(self._usages, NETWORK, self.network.minus(usage))

    def _problem(self, ask: Ask, devices: NodeDevices) -> tuple[Offer, Usage]:
        offer = self.inventory.offer(ask, self.inventory.layout_for(ask, devices))
        if not offer.uses_network:
            return offer, devices.usage
        return offer, devices.usage.followed_by(self.network, devices.layout.local.size)

    def _out_of_reach(self, claims: PodClaims, row: int) -> DeviceMisfit | None:
        for entry, shared in self.allocated(claims) if claims.shared else ():
            if not self.is_in_reach(shared, row):
                why = DeviceMisfit(DeviceCause.ELSEWHERE, entry)
                is_full = shared.pods >= MOST_PODS_A_CLAIM
                return replace(why, cause=DeviceCause.CLAIM_FULL) if is_full else why
        return None

    def _reserve_one(self, claims: PodClaims, row: int) -> bool:
        if claims.problem or self._out_of_reach(claims, row):
            return False
        (unallocated, ask), devices = self.remaining(claims), self.devices(row)
        if (outcome := self.search(ask, devices)).picks is None:
            return False
        own = outcome.usage
        for number, claim in enumerate(unallocated if claims.shared else ()):
            if claim.shared:
                picks = [pick for pick in outcome.picks if pick.claim == number]
                shared = SharedClaim(row, usage_of(picks), 0, _network_of(picks, devices))
                self._set(self._shared, claim.shared, shared)
                own = own.minus(shared.usage)
        for name in claims.shared:
            self._count_pod(name, 1)
        self._set(self._grants, (claims, row), (*self._grants.get((claims, row), ()), own))
        self._change(row, outcome.usage, Usage.plus)
        return True

    def _release_one(self, claims: PodClaims, row: int) -> None:
        *others, own = self._grants[claims, row]
        self._set(self._grants, (claims, row), tuple(others))
        if own is not None:
            self._change(row, own, Usage.minus)
            for name in claims.shared:
                self._count_pod(name, -1)

    def _count_pod(self, name: str, change: int) -> None:
        shared = self._shared[name]
        pods = shared.pods + change
        self._set(self._shared, name, shared._replace(pods=pods) if pods else None)
        if not pods:
            self._change(shared.row, shared.usage, Usage.minus)

    def _change(self, row: int, usage: Usage, how: Callable[[Usage, Usage], Usage]) -> None:
        devices = self.devices(row)
        if devices.layout.reach:
            usage, of_network = usage.split(devices.layout.local.size)
            if of_network != UNUSED:
                self._set(self._usages, NETWORK, how(self.network, of_network))
        self._set(self._usages, row, how(devices.usage, usage))

    def _set(self, table: dict[Any, Any], key: object, value: object) -> None:
        self._history.append((table, key, table.get(key)))
        self._write(table, key, value)

    def _write(self, table: dict[Any, Any], key: Any, value: object) -> None:
        if value is None:
            del table[key]
        else:
            table[key] = value
        if table is self._usages and key != NETWORK and self._on_change:
            self._on_change(key)


def _network_of(picks: list[Pick], devices: NodeDevices) -> int | None:
    layout, size = devices.layout, devices.layout.local.size
    if any(pick.device < size or layout.slot(pick.device).device.binds_to_node for pick in picks):
        return None
    return sum({1 << pick.device - size for pick in picks})
