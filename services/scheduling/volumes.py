"""What a pod's PersistentVolumeClaims require of a node."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from events.cluster import Node, Pod, VolumeClaim
from events.pod_roles import must_move
from events.shapes import NODE_NAME, Requirement
from events.state import State
from services.scheduling.matching import Terms, selects
from services.scheduling.storage_pools import StoragePools

ATTACHMENTS = "attachments of "
"""Followed by a CSI driver's name, this is a resource, of which each volume takes one."""

_NOWHERE: Terms = ()

TABLES = ("volume_claims", "volumes", "storage_classes", "attach_limits")


class Storage(NamedTuple):
    """The node affinity of a pod's volumes, and their attachments by CSI driver."""

    terms: tuple[Terms, ...] = ()
    attachments: tuple[tuple[str, int], ...] = ()
    unavailable: str = ""
    """A PersistentVolumeClaim that no new node would help: it is missing, or cannot be bound."""


def storage_of(
    state: State,
    claims: Sequence[str],
    pools: StoragePools,
    *,
    arriving: tuple[str, ...] = (),
    renewed: Mapping[str, VolumeClaim] | None = None,
) -> Storage:
    """`renewed` are unbound claims that stand in for some of those that exist."""
    terms: dict[Terms, None] = {}
    unavailable = ""
    for name in claims:
        claim = (renewed or {}).get(name) or state.volume_claims.get(name)
        if claim is None or (affinity := _node_affinity(state, claim)) is None:
            unavailable = unavailable or name
            terms[_NOWHERE] = None
            continue
        terms.update(dict.fromkeys(affinity))
        if not (claim.volume or claim.selected_node):
            terms.update(dict.fromkeys(pools.terms_for(claim, arriving)))
    return Storage(tuple(terms), tuple(attachments_of(state, claims).items()), unavailable)


def renewed_claims(
    state: State, pod: Pod, also_moving: Mapping[str, int]
) -> dict[str, VolumeClaim]:
    """The pod's ephemeral claims as its replacement would have them, where a driver can make one.

    Each asks for as much as all that move with it, since the scheduler may send those to one pool.
    """
    renewed = {}
    for claim in (each for each in _claims_of(state, [pod]) if each.ephemeral):
        kind = claim.storage_class
        size = ephemeral_bytes(state, pod.node)[kind] + also_moving.get(kind, 0)
        new = VolumeClaim(claim.name, "", kind, size=size)
        if _node_affinity(state, new) is not None:
            renewed[claim.name] = new
    return renewed


def ephemeral_bytes(state: State, node: str) -> Counter[str]:
    """By StorageClass, the size of the ephemeral volumes of the node's pods."""
    claims = _claims_of(state, state.pods_on[node].values())
    return _bytes_by_class(each for each in claims if each.ephemeral)


def is_crowded_out(state: State, pools: StoragePools, pod: Pod, node: Node) -> bool:
    """Whether the node's storage would hold the pod's new volumes, but for other pods' volumes."""
    others = (each for each in state.pods_on[node.name].values() if must_move(state.shape_of(each)))
    taken = _bytes_by_class(_claims_of(state, others))
    new = [each for each in _claims_of(state, [pod]) if each.ephemeral or not each.volume]

    def fits(claim: VolumeClaim, freed: int) -> bool:
        smaller = replace(claim, size=max(0, claim.size - freed))
        return all(selects(terms, node) for terms in pools.terms_for(smaller))

    return not all(fits(each, 0) for each in new) and all(
        fits(each, taken[each.storage_class]) for each in new
    )


def _claims_of(state: State, pods: Iterable[Pod]) -> list[VolumeClaim]:
    names = dict.fromkeys(name for pod in pods for name in pod.volume_claims)
    return [claim for name in names if (claim := state.volume_claims.get(name))]


def _bytes_by_class(claims: Iterable[VolumeClaim]) -> Counter[str]:
    sizes = Counter[str]()
    for claim in claims:
        sizes[claim.storage_class] += claim.size
    return sizes


def attachments_of(state: State, claims: Iterable[str]) -> Counter[str]:
    """A volume is attached once, however many pods use it."""
    drivers = (_driver(state, state.volume_claims.get(name)) for name in dict.fromkeys(claims))
    return Counter(ATTACHMENTS + driver for driver in drivers if driver)


def _node_affinity(state: State, claim: VolumeClaim) -> list[Terms] | None:
    """None if the PersistentVolumeClaim cannot be used on any node."""
    if claim.deleting:
        return None
    if claim.volume:
        volume = state.volumes.get(claim.volume)
        return None if volume is None else _as_list(volume.node_terms)
    storage_class = state.storage_classes.get(claim.storage_class)
    if storage_class is None or not (storage_class.waits_for_pod and storage_class.driver):
        return None
    chosen = ((Requirement(NODE_NAME, "In", (claim.selected_node,)),),)
    return _as_list(storage_class.node_terms) + _as_list(chosen if claim.selected_node else None)


def _as_list(terms: Terms | None) -> list[Terms]:
    return [] if terms is None else [terms]


def _driver(state: State, claim: VolumeClaim | None) -> str:
    if claim is None:
        return ""
    source = state.volumes.get(claim.volume) or state.storage_classes.get(claim.storage_class)
    return source.driver if source else ""
