"""Comparing provider IDs, which a machine and its node may spell differently."""

from events.cluster import Node
from events.groups import Machine


def short_id(provider_id: str) -> str:
    """The part of a provider ID that a machine and its node spell alike."""
    if "virtualmachinescalesets" in provider_id.lower():
        return provider_id.lower()  # A scale set numbers its machines from 0.
    return provider_id.rpartition("/")[2]


def are_strangers(machine: Machine, node: Node) -> bool:
    """Whether the provider IDs differ. A new machine's node can take a dead one's node name."""
    ours, theirs = machine.provider_id, node.provider_id
    return ours != theirs and bool(ours and theirs) and short_id(ours) != short_id(theirs)
