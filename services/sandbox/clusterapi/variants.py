"""Which Machines each kind of owner counts, and which it deletes when it has too many."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from services.sandbox.clusterapi.api import (
    DELETE_MACHINE,
    MACHINE_FINALIZER,
    OPENSHIFT_GROUP,
    Machine,
)

UPDATING_IN_PLACE = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress"


class Rules(NamedTuple):
    counts: Callable[[Machine], bool]
    order: Callable[[Sequence[Machine], str], list[Machine]]
    """Given the owner's deletion order. The first goes first."""


def in_deletion_order(machines: Sequence[Machine], order: str) -> list[Machine]:
    def rank(machine: Machine) -> tuple[object, ...]:
        meta = machine.metadata
        urgent = (
            machine.deleting,
            DELETE_MACHINE in meta.annotations,
            UPDATING_IN_PLACE in meta.annotations,
            not machine.healthy,
        )
        if any(urgent):
            return urgent.index(True), 0, meta.name
        return len(urgent), _by_age(machine, order), meta.name

    return sorted(machines, key=rank)


def _in_openshift_order(machines: Sequence[Machine], order: str) -> list[Machine]:
    def rank(machine: Machine) -> tuple[object, ...]:
        is_annotated = machine.metadata.annotations.get(f"{OPENSHIFT_GROUP}/delete-machine")
        if is_annotated or "errorMessage" in machine.status:
            return 0, 0, machine.metadata.name
        # Only Random prefers a Machine that has no node.
        by_policy = bool(machine.node_name) if order == "Random" else _by_age(machine, order)
        return 1, by_policy, machine.metadata.name

    return sorted(machines, key=rank)


def _in_azure_order(machines: Sequence[Machine], _order: str) -> list[Machine]:
    def rank(machine: Machine) -> tuple[object, ...]:
        meta = machine.metadata
        is_annotated = DELETE_MACHINE in meta.annotations
        return not is_annotated, machine.healthy, _by_age(machine, "Oldest"), meta.name

    return sorted(machines, key=rank)


def _oldest_first(machines: Sequence[Machine], _order: str) -> list[Machine]:
    return sorted(machines, key=lambda each: (_by_age(each, "Oldest"), each.metadata.name))


def _by_age(machine: Machine, order: str) -> float:
    made = machine.metadata.creation_timestamp
    return {"Oldest": 1, "Newest": -1}.get(order, 0) * (made.timestamp() if made else 0)


def _has_instance(machine: Machine) -> bool:
    return MACHINE_FINALIZER in machine.metadata.finalizers


UPSTREAM = Rules(lambda _: True, in_deletion_order)
"""A deleting Machine counts, so it is replaced only once it has gone, and absorbs a decrement."""
OPENSHIFT = Rules(lambda machine: not machine.deleting, _in_openshift_order)
AZURE_POOL = Rules(_has_instance, _in_azure_order)
AWS_POOL = Rules(_has_instance, _oldest_first)
"""The Auto Scaling group is only given the count, and knows nothing of Machines."""
