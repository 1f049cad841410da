"""A group's machines and claims, sorted as a roll sees them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from events.cluster import Node
from events.groups import Machine, MachinePhase
from events.intents import FLOOR, NOBODY, ClaimKind
from events.ledger import Stage
from events.state import State
from services.scheduling.readiness import is_up, lacks_gpus
from services.scheduling.replacement import is_due


class Member(NamedTuple):
    machine: Machine
    node: Node | None
    is_usable: bool


@dataclass
class Lineup:
    """Machines that are going, or are to be removed, are in none of its lists."""

    old: list[Member] = field(default_factory=list)
    new: list[Member] = field(default_factory=list)
    free_claims: list[str] = field(default_factory=list)
    """The roll's own, one machine each, that no removal is counting on."""
    surge: int = 0
    """All of the roll's claims."""
    needed: int = 0
    """How many nodes should be serving, whatever the roll does."""
    unfilled: int = 0
    """Desired, and not yet a machine."""
    zones: Counter[str] = field(default_factory=Counter)
    is_removing: bool = False


def line_up(state: State, name: str) -> Lineup:
    group, intent, lineup = state.groups[name], state.intents[name], Lineup()
    leaving = {each.request.machine for each in intent.removals.values()}
    unpaid = [each.request for each in intent.removals.values() if each.stage < Stage.DELETED]
    lineup.zones.update(dict.fromkeys(group.zones, 0))
    for machine in state.machines_in[name].values():
        if machine.name in leaving or machine.phase is MachinePhase.GOING:
            continue
        node = state.node_of(machine)
        is_usable = bool(
            node
            and not node.cordoned
            and is_up(node, state.settings)
            and not lacks_gpus(node, group)
        )
        (lineup.old if is_due(state, machine) else lineup.new).append(
            Member(machine, node, is_usable)
        )
        if machine.zone in group.zones:
            lineup.zones[machine.zone] += 1

    own = [claim.id for claim in intent.claims.values() if claim.kind is ClaimKind.ROLL]
    payers = [request.payer for request in unpaid]
    lineup.free_claims = [claim for claim in own if claim not in payers]
    lineup.surge = len(own)
    lineup.needed = intent.desired - len(own) - payers.count(FLOOR)
    paid = sum(payer != NOBODY for payer in payers)
    lineup.unfilled = max(0, intent.desired - paid - len(lineup.old) - len(lineup.new))
    lineup.is_removing = bool(unpaid)
    return lineup
