"""Devices as plain resources, for the packer, which only adds and compares amounts.

Each set of devices that some request may use is a resource. A request draws on every such set that
holds all of its own. That is hopeful where constraints or rounding split a node's devices up, so
the packer's plan is then tried with the allocator.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from services.scheduling.devices.allocator import Pick
from services.scheduling.devices.claims import Ask, PodClaims
from services.scheduling.devices.ledger import Ledger
from services.scheduling.devices.pools import NodeDevices, bits, share_of
from services.scheduling.node_info import UNLIMITED
from services.scheduling.template_nodes import TemplateNodeInfo

WHOLE = 2**20
"""The amount that stands for one device."""
MOST_PODS_TRIED = 128
MOST_RESOURCES_A_LAYOUT = 24

Units = frozenset[object]
"""Devices, with the partitions that draw on one set of counters as one."""


class _Need(NamedTuple):
    """What one ask takes of an empty node."""

    draws: Counter[Units]
    """In `WHOLE`s, by the units that it could be taken from."""
    most_pods: int


def as_resources(
    template_nodes: Sequence[TemplateNodeInfo], claims: Sequence[PodClaims | None]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The requests by resource and pod class, and the room by resource and template node."""
    examples = {each.ask: each for each in claims if each and not each.problem}
    requests, rooms = list[list[int]](), list[list[int]]()
    for inventory in {each.inventory for each in examples.values()}:
        nodes = [each.devices_of(inventory) for each in template_nodes]
        for devices in dict.fromkeys(each for each in nodes if each.are_local):
            needs = {ask: need for ask, one in examples.items() if (need := _need(one, devices))}
            for room, amounts in _resources(needs):
                requests.append([amounts.get(each.ask, 0) if each else 0 for each in claims])
                others = (UNLIMITED * bool(each.are_local or each.layout.plugins) for each in nodes)
                rooms.append(
                    [room if n == devices else o for n, o in zip(nodes, others, strict=True)]
                )
    return (
        np.array(requests, np.float64).reshape(len(requests), len(claims)),
        np.array(rooms, np.float64).reshape(len(rooms), len(template_nodes)),
    )


def _need(claims: PodClaims, devices: NodeDevices) -> _Need | None:
    ledger = Ledger(claims.inventory, lambda _: devices)
    if (picks := ledger.search(claims.ask, devices).picks) is None:
        return None
    draws = Counter[Units]()
    for pick in picks:
        if pick.device < devices.layout.local.size:
            usable = pick.candidates.devices & ~devices.usage.taken
            units = frozenset(_unit(devices, each) for each in bits(usable))
            draws[units] += int(WHOLE * _share(devices, pick))
    own = claims.inventory.unshared(claims)
    return _Need(+draws, ledger.reserve(own, 0, MOST_PODS_TRIED))


def _unit(devices: NodeDevices, device: int) -> object:
    draws = devices.layout.slot(device).draws
    return draws[0][0][0] if draws else device


def _share(devices: NodeDevices, pick: Pick) -> float:
    """How much of its unit a pick takes."""
    if pick.candidates.alternative.exact.admin_access:
        return 0
    slot, counters = devices.layout.slot(pick.device), devices.layout.local.counters
    amounts = pick.candidates.amounts.get(pick.device)
    of_counters = max((n / max(counters[key], 1) for key, n in slot.draws), default=1)
    return of_counters * (share_of(slot.device, amounts) if amounts else 1)


def _resources(needs: dict[Ask, _Need]) -> Iterator[tuple[int, dict[Ask, int]]]:
    """Each resource's room, and what each ask requests of it."""
    sets = list(dict.fromkeys(units for need in needs.values() for units in need.draws))
    sets = list(dict.fromkeys((frozenset[object]().union(*sets), *sets)))
    resources = [
        (
            WHOLE * len(units),
            {
                ask: sum(n for own, n in need.draws.items() if own <= units)
                for ask, need in needs.items()
            },
        )
        for units in sets[:MOST_RESOURCES_A_LAYOUT]
        if units
    ]
    alone: dict[int, dict[Ask, int]] = {}
    for ask, (_, most) in needs.items():
        implied = min((room // each[ask] for room, each in resources if each[ask]), default=most)
        if implied < most:
            # Its pods spill over to other devices, as those of a `firstAvailable` do.
            for room, amounts in resources:
                amounts[ask] = min(amounts[ask], room // most)
        elif most < min(implied, MOST_PODS_TRIED):
            alone.setdefault(most, {})[ask] = WHOLE
    yield from resources
    yield from ((WHOLE * most, amounts) for most, amounts in alone.items())
