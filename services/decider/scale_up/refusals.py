"""No runaway: a shape stops buying in a group whose new node did not take it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from events.cluster import Node, Pod
from events.reasons import Filter, Mismatch
from events.records import BackOff, Promise
from events.verdicts import ShapeRefused
from services.cluster.closures import is_running, next_length
from services.cluster.groups import Fleet
from services.cluster.state import Census
from services.cluster.templates import ARRIVAL_GRACE
from services.decider.demand import Demand
from services.scheduling.matching import ZONE, mismatch
from services.scheduling.node_info import Site
from services.scheduling.pod_classes import Kind
from services.scheduling.simulation import Simulation
from services.scheduling.template_nodes import Blueprint

SCHEDULERS_TIME = timedelta(minutes=1)
"""The scheduler tries a pod again within ten seconds of a node's arrival."""


def refusals(census: Census, demand: Demand) -> Iterator[ShapeRefused]:
    """Nodes are also bought for pods that still run on a node which is to go."""
    promised = [(fleet, each) for fleet in census.fleets if (each := fleet.record.promise)]
    homeless = demand.with_displaced if promised else {}
    for fleet, promise in promised if homeless else ():
        nodes = _newcomers(census, fleet, promise)
        refused: dict[str, ShapeRefused] = {}
        for kind, pods in homeless.items() if nodes else ():
            is_open = kind.name not in refused and _was_promised(kind, pods, promise)
            if is_open and (refusal := _refusal(census, demand, fleet, kind, nodes)):
                refused[kind.name] = refusal
        yield from refused.values()


def barred_shapes(census: Census, fleet: Fleet) -> set[str]:
    refused = fleet.record.refusals
    return {name for name in refused if is_running(_current(census, fleet, name), census.clock)}


def _refusal(
    census: Census, demand: Demand, fleet: Fleet, kind: Kind, nodes: list[Node]
) -> ShapeRefused | None:
    sites = [census.snapshot.sites[node.name] for node in nodes]
    cause, culprit = _mismatch(kind, sites[-1]), None
    if cause and all(_mismatch(kind, site) for site in sites):
        culprit = nodes[-1] if _was_let_down(fleet, kind, cause, nodes) else None
    elif kind in demand.pods:
        cause, culprit = None, _shunned(census, kind, nodes)
        if not culprit and (culprit := _fenced_off(census, demand, kind, nodes)):
            cause = Mismatch(Filter.NEIGHBOURS)
    if culprit is None:
        return None
    length = next_length(_current(census, fleet, kind.name), fleet.settings, census.clock)
    return ShapeRefused(fleet.name, kind.name, culprit.name, length, cause)


def _was_let_down(fleet: Fleet, kind: Kind, cause: Mismatch, newcomers: list[Node]) -> bool:
    """Of a pod that suits none of the new nodes: whether the group's template misled."""
    template = fleet.template
    blueprint = Blueprint({}, template.labels, (), template.zones, ())
    if not (wanted := blueprint.zones_for(kind.placement)):
        # Pods of one shape differ in their volumes, and this one may be meant for another group.
        return cause.filter is not Filter.VOLUME
    reached = {node.labels.get(ZONE, "") for node in newcomers}
    if len(wanted) == len(blueprint.variants) or not reached.isdisjoint(wanted):
        return True
    if fleet.coming or fleet.starting or fleet.unfilled > 0:
        return False
    # The provider may break a tie any way. It has skipped a zone only if it filled a fuller one.
    sizes = fleet.zones
    is_skipped = max(sizes[zone] for zone in reached) - min(sizes[zone] for zone in wanted) > 1
    return is_skipped or not reached <= blueprint.variants.keys()


def _newcomers(census: Census, fleet: Fleet, promise: Promise) -> list[Node]:
    lives = census.state.node_lives
    declared_at = census.state.group_lives[fleet.name].declared_at
    if declared_at and declared_at > promise.at:
        return []
    return [
        node
        for machine, node in fleet.ready
        if lives[node.name].readiness_since + ARRIVAL_GRACE >= promise.at
        and lives[node.name].birth_taints is not None
        and not (machine.outdated or node.cordoned)
        and _was_made_since(census, machine.name, declared_at)
    ]


def _was_made_since(census: Census, machine: str, moment: datetime | None) -> bool:
    return moment is None or census.state.machine_seen_at[machine] >= moment


def _was_promised(kind: Kind, pods: list[Pod], promise: Promise) -> bool:
    return kind.name in promise.pods and any(pod.created <= promise.newest for pod in pods)


def _current(census: Census, fleet: Fleet, shape: str) -> BackOff | None:
    """A change of template forgives every refusal before it."""
    refusal = fleet.record.refusals.get(shape)
    declared_at = census.state.group_lives[fleet.name].declared_at
    return None if refusal and declared_at and declared_at > refusal.at else refusal


def _mismatch(kind: Kind, site: Site) -> Mismatch | None:
    """Why the pod would not fit even if it had the node to itself."""
    if found := mismatch(kind.placement, site.node):
        return found
    for resource, amount in kind.requests.items():
        if amount > site.room(resource):
            return Mismatch(Filter.RESOURCE, resource)
    return None


def _shunned(census: Census, kind: Kind, nodes: list[Node]) -> Node | None:
    """A node that has had room for the pod for a while, and that the scheduler leaves unused."""
    lives, clock = census.state.node_lives, census.clock
    waited = [n for n in nodes if not clock.within(SCHEDULERS_TIME, lives[n.name].readiness_since)]
    # One that has taken other pods of the shape is only being filled slowly.
    homes = census.snapshot.homes.get(kind, {})
    if not waited or any(node.name in homes for node in nodes):
        return None
    fits = Simulation(census.state, census.snapshot, (kind,)).fits(kind)
    return next((node for node in waited if fits[census.snapshot.table.row_of[node.name]]), None)


def _fenced_off(census: Census, demand: Demand, kind: Kind, nodes: list[Node]) -> Node | None:
    """An empty node that other pods keep this one out of, now that all that was bought is there."""
    sites, row_of = census.snapshot.sites, census.snapshot.table.row_of
    empty = [n for n in nodes if sites[n.name].is_empty and not _mismatch(kind, sites[n.name])]
    if not empty or any(
        each.coming or each.starting or each.unfilled > 0 for each in census.fleets
    ):
        return None
    simulation = Simulation(census.state, census.snapshot, demand.wants)
    if not simulation.neighbours.matter_to(kind) or kind not in simulation.settle_all(demand.wants):
        return None
    return next((node for node in empty if not simulation.received.get(row_of[node.name])), None)
