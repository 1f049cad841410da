"""A group's machines and claims, sorted as a roll sees them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from events.cluster import Node
from events.groups import Machine, MachinePhase
from events.intents import FLOOR, NOBODY, ClaimKind
from events.ledger import Stage
from events.state import State
from services.cluster.ownership import node_of
from services.cluster.readiness import Usability
from services.cluster.rollers import is_due_for_roll


class RollMember(NamedTuple):
    """A machine of the group that is being rolled, and its node if it has one."""

    machine: Machine
    node: Node | None
    is_usable: bool

    @property
    def node_name(self) -> str:
        return self.node.name if self.node else ""


@dataclass
class RollProgress:
    """How far a group's roll has come. Machines that are being removed are in none of its lists."""

    old: list[RollMember] = field(default_factory=list)
    new: list[RollMember] = field(default_factory=list)
    free_claims: list[str] = field(default_factory=list)
    """The roll's own claims, of one machine each, that no removal is counting on."""
    surge: int = 0
    """How many claims the roll has."""
    needed: int = 0
    """How many nodes should be serving, whatever the roll does."""
    unfilled: int = 0
    """How many machines are desired and do not exist yet."""
    zones: Counter[str] = field(default_factory=Counter)
    is_removing: bool = False


def progress_of(state: State, name: str) -> RollProgress:
    group, intent, progress = state.groups[name], state.intents[name], RollProgress()
    leaving = {each.request.machine for each in intent.removals.values()}
    unpaid = [each.request for each in intent.removals.values() if each.stage < Stage.DELETED]
    usability = Usability(state, name)
    progress.zones.update(dict.fromkeys(group.zones, 0))
    for machine in state.machines_in[name].values():
        if machine.name in leaving or machine.phase is MachinePhase.GOING:
            continue
        node = node_of(state, machine)
        is_usable = bool(node and not node.cordoned and usability.is_usable(machine, node))
        is_old = is_due_for_roll(state, machine)
        if node and not is_old and usability.trails_its_group(node):
            is_usable = False
        members = progress.old if is_old else progress.new
        members.append(RollMember(machine, node, is_usable))
        if machine.zone in group.zones:
            progress.zones[machine.zone] += 1

    own = [claim.id for claim in intent.claims.values() if claim.kind is ClaimKind.ROLL]
    payers = [request.payer for request in unpaid]
    progress.free_claims = [claim for claim in own if claim not in payers]
    progress.surge = len(own)
    progress.needed = intent.desired - len(own) - payers.count(FLOOR)
    paid = sum(payer != NOBODY for payer in payers)
    progress.unfilled = max(0, intent.desired - paid - len(progress.old) - len(progress.new))
    progress.is_removing = bool(unpaid)
    return progress
