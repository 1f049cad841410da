"""A running roll's next step: claim surge, wait for the new node, remove an old one by name.

Each claim is for one machine, and ends by paying for one removal.
"""

from dataclasses import dataclass, field
from datetime import timedelta

from events.entries import Event
from events.intents import NOBODY, Claim, ClaimKind, ClaimTaken
from events.reasons import Need, Needed, NoRoom, Outdated, UnremovableReason
from events.rolls import CanaryPassed, Delay, Delayed, Roll, RollBlocker, RollCause, RollCrowdedOut
from services.disruption.objections import is_kept_for_good, node_objection
from services.disruption.rules import Method
from services.policies.replacement import RollPolicy
from services.roller_coordinator.context import RollContext
from services.roller_coordinator.halts import failure_of_machine, release_claims
from services.roller_coordinator.progress import RollMember, RollProgress

MOST_TRIES = 50
"""The most old nodes whose drain is simulated in one decision."""
SURGE_RETRY = timedelta(hours=1)
"""The wait before a surge that did not suffice is claimed again, only to be scaled down."""


@dataclass
class RollStepPlanner:
    """Plans one step of a running roll. `take` fills in `events`, and the `hindrance` if any."""

    context: RollContext
    roll: Roll
    progress: RollProgress
    policy: RollPolicy
    events: list[Event] = field(default_factory=list)
    hindrance: RollBlocker | None = None

    def __post_init__(self) -> None:
        self._state, self._name = self.context.state, self.roll.start.group
        self._intent, self._group = self._state.intents[self._name], self._state.groups[self._name]
        self._claims = list(self.progress.free_claims)
        self._surge, self._unavailable = self.policy.surge_and_unavailable(self.progress.needed)
        room, clock = self._group.max_size - self._intent.desired, self.context.clock
        self._max_increase = min(room, self.context.nodes_left)
        # A pod that needs one of the group's zones may take a launch in each before it has a node.
        self._launches = len(self._group.spanned_zones) or 1
        # Room alone is no reason to try again: scale-down gives back what the last try took.
        self._limits = self._group.max_size, self._state.settings.max_nodes_total
        is_same = self._limits == self.roll.crowded_out_by
        if is_same and clock.within(SURGE_RETRY, self.roll.crowded_out_at):
            self._max_increase = min(self._max_increase, 0)
        if not self.roll.proven:
            self._surge, self._unavailable = min(self._surge, 1), 0 if self._surge else 1
        # At its maximum a group cannot surge, so it makes room first, one node at a time.
        self._is_at_maximum = self._max_increase <= 0 and not self.progress.surge
        if self._is_at_maximum:
            self._unavailable = max(self._unavailable, 1)

    def take(self) -> "RollStepPlanner":
        if not self.roll.proven and (canary := self._canary()):
            self.events.append(CanaryPassed(self._name, self.roll.start.id, canary))
            return self
        movable = [member for member in self.progress.old if self._is_movable(member)]
        if self._take_back_surge(len(movable)):
            return self
        # Until a canary has passed, no old node goes while a canary is being watched.
        if self.roll.proven or not (self._canaries() or self.progress.is_removing):
            movable = self._remove_from(movable)
        is_used_up, before = self._is_surge_used_up(), len(self.events)
        self._size_surge(0 if is_used_up else len(movable))
        if is_used_up and len(self.events) > before:
            self.events.append(RollCrowdedOut(self._name, self.roll.start.id, *self._limits))
        if self.events or self.progress.is_removing or self.progress.unfilled:
            self.hindrance = None
        return self

    def _take_back_surge(self, to_replace: int) -> bool:
        """The surge that the roll released as it stood by serves again, before any is bought."""
        if not self.roll.lent:
            return False
        progress, intent = self.progress, self._intent
        going = intent.desired - progress.surge - progress.needed
        count = min(
            self.roll.lent - going,
            intent.floor - going - self._group.min_size,
            sum(map(self._may_serve, progress.new)) - len(self._claims),
            self._surge - progress.surge,
            to_replace - len(self._claims),
        )
        self.events += [self._claim(from_floor=True) for _ in range(count)]
        return count > 0

    def _may_serve(self, member: RollMember) -> bool:
        is_cordoned = member.node and member.node.cordoned
        return member.is_usable or not (
            is_cordoned or failure_of_machine(self.context, member, self.policy)
        )

    def _is_surge_used_up(self) -> bool:
        """The surge made no room, and the maximum keeps the floor from rising far enough to."""
        is_claimed = self.progress.surge >= min(self._surge, len(self.progress.old))
        needed = self._launches if is_claimed else 1
        is_full = isinstance(self.hindrance, NoRoom) and self._max_increase < needed
        starting = self.context.cluster.starting
        have_come = (e.is_usable and e.node_name not in starting for e in self.progress.new)
        return is_full and not self.progress.unfilled and all(have_come)

    def _canaries(self) -> list[RollMember]:
        """The machines that can prove the template. After a revert, the original machines do."""
        if self.roll.start.cause is RollCause.TEMPLATE:
            return self.progress.new
        return [member for member in self.progress.new if self._came_with_roll(member)]

    def _canary(self) -> str | None:
        for _, node, is_usable in self._canaries():
            if node and is_usable:
                ready_since = self._state.node_lives[node.name].readiness_since
                if not self.context.clock.within(self.policy.canary_time, ready_since):
                    return node.name
        return None

    def _came_with_roll(self, member: RollMember) -> bool:
        return self._state.machine_seen_at[member.machine.name] > self.roll.started_at

    def _is_movable(self, member: RollMember) -> bool:
        blocker = self._blocker(member)
        self.hindrance = self.hindrance or blocker
        return blocker is None

    def _blocker(self, member: RollMember) -> RollBlocker | None:
        # A booting machine has no node to taint, and a node that came late would end undrained.
        if member.node is None and not failure_of_machine(self.context, member, self.policy):
            return Delayed(Delay.BOOTING, member.machine.name)
        reason = node_objection(self.context.cluster, member.machine, Method.ROLL)
        return _as_hindrance(reason, member) if reason else None

    def _counts_as_serving(self, member: RollMember) -> bool:
        """An old node that was broken before the roll counts too, so it is replaced one for one."""
        return member.is_usable or (member.node is not None and not self._came_with_roll(member))

    def _remove_from(self, movable: list[RollMember]) -> list[RollMember]:
        """Request the removals that may start now, and return the other machines."""
        serving = sum(map(self._counts_as_serving, self.progress.old))
        serving += sum(member.is_usable for member in self.progress.new)
        # A machine that stays without a node will never serve, and must not stop the rest.
        nodeless = (member.machine for member in self.progress.old if member.node is None)
        cluster = self.context.cluster
        written_off = sum(is_kept_for_good(cluster, each, Method.ROLL) for each in nodeless)
        spare = serving - (self.progress.needed - written_off - self._unavailable)
        left = list(movable)
        passed: list[RollMember] = []
        while left and len(passed) < MOST_TRIES and (self.roll.proven or not self.events):
            member = min(left, key=self._urgency)
            if self._counts_as_serving(member) and spare <= 0:
                self.hindrance = self.hindrance or self._shortage()
                break
            left.remove(member)
            if self._remove(member):
                spare -= self._counts_as_serving(member)
            else:
                passed.append(member)
        return left + passed

    def _shortage(self) -> RollBlocker | None:
        """An up-to-date node that is not serving, and for which the roll would never halt."""
        for member in self.progress.new:
            node = None if member.is_usable else member.node
            if node and (node.cordoned or not self._came_with_roll(member)):
                return Delayed(Delay.NOT_SERVING, node.name)
        return None

    def _urgency(self, member: RollMember) -> tuple[bool, bool, bool, int]:
        """Machines that serve nothing go first, then any from a template that was given up."""
        fullness = self.progress.zones[member.machine.zone]
        return (
            self._counts_as_serving(member),
            member.is_usable,
            not self._came_with_roll(member),
            -fullness,
        )

    def _remove(self, member: RollMember) -> bool:
        if not self.context.may_remove(member):
            return False
        if member.node and (obstacle := self.context.drains.add(member.machine, Method.ROLL)):
            is_for_room = self._is_at_maximum and isinstance(obstacle, NoRoom)
            at_maximum = Delayed(Delay.AT_MAXIMUM, member.node.name)
            self.hindrance = at_maximum if is_for_room else _as_hindrance(obstacle, member)
            return False
        zones, zone = self.progress.zones, member.machine.zone
        # A lower count that left the zones uneven would have the provider end some other machine.
        keeps_even = zone not in zones or zones[zone] == max(zones.values())
        payer = self._claims.pop() if self._claims and keeps_even else NOBODY
        if payer != NOBODY and zone in zones:
            zones[zone] -= 1
        self.events.append(self.context.removal(member, payer, Outdated(self.roll.start.id)))
        return True

    def _size_surge(self, to_replace: int) -> None:
        if to_replace < len(self._claims):
            # Should an open removal be aborted, the spare claims may be needed again.
            if not (self.events or self.progress.is_removing):
                spare = self._claims[to_replace:]
                self.events += release_claims(self._name, spare, self.progress.unfilled)
            return
        wanted = min(self._surge - self.progress.surge, to_replace - len(self._claims))
        for _ in range(min(wanted, self._max_increase)):
            self.context.nodes_left -= 1
            self.events.append(self._claim())

    def _claim(self, *, from_floor: bool = False) -> ClaimTaken:
        name, why = self.context.new_id("surge"), f"surge for {self.roll.start.id}"
        return ClaimTaken(self._name, Claim(name, ClaimKind.ROLL, 1, "tidemark", why), from_floor)


def _as_hindrance(reason: UnremovableReason, member: RollMember) -> RollBlocker:
    """A `Needed` names no node, and the roll's status must."""
    if not isinstance(reason, Needed):
        return reason
    name = member.node_name or member.machine.name
    if delay := {Need.ANNOTATED: Delay.ANNOTATED, Need.UNMATCHED: Delay.UNMATCHED}.get(reason.why):
        return Delayed(delay, name)
    return Delayed(Delay.KEPT, name, reason)
