"""What every removal that the decider asks for has to pass."""

from collections.abc import Iterable
from datetime import timedelta

from events.groups import Machine
from events.intents import RemovalRequested
from events.reasons import RemovalReason
from events.state import State
from services.cluster.groups import Fleet
from services.cluster.rollers import is_contested
from services.cluster.state import Census
from services.cluster.timers import running_delays
from services.disruption.parallelism import Parallelism

POSTPONEMENT = timedelta(seconds=2)


class Requests:
    def __init__(self, state: State) -> None:
        self._state = state
        self.parallelism = Parallelism(state)
        self.made: list[RemovalRequested] = []

    def make(self, machine: Machine, node: str, payer: str, reason: RemovalReason) -> None:
        name = f"{self._state.token}-{len(self.made)}"
        pods = tuple(self._state.pods_on[node]) if node else ()
        self.parallelism.take(node)
        self.made.append(
            RemovalRequested(
                machine.group, name, machine.name, machine.uid, node, payer, reason, pods
            )
        )


def is_free_to_shrink(census: Census, fleet: Fleet) -> bool:
    return not (
        fleet.intent.holds
        or fleet.group.vetoes
        or census.state.orders.pause_on(fleet.group)
        or is_contested(fleet.intent, census.clock)
    )


def that_may_shrink(
    census: Census, fleets: Iterable[Fleet], *, after_add: bool = True
) -> list[Fleet]:
    def is_delayed(by: Iterable[Fleet]) -> bool:
        groups = (fleet.name for fleet in by)
        return any(running_delays(census.state, groups, census.clock, after_add=after_add))

    free = [fleet for fleet in fleets if is_free_to_shrink(census, fleet)]
    if census.state.settings.scale_down_delay_type_local:
        return [fleet for fleet in free if not is_delayed([fleet])]
    return [] if not free or is_delayed(census.fleets) else free


def is_backed_off(census: Census, machine: Machine, postponed_too: bool = True) -> bool:
    """Whether a removal of this machine was given up a short while ago."""
    record = census.state.verdicts.machines.get(machine.name)
    if record is None or record.uid != machine.uid:
        return False
    if record.postponed:
        return postponed_too and census.clock.within(POSTPONEMENT, record.aborted_at)
    wait = census.state.settings.unremovable_node_recheck_timeout
    return census.clock.within(wait, record.aborted_at)


def is_resting(census: Census, fleet: Fleet) -> bool:
    until = census.state.strandings.rest_ends_at(fleet.name)
    return until is not None and not census.clock.reached(until)
