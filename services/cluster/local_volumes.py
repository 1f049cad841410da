"""Bound PersistentVolumes whose data would be lost with a node."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from events.cluster import DISCARD_LOCAL_DATA, Node, Volume, is_discard_malformed
from events.reasons import LocalVolume
from events.shapes import NODE_NAME, Selector
from events.state import State
from services.scheduling.matching import Label, Terms, labels_for, selects

_BROAD_TOPOLOGY = re.compile(r"(zone|zone-id|region|location|kubernetes\.io/(os|arch))$")
"""Labels that a later node will have too. A network disk's affinity uses no others."""


class LocalVolumes:
    """Finds node-local volumes by a node's labels, since a cluster may have thousands of each."""

    def __init__(self, volumes: Iterable[Volume]) -> None:
        self._by_label: defaultdict[Label, list[Volume]] = defaultdict(list)
        for volume in volumes:
            for term in volume.node_terms or () if volume.claim else ():
                if (narrow := _node_specific(term)) or volume.is_local:
                    for label in labels_for(narrow):
                        self._by_label[label].append(volume)

    def keeping(
        self, state: State, node: Node, is_reached_elsewhere: Callable[[Terms], bool]
    ) -> LocalVolume | None:
        """`is_reached_elsewhere` says whether a remaining node matches a volume's affinity."""
        if not self._by_label or node.annotations.get(DISCARD_LOCAL_DATA) == "true":
            return None
        claims = (
            volume.claim
            for volume in self._on(node)
            if not (_is_discardable(state, volume) or is_reached_elsewhere(volume.node_terms or ()))
        )
        return next((_kept_by(state, claim, node) for claim in claims), None)

    def orphaned(self, state: State) -> LocalVolume | None:
        """A PersistentVolumeClaim whose volume is on no known node, present or deleted."""
        nodes = (*state.nodes.values(), *state.lost_nodes.values())
        located = {volume.name for node in nodes for volume in self._on(node)}
        volumes = (volume for volumes in self._by_label.values() for volume in volumes)
        orphans = (v for v in volumes if v.name not in located and not _is_discardable(state, v))
        return next((_kept_by(state, volume.claim) for volume in orphans), None)

    def _on(self, node: Node) -> Iterator[Volume]:
        for label in (None, (NODE_NAME, node.name), *node.labels.items()):
            volumes = self._by_label.get(label, ())
            yield from (volume for volume in volumes if selects(volume.node_terms or (), node))


def _node_specific(term: Selector) -> Selector:
    return tuple(requirement for requirement in term if not _BROAD_TOPOLOGY.search(requirement.key))


def _is_discardable(state: State, volume: Volume) -> bool:
    if (claim := state.volume_claims.get(volume.claim)) is None:
        return False
    storage_class = state.storage_classes.get(claim.storage_class)
    return claim.discardable or (storage_class is not None and storage_class.discardable)


def _kept_by(state: State, name: str, node: Node | None = None) -> LocalVolume:
    claim = state.volume_claims.get(name)
    storage_class = state.storage_classes.get(claim.storage_class) if claim else None
    in_storage = any(each and each.discard_malformed for each in (claim, storage_class))
    return LocalVolume(name, in_storage or bool(node and is_discard_malformed(node.annotations)))
