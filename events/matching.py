"""Telling whose node a node is, when either side may lack its provider ID."""

from datetime import timedelta

from events.cluster import Node
from events.groups import Machine

CLOCK_SKEW = timedelta(minutes=5)
"""A machine and its node can be stamped by the API servers of two clusters."""


def short_id(provider_id: str) -> str:
    if "virtualmachinescalesets" in provider_id.lower():
        return provider_id.lower()  # A scale set numbers its machines from 0.
    return provider_id.rpartition("/")[2]


def are_strangers(machine: Machine, node: Node) -> bool:
    """A dead machine goes on naming its node, and a later one can register under that name."""
    ours, theirs = machine.provider_id, node.provider_id
    return ours != theirs and bool(ours and theirs) and short_id(ours) != short_id(theirs)


def could_be_of(machine: Machine, node: Node) -> bool:
    """First sight rules nothing out: a machine may be listed long after its node."""
    if not node.provider_id:
        return True
    if machine.provider_id or machine.node:
        return short_id(node.provider_id) == short_id(machine.provider_id)
    is_older = machine.created is not None and node.created < machine.created - CLOCK_SKEW
    return not node.matched and not is_older
