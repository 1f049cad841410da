"""The room that is kept for ProvisioningRequests. Every plan places their pods before its own.

The scheduler knows nothing of a booking. It only keeps Tidemark from counting on the same room.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from events.provisioning_requests import ProvisioningRequest, RequestLife
from events.state import State
from services.cluster.groups import GroupState
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation
from services.scheduling.snapshot import Snapshot
from services.scheduling.table import Mask
from services.scheduling.volumes import storage_of


@dataclass(eq=False)
class Booking:
    """One request's room: on ready nodes once it is provisioned, and before that on coming ones."""

    request: ProvisioningRequest
    life: RequestLife
    pod_counts: PodCounts
    """The request's pods that have no node yet."""
    nodes: list[str]
    """The nodes that are kept for it."""
    avoided_nodes: list[str]
    """The nodes of the groups that fell short. Part of a request is of no use."""

    @property
    def awaited_groups(self) -> Iterable[str]:
        attempt = self.life.attempt
        return attempt.buys if attempt and not self.life.provisioned_at else ()


@dataclass
class Placed:
    """Where a booking's pods went in one simulation."""

    missing: PodCounts
    rows: dict[int, None] = field(default_factory=dict)


def find_bookings(state: State, snapshot: Snapshot, groups: list[GroupState]) -> list[Booking]:
    """The provisioned requests first, then the others in the order of their plans."""
    lives = {name: life for name, life in state.request_lives.of.items() if life.holds_room}
    consumers = consumers_on_nodes(snapshot) if lives else {}
    by_name, bookings = {group.name: group for group in groups}, []
    for name, life in lives.items():
        if (request := state.provisioning_requests.get(name)) and request.uid == life.uid:
            pods = unplaced_pods(state, snapshot, request, consumers.get(name, {}))
            avoided = (by_name[each] for each in life.avoided if each in by_name)
            nodes = dict.fromkeys((*life.nodes, *_arrived(state, life, by_name)))
            bookings.append(
                Booking(
                    request,
                    life,
                    pods,
                    [node for node in nodes if node in state.nodes],
                    [node.name for group in avoided for _, node in group.registered],
                )
            )
    return sorted(bookings, key=lambda each: _precedence(each.life))


def consumers_on_nodes(snapshot: Snapshot) -> dict[str, PodCounts]:
    """By request, the pods that say they consume it and that have a node."""
    found: dict[str, PodCounts] = {}
    for locations in (snapshot.locations, snapshot.expendable_locations):
        for pod_class, nodes in locations.items():
            if (request := pod_class.shape.provisioning_request) and not pod_class.terminating:
                found.setdefault(request, {})[pod_class] = sum(nodes.values())
    return found


def unplaced_pods(
    state: State, snapshot: Snapshot, request: ProvisioningRequest, consumers: PodCounts
) -> PodCounts:
    """The request's pods, less its consumers. A pod set whose template is missing is left out."""
    wanted = Counter[PodClass]()
    for pod_set in request.pod_sets:
        if template := state.pod_templates.get(pod_set.template):
            storage = storage_of(state, template.volume_claims, snapshot.pools)
            pod = template.pod
            wanted[snapshot.classes.pod_class(pod.name, pod.shape, storage)] += pod_set.count
    # A pod does not name its pod set, and admission may have changed it. Like requests tell best.
    unmatched = 0
    for consumer, pods in consumers.items():
        alike = [each for each in wanted if each.shape.requests == consumer.shape.requests]
        unmatched += _take(wanted, alike, pods)
    _take(wanted, list(wanted), unmatched)
    return dict(+wanted)


def place_bookings(
    simulation: Simulation, bookings: Sequence[Booking], upcoming: Mapping[str, list[int]]
) -> dict[Booking, Placed]:
    """Each booking first gets its own nodes, and only then what room there is on any others.

    `upcoming` has the rows of each group's nodes that are on their way.
    """
    placed = {booking: Placed(booking.pod_counts) for booking in bookings}
    table = simulation.snapshot.table
    for booking in bookings:
        own = np.zeros(simulation.grid.size, np.bool_)
        own[[table.row_of[node] for node in booking.nodes]] = True
        own[[row for group in booking.awaited_groups for row in upcoming.get(group, ())]] = True
        _place(simulation, placed[booking], own)
    short = [booking for booking in bookings if placed[booking].missing]
    virtual = [row for row, node in enumerate(table.nodes) if node.virtual] if short else []
    for booking in short:
        usable = np.ones(simulation.grid.size, np.bool_)
        usable[[*virtual, *(table.row_of[node] for node in booking.avoided_nodes)]] = False
        usable[[row for group in booking.life.avoided for row in upcoming.get(group, ())]] = False
        _place(simulation, placed[booking], usable)
    return placed


def _place(simulation: Simulation, placed: Placed, allowed: Mask) -> None:
    preference = simulation.grid.preference[: len(allowed)]
    rows, before = np.flatnonzero(allowed & (preference > 0)), len(simulation.placed)
    while len(rows) and placed.missing:
        missing, queue = placed.missing, simulation.in_queue_order(placed.missing)
        left = ((each, simulation.schedule(each, missing[each], rows)) for each in queue)
        placed.missing = {pod_class: pods for pod_class, pods in left if pods}
        # One pod's arrival can let another in, by affinity or by evening out a spread.
        has_rules = any(each.shape.affinity or each.shape.spread for each in placed.missing)
        if not has_rules or placed.missing == missing:
            break
    placed.rows |= dict.fromkeys(row for _, row, _ in simulation.placed[before:])


def _take(wanted: Counter[PodClass], pod_classes: list[PodClass], pods: int) -> int:
    """Takes that many pods off the classes, and returns how many they did not have."""
    for pod_class in pod_classes:
        taken = min(pods, wanted[pod_class])
        wanted[pod_class], pods = wanted[pod_class] - taken, pods - taken
    return pods


def _arrived(state: State, life: RequestLife, groups: Mapping[str, GroupState]) -> list[str]:
    """A provider does not say which claim a machine answers, so every new one may be this one's."""
    if life.provisioned_at or (attempt := life.attempt) is None:
        return []
    return [
        node.name
        for group in filter(None, map(groups.get, attempt.buys))
        for machine, node in group.ready
        if state.machine_seen_at[machine.name] >= attempt.started_at
    ]


def _precedence(life: RequestLife) -> tuple[bool, object]:
    return not life.provisioned_at, life.provisioned_at or (
        life.attempt and life.attempt.started_at
    )
