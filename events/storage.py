"""What the watcher keeps of volumes: where they can be reached, and how many a node can attach."""

from events.base import Value
from events.shapes import Selector

DISCARD_LOCAL_DATA = "tidemark.dev/discard-local-data"
"""On a claim, a StorageClass or a node: such volumes may be lost with their node."""


class VolumeClaim(Value, frozen=True):
    name: str
    volume: str = ""
    """Empty until it is bound."""
    storage_class: str = ""
    selected_node: str = ""
    """The node for which its volume is being made."""
    exclusive: bool = False
    """Only one pod may use it at a time."""
    deleting: bool = False
    discardable: bool = False
    """Its data may be lost with a node: its user says so, or it ends with its pod anyway."""


class Volume(Value, frozen=True):
    name: str
    driver: str = ""
    node_terms: tuple[Selector, ...] | None = None
    """A node must match one of these, if it is not reachable from everywhere."""
    claim: str = ""
    """The claim that it is bound to. Empty once that is released."""
    is_local: bool = False
    """It is a folder or a disk of the node itself."""


class StorageClass(Value, frozen=True):
    name: str
    driver: str = ""
    """Empty if its volumes are made by hand."""
    waits_for_pod: bool = False
    node_terms: tuple[Selector, ...] | None = None
    discardable: bool = False
    """The data of its volumes may be lost with a node."""


class AttachLimits(Value, frozen=True):
    """A CSINode. It has its node's name."""

    name: str
    by_driver: dict[str, int] = {}
