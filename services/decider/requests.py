"""What every removal that the decider asks for has to pass."""

from datetime import timedelta

from events.groups import Machine
from events.intents import RemovalRequested
from events.reasons import RemovalReason
from events.state import State
from services.decider.census import Census
from services.decider.fleets import Fleet
from services.scheduling.parallelism import Parallelism
from services.scheduling.rollers import is_contested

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


def may_shrink_now(census: Census, fleet: Fleet, *, after_add: bool = True) -> bool:
    settings, clock = fleet.settings, census.clock
    return is_free_to_shrink(census, fleet) and not any(
        (after_add and clock.within(settings.scale_down_delay_after_add, each.record.raised_at))
        or clock.within(settings.scale_down_delay_after_delete, each.record.deleted_at)
        or clock.within(settings.scale_down_delay_after_failure, each.record.aborted_at)
        for each in ([fleet] if settings.scale_down_delay_type_local else census.fleets)
    )


def is_backed_off(census: Census, machine: Machine, postponed_too: bool = True) -> bool:
    """Whether a removal of this machine was given up a short while ago."""
    record = census.state.verdicts.machines.get(machine.name)
    if record is None or record.uid != machine.uid:
        return False
    if record.postponed:
        return postponed_too and census.clock.within(POSTPONEMENT, record.aborted_at)
    wait = census.state.settings.unremovable_node_recheck_timeout
    return census.clock.within(wait, record.aborted_at)
