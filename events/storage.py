"""What the watcher keeps of volumes: where they can be reached, and how many a node can attach."""

from events.base import Value
from events.shapes import Selector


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


class Volume(Value, frozen=True):
    name: str
    driver: str = ""
    node_terms: tuple[Selector, ...] | None = None
    """A node must match one of these, if it is not reachable from everywhere."""


class StorageClass(Value, frozen=True):
    name: str
    driver: str = ""
    """Empty if its volumes are made by hand."""
    waits_for_pod: bool = False
    node_terms: tuple[Selector, ...] | None = None


class AttachLimits(Value, frozen=True):
    """A CSINode. It has its node's name."""

    name: str
    by_driver: dict[str, int] = {}
