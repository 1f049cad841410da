"""Pools of devices, which of them a node reaches, and what of them is in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from events.devices import AllocatedDevice, Device, DeviceSet
from events.state import State
from services.common.caching import cached_property
from services.scheduling.node_info import is_gpu_driver
from services.scheduling.slice_pools import Pool

MOST_REMEMBERED = 5000

CounterKey = tuple[tuple[int, int, str], str]
"""A counter set, by its pool, slice and name, and then one of its counters."""


def bits(devices: int) -> Iterator[int]:
    """The numbers of a set's devices, in order."""
    while devices:
        lowest = devices & -devices
        yield lowest.bit_length() - 1
        devices ^= lowest


class Usage(NamedTuple):
    """What claims hold of some numbered devices."""

    taken: int = 0
    """The devices that are held whole."""
    shares: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """For each shared device, its amount in use of each capacity, and last its number of users."""

    def plus(self, other: Usage) -> Usage:
        shares = self._shares_with(other, 1) if other.shares else self.shares
        return Usage(self.taken | other.taken, shares)

    def minus(self, other: Usage) -> Usage:
        shares = self._shares_with(other, -1) if other.shares else self.shares
        return Usage(self.taken & ~other.taken, shares)

    def followed_by(self, other: Usage, size: int) -> Usage:
        """With the other's devices numbered after the `size` devices of this one."""
        shifted = tuple((size + device, amounts) for device, amounts in other.shares)
        return Usage(self.taken | other.taken << size, self.shares + shifted)

    def split(self, size: int) -> tuple[Usage, Usage]:
        """The opposite of `followed_by`."""
        first = tuple(each for each in self.shares if each[0] < size)
        rest = tuple((device - size, amounts) for device, amounts in self.shares[len(first) :])
        return Usage(self.taken & (1 << size) - 1, first), Usage(self.taken >> size, rest)

    def _shares_with(self, other: Usage, sign: int) -> tuple[tuple[int, tuple[int, ...]], ...]:
        shares = dict(self.shares)
        for device, amounts in other.shares:
            before = shares.get(device) or (0,) * len(amounts)
            shares[device] = tuple(a + sign * b for a, b in zip(before, amounts, strict=True))
        return tuple(sorted(each for each in shares.items() if each[1][-1] > 0))


UNUSED = Usage()


def contents_of(state: State, pool: Pool) -> tuple[list[DeviceSet], bool]:
    return [state.device_sets[each.device_set].content for each in pool.slices], pool.is_complete


class Slot(NamedTuple):
    """One device, and where it comes from."""

    driver: str
    device: Device
    pool: int
    draws: tuple[tuple[CounterKey, int], ...]
    """What it takes of its pool's shared counters."""


class Bank:
    """The devices of some pools, numbered in a row. Nodes with like pools share one bank."""

    def __init__(self, pools: Sequence[tuple[Sequence[DeviceSet], bool]]) -> None:
        """Each pool is the content of its slices, and whether it is complete."""
        self.slots: list[Slot] = []
        self.counters: dict[CounterKey, int] = {}
        self.unusable = 0
        """The devices of pools that are incomplete or invalid, which are never allocated."""
        self.unusable_pools: dict[int, str] = {}
        """Such pools' drivers."""
        for number, (contents, is_complete) in enumerate(pools):
            start = len(self.slots)
            if not (self._add(number, contents) and is_complete):
                self.unusable |= (1 << len(self.slots)) - (1 << start)
                self.unusable_pools[number] = contents[0].driver
        self.size = len(self.slots)
        self.has_gpus = any(map(is_gpu_driver, {slot.driver for slot in self.slots}))
        self.partitions = self.having(bool(slot.draws) for slot in self.slots)
        self.shareable = self.having(slot.device.allows_multiple for slot in self.slots)
        self.deferred = self._pools_that_await_binding()
        """The devices that the scheduler tries only after all others."""
        self._utilizations: dict[Usage, float] = {UNUSED: 0}

    @staticmethod
    def having(tests: Iterable[bool]) -> int:
        return sum(1 << number for number, holds in enumerate(tests) if holds)

    def usage_of(
        self, held: Iterable[AllocatedDevice], pool_numbers: Mapping[tuple[str, str], int]
    ) -> Usage:
        """Devices of other banks are ignored."""
        taken, shared = 0, UNUSED
        for each in held:
            number = self._numbers.get((pool_numbers.get((each.driver, each.pool)), each.device))
            if number is None or each.admin_access:
                continue
            if each.consumed is None:
                taken |= 1 << number
            else:
                capacities = self.slots[number].device.capacity
                amounts = (*(each.consumed.get(name, 0) for name in capacities), 1)
                shared = shared.plus(Usage(0, ((number, amounts),)))
        return Usage(taken, shared.shares)

    def utilization(self, usage: Usage) -> float:
        """The share in use of the fullest pool. A set of shared counters counts as one device."""
        if usage not in self._utilizations:
            if len(self._utilizations) > MOST_REMEMBERED:
                self._utilizations.clear()
            self._utilizations[usage] = self._utilization(usage)
        return self._utilizations[usage]

    def _utilization(self, usage: Usage) -> float:
        shares, drawn = dict(usage.shares), Counter[CounterKey]()
        units: dict[int, dict[object, float]] = {}
        for number, slot in enumerate(self.slots):
            is_taken = usage.taken >> number & 1
            if not slot.draws:
                share = share_of(slot.device, shares[number]) if number in shares else 0
                units.setdefault(slot.pool, {})[number] = is_taken or share
            elif is_taken or number in shares:
                drawn.update(dict(slot.draws))
        for key, total in self.counters.items():
            pool = units.setdefault(key[0][0], {})
            pool[key[0]] = max(pool.get(key[0], 0), drawn[key] / max(total, 1))
        return max((sum(each.values()) / len(each) for each in units.values()), default=0)

    @cached_property
    def attribute_ids(self) -> set[str]:
        return {name.rpartition("/")[2] for slot in self.slots for name in slot.device.attributes}

    @cached_property
    def _numbers(self) -> dict[tuple[int | None, str], int]:
        return {(slot.pool, slot.device.name): number for number, slot in enumerate(self.slots)}

    def _add(self, pool: int, contents: Sequence[DeviceSet]) -> bool:
        """Returns whether the pool is valid."""
        homes: dict[str, int] = {}
        for place, content in enumerate(contents):
            for name, counters in content.shared_counters.items():
                homes[name] = place
                self.counters |= {((pool, place, name), k): n for k, n in counters.items()}
        start = len(self.slots)
        for place, content in enumerate(contents):
            # Until 1.35 a counter set belonged to its slice, so two slices could use one name.
            home = homes | dict.fromkeys(content.shared_counters, place)
            for device in content.devices:
                draws = tuple(
                    (((pool, home.get(name, -1), name), counter), amount)
                    for name, counters in device.consumes.items()
                    for counter, amount in counters.items()
                )
                self.slots.append(Slot(content.driver, device, pool, draws))
        added = self.slots[start:]
        has_counters = all(key in self.counters for slot in added for key, _ in slot.draws)
        return has_counters and len({slot.device.name for slot in added}) == len(added)

    def _pools_that_await_binding(self) -> int:
        pools = {slot.pool for slot in self.slots if slot.device.awaits_binding}
        return self.having(slot.pool in pools for slot in self.slots)


def share_of(device: Device, amounts: Sequence[int]) -> float:
    """The largest share of any of the device's capacities that these amounts are."""
    pairs = zip(amounts, device.capacity.values(), strict=False)
    return max((amount / max(whole, 1) for amount, whole in pairs), default=0)


Identities = tuple[tuple[str, tuple[str, ...]], ...]
"""For each attribute such as a UUID, its value on each of a bank's devices, or else ""."""


class Reach(NamedTuple):
    """What a node has besides its own pools."""

    devices: int = 0
    """Those of the network."""
    awaited: str = ""
    """The driver of an unusable pool among them."""
    plugins: frozenset[str] = frozenset()
    """The extended resources that it has from device plugins, though a DeviceClass serves them."""


class Layout:
    """All the devices that a node reaches: its own, and numbered after them the network's."""

    def __init__(self, local: Bank, identities: Identities, network: Bank, beyond: Reach) -> None:
        self.local, self.identities, self.network, self.beyond = local, identities, network, beyond
        self.reach, awaited, self.plugins = beyond
        self.identity_ids = frozenset(name.rpartition("/")[2] for name, _ in identities)
        self.awaited = next(iter(local.unusable_pools.values()), awaited)
        self.usable = self.joined((1 << local.size) - 1 & ~local.unusable, ~network.unusable)
        self.partitions = self.joined(local.partitions, network.partitions)
        self.shareable = self.joined(local.shareable, network.shareable)
        self.deferred = self.joined(local.deferred, network.deferred)

    def joined(self, local: int, network: int) -> int:
        return local | (network & self.reach) << self.local.size

    def bank_of(self, number: int) -> Bank:
        return self.local if number < self.local.size else self.network

    def slot(self, number: int) -> Slot:
        size = self.local.size
        return self.local.slots[number] if number < size else self.network.slots[number - size]

    def attribute(self, number: int, name: str) -> object:
        """A device's attribute by its full name, in a form by which true differs from 1."""
        slot, (domain, _, bare) = self.slot(number), name.partition("/")
        own = self.identities_of(number) | slot.device.attributes
        value = own.get(name, own.get(bare) if domain == slot.driver else None)
        return None if value is None else (type(value), value)

    def identities_of(self, number: int) -> dict[str, str]:
        if number >= self.local.size:
            return {}
        return {name: values[number] for name, values in self.identities if values[number]}


class NodeDevices(NamedTuple):
    """A node's devices, and what is in use of its own."""

    layout: Layout
    """Has stand-ins for identities, so that like nodes share it."""
    usage: Usage = UNUSED
    identities: Identities = ()
    """The true ones."""

    @property
    def are_local(self) -> bool:
        return self.layout.local.size > 0

    def emptied(self) -> NodeDevices:
        return self._replace(usage=UNUSED)

    def utilization(self) -> float:
        return self.layout.local.utilization(self.usage)
