"""What is learned of a group's next node from its real ones."""

from events.base import Value
from events.devices import DeviceSet
from events.groups import Template
from events.shapes import Shape, Taint


class NodeTemplate(Value, frozen=True):
    """What a group's real nodes turned out to have in common."""

    declared: Template
    """The template that the group declared when those nodes were made."""
    allocatable: dict[str, int] = {}
    labels: dict[str, str] = {}
    """A label that differs on each node has the value "not yet named"."""
    taints: tuple[Taint, ...] = ()
    zones: tuple[str, ...] = ()
    """The nodes' zones, if they were not all in one."""
    lifted_taints: tuple[Taint, ...] = ()
    """The declared taints that no node has kept, as when an agent lifts one once it is up."""
    daemons: tuple[Shape, ...] = ()
    """The pods that each node runs though no DaemonSet says so, such as static pods."""
    devices: tuple[DeviceSet, ...] = ()
    """The pools that each node publishes. An attribute such as a UUID has a stand-in value."""
