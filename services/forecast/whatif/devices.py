"""Devices in a what-if. Pods land elsewhere than they did, so no recorded allocation holds."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from events import observations as seen
from events.base import digest_of
from events.devices import DeviceSet, NamedDeviceSet, ResourceClaim, ResourceSlice
from events.entries import Event
from events.state import State


def unallocated(claims: Iterable[ResourceClaim]) -> seen.ResourceClaimsChanged:
    """Shared claims stay, unallocated. A pod's template stands in for its own claim."""
    claims = list(claims)
    shared = (each for each in claims if not each.owner)
    return seen.ResourceClaimsChanged(
        tuple(ResourceClaim(each.name, each.spec) for each in shared),
        tuple(each.name for each in claims if each.owner),
    )


def published(node: str, pools: Sequence[DeviceSet]) -> list[Event]:
    if not pools:
        return []
    sets = tuple(NamedDeviceSet(digest_of(pool), pool) for pool in pools)
    slices = (
        ResourceSlice(f"{node}/{index}", each.name, f"{node}/{index}", node=node)
        for index, each in enumerate(sets)
    )
    return [seen.DeviceSetsChanged(sets), seen.ResourceSlicesChanged(tuple(slices))]


def withdrawn(state: State, node: str) -> list[Event]:
    names = tuple(state.slices_on[node])
    return [seen.ResourceSlicesChanged(gone=names)] if names else []


def beside(changes: seen.ResourceSlicesChanged, state: State, nodes: set[str]) -> Event:
    """Without the slices of these nodes, which come and go in the simulation."""
    known = filter(None, map(state.resource_slices.get, changes.gone))
    return replace(
        changes,
        seen=tuple(each for each in changes.seen if each.node not in nodes),
        gone=tuple(each.name for each in known if each.node not in nodes),
    )
