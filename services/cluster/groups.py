"""One group's machines, each counted once, whichever of its streams was seen first."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from events.cluster import Node
from events.groups import Group, Machine
from events.intents import FLOOR, NOBODY
from events.ledger import Intent, Removal, Stage
from events.reasons import BelowMinimum, Failure, NodeLost
from events.records import GroupRecord, NodeTemplate
from events.settings import Settings
from services.cluster.limits import footprint
from services.cluster.templates import next_node
from services.cluster.timers import setting_of
from services.scheduling.matching import ZONE


class MachineWithNode(NamedTuple):
    machine: Machine
    node: Node

    @property
    def zone(self) -> str:
        return self.machine.zone or self.node.labels.get(ZONE, "")


class FailedMachine(NamedTuple):
    """A machine that has no node, and will get none."""

    machine: Machine
    reason: Failure | NodeLost


@dataclass(eq=False)
class GroupState:
    spec: Group
    intent: Intent
    record: GroupRecord
    settings: Settings
    ready: list[MachineWithNode] = field(default_factory=list)
    unready: list[MachineWithNode] = field(default_factory=list)
    starting: list[MachineWithNode] = field(default_factory=list)
    coming: list[Machine] = field(default_factory=list)
    lost: list[Machine] = field(default_factory=list)
    """Their nodes were deleted, or were never seen in this cluster, and may yet register."""
    failed: list[FailedMachine] = field(default_factory=list)
    never_ready: list[Machine] = field(default_factory=list)
    """Those of `unready` that never were anything else."""
    departing: list[str] = field(default_factory=list)
    """The nodes of machines that are going, or that are to."""
    interrupted: dict[str, str] = field(default_factory=dict)
    """The nodes of `ready` that are to be replaced for a cloud's notice, each with that notice."""
    due: set[str] = field(default_factory=set)
    minimum: BelowMinimum = field(default_factory=lambda: BelowMinimum(0))
    """The highest of the bounds that now stand under its floor."""
    learned: NodeTemplate | None = None
    sample: str = ""
    """A node that `likeness` was seen on."""

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def template(self) -> NodeTemplate:
        return next_node(self.spec, self.record.learned)

    @cached_property
    def capacity(self) -> dict[str, int]:
        """A whole machine, as it is paid for: a declaration often counts what a node reserves."""
        declared = self.spec.template.allocatable
        remembered = self.template.allocatable.items()
        return {name: max(amount, declared.get(name, 0)) for name, amount in remembered}

    @cached_property
    def footprint(self) -> dict[str, int]:
        return footprint(self.capacity, self.template.labels)

    @cached_property
    def leaving(self) -> list[Removal]:
        """Until its deletion is recorded a machine holds its slot, however it looks meanwhile."""
        return [each for each in self.intent.removals.values() if each.stage < Stage.DELETED]

    @cached_property
    def unfilled(self) -> int:
        """How many machines are desired and not there yet. Below zero, there are too many."""
        joined = len(self.ready) + len(self.unready) + len(self.starting)
        occupied = joined + len(self.coming) + len(self.lost) + len(self.failed) + len(self.leaving)
        # Someone else's increase has its machines before the ledger has its claim.
        foreign = 0 if self.intent.unsettled else min(self.spec.count, occupied) - self.intent.count
        return self.intent.desired + max(0, foreign) - occupied

    @property
    def replacements(self) -> int:
        return sum(removal.request.payer == NOBODY for removal in self.leaving)

    @property
    def on_loan(self) -> int:
        """How many of the machines that stay are not the floor's, and so cannot be counted on."""
        paid = sum(removal.request.payer in self.intent.claims for removal in self.leaving)
        return max(0, self.intent.claimed - paid) + max(0, -self.unfilled)

    @property
    def lasting_floor(self) -> int:
        """The floor once open removals are paid for. It also pays for claims that have ended."""
        payers = (removal.request.payer for removal in self.leaving)
        unclaimed = (payer for payer in payers if payer == FLOOR or payer not in self.intent.claims)
        return self.intent.floor - sum(payer != NOBODY for payer in unclaimed)

    @cached_property
    def zones(self) -> Counter[str]:
        members = (*self.ready, *self.unready, *self.starting)
        return Counter([member.zone for member in members] + [each.zone for each in self.coming])

    @cached_property
    def newest(self) -> str:
        """Its latest ready node that is not outdated, if there is one."""
        current = [node for machine, node in reversed(self.ready) if not machine.outdated]
        return max(current, key=lambda node: node.created).name if current else ""

    def is_outdated(self, machine: Machine) -> bool:
        """Whether a roll, Tidemark's or another's, would replace this machine."""
        return machine.name in self.due

    def setting(self, name: str) -> Any:
        return setting_of(self.spec, self.settings, name)
