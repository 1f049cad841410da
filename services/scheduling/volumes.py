"""What a pod's volume claims ask of a node."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from events.shapes import NODE_NAME, Requirement
from events.state import State
from events.storage import VolumeClaim
from services.scheduling.matching import Terms

ATTACHMENTS = "attachments of "
"""With a driver's name, a resource: each volume takes one, and a node has its CSI limit."""

_NOWHERE: Terms = ()

TABLES = ("volume_claims", "volumes", "storage_classes", "attach_limits")


class Storage(NamedTuple):
    terms: tuple[Terms, ...] = ()
    attachments: tuple[tuple[str, int], ...] = ()
    unavailable: str = ""
    """A claim that no new node would help: missing, or waiting for something other than a pod."""


def storage_of(state: State, claims: Iterable[str]) -> Storage:
    terms: dict[Terms, None] = {}
    unavailable = ""
    for name in claims:
        claim = state.volume_claims.get(name)
        if claim is None or (reach := _reach(state, claim)) is None:
            unavailable = unavailable or name
            terms[_NOWHERE] = None
        else:
            terms.update(dict.fromkeys(reach))
    return Storage(tuple(terms), tuple(attachments_of(state, claims).items()), unavailable)


def attachments_of(state: State, claims: Iterable[str]) -> Counter[str]:
    """A volume is attached once, however many pods use it."""
    drivers = (_driver(state, state.volume_claims.get(name)) for name in dict.fromkeys(claims))
    return Counter(ATTACHMENTS + driver for driver in drivers if driver)


def _reach(state: State, claim: VolumeClaim) -> list[Terms] | None:
    if claim.deleting:
        return None
    if claim.volume:
        volume = state.volumes.get(claim.volume)
        return None if volume is None else _stated(volume.node_terms)
    maker = state.storage_classes.get(claim.storage_class)
    if maker is None or not (maker.waits_for_pod and maker.driver):
        return None
    chosen = ((Requirement(NODE_NAME, "In", (claim.selected_node,)),),)
    return _stated(maker.node_terms) + _stated(chosen if claim.selected_node else None)


def _stated(terms: Terms | None) -> list[Terms]:
    return [] if terms is None else [terms]


def _driver(state: State, claim: VolumeClaim | None) -> str:
    if claim is None:
        return ""
    source = state.volumes.get(claim.volume) or state.storage_classes.get(claim.storage_class)
    return source.driver if source else ""
