"""Bound PersistentVolumes whose data would be lost with a node."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from events.cluster import Node
from events.reasons import LocalVolume
from events.shapes import NODE_NAME, Selector
from events.state import State
from events.storage import DISCARD_LOCAL_DATA, Volume
from services.scheduling.matching import Label, Terms, labels_for, selects

_PLACE = re.compile(r"(zone|zone-id|region|location|kubernetes\.io/(os|arch))$")
"""Labels that a later node will have too. A network disk is tied to nothing narrower."""


class LocalVolumes:
    """Finds volumes by a node's labels, since a cluster may have thousands of each."""

    def __init__(self, volumes: Iterable[Volume]) -> None:
        self._by_label: defaultdict[Label, list[Volume]] = defaultdict(list)
        for volume in volumes:
            for term in volume.node_terms or () if volume.claim else ():
                if (narrow := _less_places(term)) or volume.is_local:
                    for label in labels_for(narrow):
                        self._by_label[label].append(volume)

    def keeping(
        self, state: State, node: Node, is_reached_elsewhere: Callable[[Terms], bool]
    ) -> LocalVolume | None:
        """`is_reached_elsewhere` says whether a node that stays matches a volume's affinity."""
        if not self._by_label or node.annotations.get(DISCARD_LOCAL_DATA) == "true":
            return None
        labels = (None, (NODE_NAME, node.name), *node.labels.items())
        claims = (
            volume.claim
            for label in labels
            for volume in self._by_label.get(label, ())
            if volume.node_terms
            and selects(volume.node_terms, node)
            and not _is_discardable(state, volume)
            and not is_reached_elsewhere(volume.node_terms)
        )
        return next(map(LocalVolume, claims), None)


def _less_places(term: Selector) -> Selector:
    return tuple(requirement for requirement in term if not _PLACE.search(requirement.key))


def _is_discardable(state: State, volume: Volume) -> bool:
    if (claim := state.volume_claims.get(volume.claim)) is None:
        return False
    storage_class = state.storage_classes.get(claim.storage_class)
    return claim.discardable or (storage_class is not None and storage_class.discardable)
