"""Groups that do not deliver: back them off, and take back what they were asked for."""

from datetime import datetime, timedelta

from events.intents import FLOOR, NOBODY, FloorLowered, RemovalRequested
from events.orders import HANDS_OFF
from events.reasons import Failure, LaunchFailed, Mismatch, NodeLost, TimedOut
from events.state import State
from events.verdicts import GroupBackedOff
from services.cluster.closures import is_running, next_length
from services.cluster.groups import Fleet
from services.cluster.ownership import may_have_a_node
from services.cluster.state import Census
from services.decider.scale_down.requests import Requests, is_backed_off, is_free_to_shrink
from services.disruption.drains import obstacle_of_machine

LEAST_PATIENCE = timedelta(seconds=1)


def back_offs(census: Census) -> list[GroupBackedOff]:
    events = []
    for fleet in census.fleets:
        failed = _newly_failed(census, fleet)
        if cause := _cause(census, fleet, failed):
            length = next_length(fleet.record.back_off, fleet.settings, census.clock)
            events.append(GroupBackedOff(fleet.name, length, cause, tuple(failed)))
    return events


def is_delivering(census: Census, fleet: Fleet) -> bool:
    """Whether machines that are desired, and not there yet, can be counted on to come."""
    if _is_stalled(fleet) or is_running(fleet.record.back_off, census.clock):
        return False
    return not _is_overdue(census, fleet)


def withdrawals(census: Census) -> list[FloorLowered]:
    """Once for each back-off: if the actuator has to undo one, asking again would only loop."""
    events = []
    for fleet in census.fleets:
        back_off, floor = fleet.record.back_off, fleet.intent.floor
        if back_off is None or fleet.record.withdrawn or not is_running(back_off, census.clock):
            continue
        # What is missing may be a claim's, and taking that from the floor would cost a real node.
        missing = fleet.unfilled - fleet.intent.claimed
        amount = min(missing, fleet.lasting_floor - fleet.minimum.min_size)
        if amount > 0 and is_free_to_shrink(census, fleet):
            assert back_off.cause is not None and not isinstance(back_off.cause, Mismatch)
            events.append(FloorLowered(fleet.name, floor, floor - amount, back_off.cause))
    return events


def remove_duds(census: Census) -> list[RemovalRequested]:
    if not any(fleet.duds for fleet in census.fleets) or not census.is_healthy:
        return []
    requests = Requests(census.state)
    for fleet in census.fleets:
        if is_free_to_shrink(census, fleet):
            _remove_duds_of(census, fleet, requests)
    return requests.made


def _remove_duds_of(census: Census, fleet: Fleet, requests: Requests) -> None:
    state, clock = census.state, census.clock
    duds = [
        dud
        for dud in fleet.duds
        if not (
            may_have_a_node(state, dud.machine, clock) or obstacle_of_machine(state, dud.machine)
        )
    ]
    spare = min(fleet.lasting_floor - fleet.minimum.min_size, len(duds) - fleet.on_loan)
    for machine, reason in duds:
        if is_backed_off(census, machine) or not requests.parallelism.allows(""):
            continue
        if spare > 0:
            requests.make(machine, "", FLOOR, reason)
            spare -= 1
        elif fleet.unfilled >= 0 and not is_running(fleet.record.back_off, clock):
            requests.make(machine, "", NOBODY, reason)  # The group must keep its size: try again.


def _newly_failed(census: Census, fleet: Fleet) -> dict[str, Failure]:
    failures = {
        **{machine.name: why for machine, why in fleet.duds if not isinstance(why, NodeLost)},
        **{machine.name: TimedOut() for machine in fleet.stillborn},
    }
    return {name: why for name, why in failures.items() if name not in census.state.verdicts.failed}


def _cause(census: Census, fleet: Fleet, failed: dict[str, Failure]) -> Failure | None:
    if fleet.record.unanswered:
        return LaunchFailed(fleet.record.unanswered)
    if failed:
        return next(iter(failed.values()))
    if _is_stalled(fleet) or not _is_overdue(census, fleet):
        return None
    back_off = fleet.record.back_off
    answered = back_off and census.clock.within(max(back_off.length, LEAST_PATIENCE), back_off.at)
    return None if answered else TimedOut()


def _is_stalled(fleet: Fleet) -> bool:
    return bool(fleet.group.stalled) or HANDS_OFF in fleet.intent.holds


def _is_overdue(census: Census, fleet: Fleet) -> bool:
    if fleet.settings.shadow:
        return False
    if fleet.unfilled <= 0 or not census.state.view.is_fresh(census.clock.now):
        return False
    allowed = fleet.option("max_node_provision_time")
    return census.clock.reached(_last_stir(census.state, fleet) + allowed)


def _last_stir(state: State, fleet: Fleet) -> datetime:
    record = fleet.record
    moments = (fleet.intent.grown_at, record.raised_at, record.claimed_at, record.deleted_at)
    return max([state.group_lives[fleet.name].changed_at, *filter(None, moments)])
