"""Removing nodes that are about to die, or have. For the first, growth has asked for room."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from events.cluster import PodPhase, protection_of
from events.entries import Event
from events.intents import FLOOR, NOBODY, FloorRaised, RemovalRequested
from events.reasons import Broken, Interrupted, NodesInterrupted, NoRoom, Obstacle, PodsPending
from events.verdicts import InterruptionNoticed
from services.cluster.closures import is_running
from services.cluster.groups import Fleet, Member
from services.cluster.interruptions import WARNINGS
from services.cluster.repair_limit import fell_at, is_repair_halted
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.moves.eligibility import as_candidate
from services.decider.scale_down.quotas import Quotas
from services.decider.scale_down.requests import Requests, is_backed_off, is_free_to_shrink
from services.disruption.drains import Drains
from services.policies.repairs import REPAIRS

WAIT_FOR_ROOM = timedelta(seconds=60)
"""Half of AWS's notice. Pods then leave in good order, whether or not they have anywhere to go."""


class Rescues:
    def __init__(self, census: Census, demand: Demand) -> None:
        self._census, self._demand = census, demand

    def removals(self) -> list[RemovalRequested]:
        ailing = [fleet for fleet in self._census.fleets if fleet.doomed or fleet.unready]
        if not ailing or not self._census.is_healthy:
            return []
        free = [fleet for fleet in ailing if is_free_to_shrink(self._census, fleet)]
        for fleet in free:
            for member in self._removable(fleet.ready, only=fleet.doomed):
                self._evacuate(fleet, member)
        for fleet in free:
            self._repair(fleet)
        return self._requests.made

    @cached_property
    def _requests(self) -> Requests:
        return Requests(self._census.state)

    @cached_property
    def _quotas(self) -> Quotas:
        return Quotas(self._census)

    @cached_property
    def _drains(self) -> Drains:
        census, fleets = self._census, self._census.fleets
        closed = [name for fleet in fleets for name in fleet.doomed]
        closed += [node.name for fleet in fleets for _, node in (*fleet.unready, *fleet.starting)]
        wants = self._demand.wants
        drains = Drains(census.state, census.snapshot, census.clock, guests=wants, closed=closed)
        drains.simulation.settle_all(wants)
        return drains

    def _removable(self, members: list[Member], only: dict[str, str] | None) -> Iterator[Member]:
        for member in members:
            node = member.node
            if (
                (only is None or node.name in only)
                and not protection_of(node.annotations)
                and not is_backed_off(self._census, member.machine)
                and self._requests.parallelism.allows(node.name)
            ):
                yield member

    def _evacuate(self, fleet: Fleet, member: Member) -> None:
        notice = fleet.doomed[member.node.name]
        obstacle = self._obstacle(member.node.name)
        noticed_at = self._census.state.verdicts.notices[member.node.name].at
        is_urgent = notice not in WARNINGS and not self._census.clock.within(
            WAIT_FOR_ROOM, noticed_at
        )
        if obstacle is None or (is_urgent and isinstance(obstacle, NoRoom)):
            reason = Interrupted(notice, is_urgent)
            self._requests.make(
                member.machine, member.node.name, self._payer(fleet, member), reason
            )

    def _repair(self, fleet: Fleet) -> None:
        census = self._census
        policy = REPAIRS.or_default(fleet.group, census.state.policies)
        if not policy.repair or is_repair_halted(census, fleet):
            return
        for member in self._removable(fleet.unready, only=None):
            name, since = member.node.name, self._down_since(member)
            if census.clock.within(policy.repair_after, since):
                continue
            if not isinstance(self._obstacle(name), NoRoom | None):
                continue
            # Pods that it has lost have already bought what they need.
            payer = self._payer(fleet, member) if census.snapshot.sites[name].is_empty else NOBODY
            if payer == NOBODY and is_running(fleet.record.back_off, census.clock):
                continue  # Its successor would fail too.
            self._requests.make(member.machine, name, payer, Broken(since))

    def _down_since(self, member: Member) -> datetime:
        """Not from before a gap in the view, in which it may have been ready."""
        state, node = self._census.state, member.node
        # A node that is ready can only be found wanting by its group's present template.
        declared_at = state.group_lives[member.machine.group].declared_at if node.ready else None
        return max(filter(None, (fell_at(state, node), declared_at, state.view.unbroken_since)))

    def _obstacle(self, node: str) -> Obstacle | None:
        """A pod that is ending protects nothing: on a dead node it would never finish."""
        state, snapshot = self._census.state, self._census.snapshot
        pods = (
            pod for pod in state.pods_on[node].values() if pod.phase is not PodPhase.TERMINATING
        )
        residents = [(pod, snapshot.kind_of(state, pod)) for pod in pods]
        return self._drains.add(node, replacing=True, residents=residents)

    def _payer(self, fleet: Fleet, member: Member) -> str:
        """Where the group may not shrink, the provider makes another in its place."""
        candidate = as_candidate(fleet, member)
        if not fleet.settings.scale_down_enabled or self._quotas.objection(candidate):
            return NOBODY
        self._quotas.take(candidate)
        return FLOOR


def new_notices(census: Census) -> list[InterruptionNoticed]:
    logged = census.state.verdicts.notices
    standing = {node: notice for fleet in census.fleets for node, notice in fleet.doomed.items()}
    going = {node for fleet in census.fleets for node in fleet.departing} if logged else set()
    lifted = {node: "" for node in logged if node not in standing and node not in going}
    return [
        InterruptionNoticed(node, notice)
        for node, notice in (standing | lifted).items()
        if node not in logged or logged[node].notice != notice
    ]


def with_interruptions(census: Census, events: Sequence[Event]) -> list[Event]:
    return [_explained(census, e) if isinstance(e, FloorRaised) else e for e in events]


def _explained(census: Census, event: FloorRaised) -> FloorRaised:
    shapes = {shape for r in event.reasons if isinstance(r, PodsPending) for shape in r.pods}
    nodes = tuple(
        node
        for fleet in census.fleets
        for node in fleet.doomed
        if any(pod.shape in shapes for pod in census.state.pods_on[node].values())
    )
    return replace(event, reasons=(NodesInterrupted(nodes), *event.reasons)) if nodes else event
