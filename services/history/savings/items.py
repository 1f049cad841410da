"""Everything that is paid for, each once: a machine with its node, or either one alone."""

from collections.abc import Iterator
from typing import NamedTuple

from events.cluster import Node
from events.groups import Machine, MachinePhase
from services.cluster.commitments import Commitments
from services.cluster.device_pools import devices_on, gpus_in
from services.cluster.groups import GroupState
from services.cluster.ownership import node_of
from services.cluster.prices import CHEAPEST, machine_price, worth_of
from services.cluster.state import ClusterState
from services.scheduling.node_info import gpu_of

PLACES = 6


class MachineCost(NamedTuple):
    """What one machine costs for an hour, and how much of that is idle."""

    name: str
    group: GroupState | None
    """None for a node of no group that Tidemark sizes."""
    node: Node | None
    cost: float
    idle: float
    is_estimated: bool
    paid: float = 0
    """The part of its price that a commitment covers. It is in neither `cost` nor `idle`."""


def items_of(cluster: ClusterState) -> list[MachineCost]:
    """Commitments cover the busiest machines, since scale-down would remove the others first."""
    items = list(_at_full_price(cluster))
    if not (commitments := Commitments(cluster.groups, cluster.state.policies, lambda _: 0)):
        return items
    for place, item in sorted(enumerate(items), key=lambda e: e[1].idle / max(e[1].cost, CHEAPEST)):
        if item.group:
            unpaid = commitments.unpaid_machines(item.group.name, 1)
            commitments.add(item.group.name, 1)
            cost, idle = round(item.cost * unpaid, PLACES), round(item.idle * unpaid, PLACES)
            items[place] = item._replace(cost=cost, idle=idle, paid=item.cost - cost)
    return items


def _at_full_price(cluster: ClusterState) -> Iterator[MachineCost]:
    state = cluster.state
    unclaimed = {name: node for name, node in state.nodes.items() if not node.virtual}
    for group in cluster.groups:
        price, _, is_estimated, _ = machine_price(group)
        for machine in state.machines_in[group.name].values():
            found = node_of(state, machine)
            if node := unclaimed.pop(found.name, None) if found else None:
                yield _item(cluster, node.name, group, node, price, is_estimated)
            elif _is_billed(machine):
                yield _item(cluster, machine.name, group, None, price, is_estimated)
    for node in unclaimed.values():
        yield _item(
            cluster, node.name, None, node, worth_of(node.allocatable, state.settings), True
        )


def _is_billed(machine: Machine) -> bool:
    """A machine that failed before it had an instance costs nothing."""
    return machine.phase is not MachinePhase.FAILED or bool(machine.provider_id)


def _item(
    cluster: ClusterState,
    name: str,
    group: GroupState | None,
    node: Node | None,
    price: float,
    is_estimated: bool,
) -> MachineCost:
    idle = price * (_idle_share(cluster, node) if node else 1)
    return MachineCost(name, group, node, round(price, PLACES), round(idle, PLACES), is_estimated)


def _idle_share(cluster: ClusterState, node: Node) -> float:
    """The share that no pod requests, with cores, memory and GPUs each weighed by its price."""
    node_info, settings = cluster.snapshot.node_infos[node.name], cluster.state.settings
    whole = worth_of(node.allocatable, settings)
    free = worth_of({name: node_info.free(name) for name in node.allocatable}, settings)
    if node_info.devices and not gpu_of(node.allocatable):
        gpus = sum(gpus_in(devices_on(cluster.state, node.name)).values()) * settings.price_per_gpu
        whole, free = whole + gpus, free + gpus * max(0, 1 - node_info.devices.utilization())
    return free / whole if whole else 1
