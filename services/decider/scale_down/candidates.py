"""Which nodes are worth trying to drain, and in what order."""

from datetime import datetime
from typing import NamedTuple

from events.cluster import Node, protection_of
from events.groups import Machine, VetoKind
from events.moves import Move
from events.reasons import Need, Needed
from services.cluster.groups import Fleet, Member
from services.cluster.repair_limit import is_repair_halted
from services.cluster.rollers import is_contested
from services.cluster.state import Census
from services.common.clock import LONG_AGO
from services.decider.scale_down.requests import is_backed_off, is_resting
from services.scheduling.readiness import gpu_of

_BUSY = Needed(Need.BUSY)


class Candidate(NamedTuple):
    fleet: Fleet
    machine: Machine
    node: Node
    is_ready: bool
    utilization: float
    is_busy: bool
    """Above the threshold, and so a candidate only while its group is above its maximum."""


class Shortlist:
    def __init__(self, census: Census) -> None:
        self._census = census
        self.candidates: list[Candidate] = []
        self.kept: dict[str, Needed] = {}
        self.on_loan: list[str] = []
        """The nodes that stand for claims. They are not the floor's, to use or to remove."""
        for fleet in census.fleets:
            self._sift(fleet)
        self.candidates.sort(key=self._order)

    def _sift(self, fleet: Fleet) -> None:
        spoken_for = self._spoken_for(fleet)
        self.kept |= spoken_for
        members = [each for each in self._measured(fleet) if each.node.name not in spoken_for]
        if fleet.on_loan:
            members.sort(key=lambda each: (not fleet.is_outdated(each.machine), each.utilization))
        loaned, own = members[: fleet.on_loan], members[fleet.on_loan :]
        held = self._hold_on(fleet)
        self.on_loan += [each.node.name for each in loaned]
        self.kept |= {each.node.name: held or Needed(Need.CLAIMED) for each in loaned}
        self.kept |= {node.name: Needed(Need.STARTING) for _, node in fleet.starting}
        too_large = fleet.lasting_floor > fleet.group.max_size
        for candidate in own:
            if candidate.is_busy and not too_large:
                self.kept[candidate.node.name] = _BUSY
            elif need := held or self._need_for(candidate):
                self.kept[candidate.node.name] = need
            else:
                self.candidates.append(candidate)

    def _spoken_for(self, fleet: Fleet) -> dict[str, Needed]:
        """The nodes whose fate is not for scale-down to decide."""
        needs = {node: Needed(Need.INTERRUPTED, notice) for node, notice in fleet.doomed.items()}
        if move := self._census.state.verdicts.moves.current:
            old = (node.name for _, node in fleet.ready if node.name in move.plan.nodes)
            needs |= dict.fromkeys(old, Needed(Need.MOVING))
            needs |= dict.fromkeys(self._bought_by(move, fleet), Needed(Need.RECEIVES_PODS))
        if is_repair_halted(self._census, fleet):
            down = (node.name for machine, node in fleet.unready if machine not in fleet.stillborn)
            needs |= dict.fromkeys(down, Needed(Need.REPAIR_HALTED))
        return needs

    def _bought_by(self, move: Move, fleet: Fleet) -> list[str]:
        """Packed tightly, the move's pods might spare one. The scheduler will spread them."""
        if not (move.readied_at and fleet.name in move.plan.buys):
            return []
        return self._census.ready_since(fleet, move.started_at)

    def _measured(self, fleet: Fleet) -> list[Candidate]:
        sites = self._census.snapshot.sites
        ignoring = (
            fleet.option("ignore_daemonsets_utilization"),
            fleet.settings.ignore_mirror_pods_utilization,
        )
        plain = fleet.option("scale_down_utilization_threshold")
        with_gpus = fleet.option("scale_down_gpu_utilization_threshold")

        def measure(member: Member, is_ready: bool) -> Candidate:
            utilization = sites[member.node.name].utilization(*ignoring)
            threshold = with_gpus if gpu_of(member.node.allocatable) else plain
            return Candidate(fleet, *member, is_ready, utilization, utilization > threshold)

        unready = [measure(member, False) for member in fleet.unready]
        return unready + [measure(member, True) for member in fleet.ready]

    def _hold_on(self, fleet: Fleet) -> Needed | None:
        if not fleet.settings.scale_down_enabled:
            return Needed(Need.SCALE_DOWN_DISABLED)
        if not self._census.is_healthy:
            return Needed(Need.CLUSTER_UNHEALTHY)
        holds = [*fleet.intent.holds, *(veto.kind.value for veto in fleet.group.vetoes)]
        holds += ["contested"] if is_contested(fleet.intent, self._census.clock) else []
        # A provider settles after every write. That delays a removal, but resets no timer.
        return next((Needed(Need.HELD, hold) for hold in holds if hold != VetoKind.SETTLING), None)

    def _need_for(self, candidate: Candidate) -> Needed | None:
        if protection_of(candidate.node.annotations):
            return Needed(Need.ANNOTATED)
        if not (candidate.is_ready or candidate.fleet.settings.scale_down_unready_enabled):
            return Needed(Need.UNREADY)
        if is_backed_off(self._census, candidate.machine, postponed_too=False):
            return Needed(Need.BACKED_OFF)
        is_empty = self._census.snapshot.sites[candidate.node.name].is_empty
        if candidate.is_ready and not is_empty and is_resting(self._census, candidate.fleet):
            return Needed(Need.RESTING)
        return None

    def _order(self, candidate: Candidate) -> tuple[bool, bool, bool, bool, bool, datetime, float]:
        """Those already unneeded keep their place, or two alike could reset each other for ever."""
        node = candidate.node
        since = self._census.state.verdicts.unneeded_since.get(node.name)
        return (
            candidate.is_busy,
            candidate.is_ready,
            not candidate.fleet.is_outdated(candidate.machine),
            not self._census.snapshot.sites[node.name].is_empty,
            since is None,
            since or LONG_AGO,
            candidate.utilization,
        )
