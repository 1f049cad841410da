"""Everything that is paid for, each once: a machine with its node, or either one alone."""

from collections.abc import Iterator
from typing import NamedTuple

from events.cluster import Node
from events.groups import Machine, MachinePhase
from services.cluster.groups import Fleet
from services.cluster.prices import machine_price, worth_of
from services.cluster.state import Census

PLACES = 6


class Item(NamedTuple):
    name: str
    fleet: Fleet | None
    """None for a node of no group that Tidemark sizes."""
    node: Node | None
    cost: float
    idle: float
    is_estimated: bool


def items_of(census: Census) -> Iterator[Item]:
    state = census.state
    unclaimed = dict(state.nodes)
    for fleet in census.fleets:
        price, is_estimated = machine_price(fleet)
        for machine in state.machines_in[fleet.name].values():
            found = state.node_of(machine)
            if node := unclaimed.pop(found.name, None) if found else None:
                yield _item(census, node.name, fleet, node, price, is_estimated)
            elif _is_billed(machine):
                yield _item(census, machine.name, fleet, None, price, is_estimated)
    for node in unclaimed.values():
        yield _item(census, node.name, None, node, worth_of(node.allocatable, state.settings), True)


def _is_billed(machine: Machine) -> bool:
    """One that failed before it had an instance costs nothing."""
    return machine.phase is not MachinePhase.FAILED or bool(machine.provider_id)


def _item(
    census: Census, name: str, fleet: Fleet | None, node: Node | None, price: float, guessed: bool
) -> Item:
    idle = price * (_idle_share(census, node) if node else 1)
    return Item(name, fleet, node, round(price, PLACES), round(idle, PLACES), guessed)


def _idle_share(census: Census, node: Node) -> float:
    """What no pod has requested, with cores, memory and GPUs each weighed by its worth."""
    site, settings = census.snapshot.sites[node.name], census.state.settings
    whole = worth_of(node.allocatable, settings)
    free = worth_of({name: site.free(name) for name in node.allocatable}, settings)
    return free / whole if whole else 1
