"""The requests that hold room: their nodes come or fall short, and their pods come or do not."""

from collections.abc import Sequence
from datetime import datetime
from itertools import chain

from events.entries import Event
from events.provisioning_requests import (
    Attempt,
    Ending,
    RequestDeferred,
    RequestEnded,
    RequestGivenBack,
    RequestProvisioned,
)
from events.reasons import Closed, Closure, Failure, Mismatch, TimedOut
from services.cluster.baseline import baseline
from services.cluster.bookings import Booking, place_bookings
from services.cluster.groups import GroupState
from services.cluster.health import scale_up_objection
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.requests.admission import missing_template
from services.decider.requests.claims import end_claims, machines_since, take_claims
from services.decider.requests.planner import plan_room, retry_after
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.refusals import SCHEDULING_GRACE
from services.decider.scale_up.simulation import ScaleUpSimulation
from services.decider.scale_up.whole import WholePlan

MOST_PLANS = 3
"""Of one attempt. Machines that are not as their group declares must not be added without end."""


class Progress:
    """Decides the next step of the requests that hold room."""

    def __init__(
        self, cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
    ) -> None:
        self._cluster, self._demand, self._option_cache = cluster, demand, option_cache
        self._groups = {group.name: group for group in cluster.groups}
        state = cluster.state
        known = [each for each in cluster.bookings if not missing_template(state, each.request)]
        self._provisioned = [each for each in known if each.life.provisioned_at]
        self._awaited = [each for each in known if not each.life.provisioned_at]

    def next_step(self) -> Sequence[Event]:
        """A stale view shows neither that nodes are ready nor that they will not come."""
        cluster = self._cluster
        if not (cluster.bookings and cluster.state.view.is_fresh(cluster.clock.now)):
            return ()
        return self._on_ready_nodes() or self._on_coming_nodes()

    def _on_ready_nodes(self) -> Sequence[Event]:
        cluster, pending = self._cluster, self._demand.pod_counts
        booked = [pod_class for each in cluster.bookings for pod_class in each.pod_counts]
        simulation = baseline(cluster.with_bookings([]), new_classes=[*booked, *pending])
        placed = place_bookings(simulation, self._provisioned, {})
        ended = [
            RequestEnded(
                each.request.name, Ending.ROOM_LOST if each.pod_counts else Ending.CONSUMED
            )
            for each in self._provisioned
            if placed[each].missing or not each.pod_counts
        ]
        if ended:
            return [*ended, *end_claims(cluster, {each.request for each in ended})]
        if not self._awaited:
            return ()
        if self._has_new_node():
            # The scheduler will give it to pods that are pending already, soon or never.
            simulation.schedule_all(pending)
        nodes = cluster.snapshot.table.nodes
        return [
            RequestProvisioned(booking.request.name, tuple(nodes[row].name for row in found.rows))
            for booking, found in place_bookings(simulation, self._awaited, {}).items()
            if not found.missing
        ]

    def _has_new_node(self) -> bool:
        attempts = filter(None, (each.life.attempt for each in self._awaited))
        groups = filter(None, (self._groups.get(name) for each in attempts for name in each.buys))
        lives = self._cluster.state.node_lives
        usable = (lives[node.name].usable_since for group in groups for _, node in group.ready)
        return self._cluster.clock.within(SCHEDULING_GRACE, max(usable, default=None))

    def _on_coming_nodes(self) -> Sequence[Event]:
        if not self._awaited:
            return ()
        options = self._option_cache.options(self._cluster)
        upcoming = ScaleUpSimulation(self._cluster, self._demand, options, measures_room=False)
        steps = (self._wait(each, bool(upcoming.booked[each].missing)) for each in self._awaited)
        return next(filter(None, steps), ())

    def _wait(self, booking: Booking, is_short: bool) -> Sequence[Event]:
        attempt = booking.life.attempt
        assert attempt is not None
        groups = [self._groups[name] for name in attempt.buys if name in self._groups]
        if self._cluster.clock.reached(self._deadline(attempt, groups)):
            late = [group for group in groups if group.is_growing]
            return self._give_back(booking, groups, late or groups, TimedOut())
        if not is_short:
            return ()
        setbacks = {group: why for group in groups if (why := self._setback(group, attempt))}
        if setbacks:
            return self._give_back(booking, groups, list(setbacks), next(iter(setbacks.values())))
        # Packing the same pods again may come out worse, so more is added only once all has come.
        if any(group.is_growing for group in groups):
            return ()
        # Other pods have taken some of the room, or a node has failed.
        plan = self._plan_again(booking)
        if plan.upcoming and not plan.added and set(plan.nodes) <= set(booking.nodes):
            return ()  # The pods still fit as they were planned.
        if plan.missing or attempt.plans >= MOST_PLANS:
            return self._give_back(booking, groups, groups, None)
        return take_claims(self._cluster.state, booking.request, plan)

    def _deadline(self, attempt: Attempt, groups: list[GroupState]) -> datetime:
        settings = self._cluster.state.settings
        allowed = (
            group.setting("max_node_provision_time") + group.setting("max_node_startup_time")
            for group in groups
        )
        usual = settings.max_node_provision_time + settings.max_node_startup_time
        return attempt.planned_at + max(allowed, default=usual)

    def _setback(self, group: GroupState, attempt: Attempt) -> Failure | Closed | None:
        """Why the group will not bring all of its machines."""
        back_off = group.record.back_off
        if back_off and back_off.at >= attempt.planned_at:
            assert not isinstance(back_off.cause, Mismatch)
            return back_off.cause
        if group.unfilled > 0 and group.intent.desired > group.spec.max_size:
            return Closed(Closure.AT_MAXIMUM)
        return scale_up_objection(self._cluster, group)

    def _plan_again(self, booking: Booking) -> WholePlan:
        others = self._cluster.with_bookings(
            [b for b in self._cluster.bookings if b is not booking]
        )
        avoided = booking.life.avoided
        return plan_room(others, self._demand, self._option_cache, booking.pod_counts, avoided)

    def _give_back(
        self,
        booking: Booking,
        groups: list[GroupState],
        at_fault: list[GroupState],
        cause: Failure | Closed | None,
    ) -> Sequence[Event]:
        state, name, attempt = self._cluster.state, booking.request.name, booking.life.attempt
        assert attempt is not None
        came = (machines_since(state, group.name, attempt.started_at) for group in groups)
        names = tuple(each.name for each in at_fault)
        events: list[Event] = [RequestGivenBack(name, names, cause, tuple(chain(*came)))]
        if not at_fault:
            # With no group to avoid, the same plan could be made and given up again without end.
            wait, pods = retry_after(booking.life, state.settings), sum(booking.pod_counts.values())
            events.append(RequestDeferred(name, wait, pods))
        return [*events, *end_claims(self._cluster, {name})]
