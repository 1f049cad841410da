"""One group and its machines by state. A machine and its node count once, whichever came first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from events.cluster import Node
from events.groups import Group, Machine
from events.intents import FLOOR, NOBODY, ClaimKind
from events.ledger import Intent, Removal, Stage
from events.reasons import BelowMinimum, Failure, NodeLost
from events.settings import Settings
from events.state import State
from events.templates import NodeTemplate
from events.verdicts import AwaitedPods, GroupRecord
from services.cluster.device_pools import gpus_in
from services.cluster.limits import footprint
from services.cluster.templates import next_node
from services.cluster.timers import setting_of
from services.common.caching import cached_property
from services.common.clock import Clock
from services.scheduling.matching import ZONE
from services.scheduling.node_info import GPUS, gpu_of


class MachineWithNode(NamedTuple):
    """A machine whose node has registered."""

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
    """A node group at one moment. `classify_machines` fills its lists."""

    spec: Group
    intent: Intent
    record: GroupRecord
    settings: Settings
    ready: list[MachineWithNode] = field(default_factory=list)
    unready: list[MachineWithNode] = field(default_factory=list)
    starting: list[MachineWithNode] = field(default_factory=list)
    """Registered, and still within the time that a new node gets to become usable."""
    coming: list[Machine] = field(default_factory=list)
    """Launched, and not yet registered."""
    lost: list[Machine] = field(default_factory=list)
    """Machines whose nodes were deleted, or never seen in this cluster, and may yet register."""
    failed: list[FailedMachine] = field(default_factory=list)
    never_ready: list[Machine] = field(default_factory=list)
    """The machines of `unready` whose nodes have never been ready."""
    departing: list[str] = field(default_factory=list)
    """The nodes of machines that are being removed, by Tidemark or by anyone else."""
    interrupted: dict[str, str] = field(default_factory=dict)
    """The ready nodes that are to be replaced for a cloud's notice, each with that notice."""
    reclaimed: list[str] = field(default_factory=list)
    """The machines that the cloud has said it is taking back, if the group counts those."""
    due: set[str] = field(default_factory=set)
    """The machines that a roll would replace."""
    minimum: BelowMinimum = field(default_factory=lambda: BelowMinimum(0))
    """The highest of the group's minimum size, its open schedules and an operator's order."""
    learned: NodeTemplate | None = None
    """What the group's real nodes now show of its next one."""
    samples: Sequence[str] = ()
    """The nodes that `learned` comes from."""
    quota_footprint: dict[str, int] = field(default_factory=dict)
    """What the group's next node adds to the limits of the CapacityQuotas that select it."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def registered(self) -> tuple[MachineWithNode, ...]:
        return *self.ready, *self.unready, *self.starting

    @property
    def is_growing(self) -> bool:
        return bool(self.coming or self.starting) or self.unfilled > 0

    @property
    def upcoming(self) -> int:
        """How many nodes are on their way, whether or not their machines exist yet."""
        return len(self.starting) + len(self.coming) + max(0, self.unfilled)

    @cached_property
    def template(self) -> NodeTemplate:
        return next_node(self.spec, self.record.learned)

    @property
    def has_shown_labels(self) -> bool:
        """Whether nodes of the group's present declaration have shown all their labels."""
        learned = self.record.learned
        return bool(learned and learned.allocatable and learned.declared == self.spec.template)

    @cached_property
    def capacity(self) -> dict[str, int]:
        """A whole machine, as it is paid for. A declared size often includes what is reserved."""
        declared = self.spec.template.allocatable
        remembered = self.template.allocatable.items()
        return {name: max(amount, declared.get(name, 0)) for name, amount in remembered}

    @cached_property
    def priced_capacity(self) -> dict[str, int]:
        """With the GPUs that a driver publishes, which cost as much as any others."""
        if gpu_of(self.capacity) or not (gpus := gpus_in(self.template.devices)):
            return self.capacity
        return self.capacity | {GPUS[0]: sum(gpus.values())}

    @cached_property
    def footprint(self) -> dict[str, int]:
        own = footprint(self.capacity, self.template.labels, self.template.devices)
        return own | self.quota_footprint

    @cached_property
    def leaving(self) -> list[Removal]:
        """The removals whose machines still count, since their deletion is not yet recorded."""
        return [each for each in self.intent.removals.values() if each.stage < Stage.DELETED]

    @cached_property
    def unfilled(self) -> int:
        """How many machines are desired and do not exist yet. Below zero, there are too many."""
        unregistered = len(self.coming) + len(self.lost) + len(self.failed)
        occupied = len(self.registered) + unregistered + len(self.leaving)
        # A foreign increase can show its machines before the ledger has its claim.
        foreign = 0 if self.intent.unsettled else min(self.spec.count, occupied) - self.intent.count
        return self.intent.desired + max(0, foreign) - occupied

    def unsent_over(self, size: int) -> int:
        """How many of the floor's machines beyond `size` the provider has yet to be asked for."""
        intent = self.intent
        excess = intent.desired - max(size, intent.count)
        if excess <= 0 or intent.unsettled:
            return 0
        return max(0, min(excess, self.unfilled) - intent.claimed)

    @property
    def replacements(self) -> int:
        return sum(removal.request.payer == NOBODY for removal in self.leaving)

    @property
    def claimed_machines(self) -> int:
        """How many of the machines that stay are not the floor's: claimed, or surplus."""
        paid = sum(removal.request.payer in self.intent.claims for removal in self.leaving)
        return max(0, self.intent.claimed - paid) + max(0, -self.unfilled)

    @property
    def lasting_floor(self) -> int:
        """The floor after the open removals. It also pays for those whose claims have ended."""
        payers = (removal.request.payer for removal in self.leaving)
        unclaimed = (payer for payer in payers if payer == FLOOR or payer not in self.intent.claims)
        return self.intent.floor - sum(payer != NOBODY for payer in unclaimed)

    @property
    def lasting_size(self) -> int:
        """The lasting floor, with the machines that moves and requests are adding to it."""
        return self.lasting_floor + self.intent.claimed_by(ClaimKind.MOVE, ClaimKind.REQUEST)

    @cached_property
    def zones(self) -> Counter[str]:
        zones = [member.zone for member in self.registered]
        return Counter(zones + [machine.zone for machine in self.coming])

    @cached_property
    def newest(self) -> str:
        """The group's latest ready node that is not outdated, if there is one."""
        current = [node for machine, node in reversed(self.ready) if not machine.outdated]
        return max(current, key=lambda node: node.created).name if current else ""

    def standing_promise(self, clock: Clock) -> AwaitedPods | None:
        """The pods that the group was last grown for, unless their nodes are long overdue."""
        promise, lifetime = self.record.promise, self.setting("max_node_provision_time")
        return promise if promise and clock.within(lifetime, promise.at) else None

    def is_outdated(self, machine: Machine) -> bool:
        """Whether a roll, Tidemark's or another's, would replace this machine."""
        return machine.name in self.due

    def setting(self, name: str) -> Any:
        return setting_of(self.spec, self.settings, name)


def unclassified_groups(state: State) -> list[GroupState]:
    """Every group, with its size and price, and with no machine in its lists. This is cheap."""
    return [
        GroupState(group, Intent(group.count, group.count), state.verdicts.of(name), state.settings)
        for name, group in state.groups.items()
    ]
