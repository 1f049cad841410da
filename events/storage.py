"""What the watcher keeps of volumes: where they can be reached, and how many a node can attach."""

from events.base import Value
from events.shapes import Selector

DISCARD_LOCAL_DATA = "tidemark.dev/discard-local-data"
"""On a PersistentVolumeClaim, StorageClass or Node: such volumes may be lost with their node."""


class VolumeClaim(Value, frozen=True):
    """A PersistentVolumeClaim."""

    name: str
    volume: str = ""
    """Empty until the PersistentVolumeClaim is bound."""
    storage_class: str = ""
    selected_node: str = ""
    """The node for which its volume is being made."""
    exclusive: bool = False
    """ReadWriteOncePod: only one pod may use it at a time."""
    deleting: bool = False
    discardable: bool = False
    """Its data may be lost with a node: it is annotated so, or it ends with its pod anyway."""


class Volume(Value, frozen=True):
    """A PersistentVolume."""

    name: str
    driver: str = ""
    node_terms: tuple[Selector, ...] | None = None
    """A node must match one of these to reach the volume. None if every node can."""
    claim: str = ""
    """The PersistentVolumeClaim that the volume is bound to. Empty once it is released."""
    is_local: bool = False
    """The volume is a folder or a disk of the node itself."""


class StorageClass(Value, frozen=True):
    """A StorageClass: where and when its volumes are made."""

    name: str
    driver: str = ""
    """Empty if its volumes are made by hand."""
    waits_for_pod: bool = False
    node_terms: tuple[Selector, ...] | None = None
    discardable: bool = False
    """The data of its volumes may be lost with a node."""


class AttachLimits(Value, frozen=True):
    """How many volumes a node can attach, by driver. It is read from the node's CSINode."""

    name: str
    by_driver: dict[str, int] = {}
