"""Which nodes are worth trying to drain, and in what order."""

from datetime import datetime
from typing import NamedTuple

from events.cluster import Node
from events.groups import Machine
from events.moves import Move
from events.reasons import Need, Needed, UnremovableReason
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.repair_limit import is_repair_halted
from services.cluster.state import ClusterState
from services.common.clock import LONG_AGO
from services.disruption.objections import (
    group_objection,
    machine_objection,
)
from services.disruption.rules import Method
from services.scheduling.readiness import gpu_of

_BUSY = Needed(Need.BUSY)


class Candidate(NamedTuple):
    group: GroupState
    machine: Machine
    node: Node
    is_ready: bool
    utilization: float
    is_busy: bool
    """Above the threshold, and so a candidate only while its group is above its maximum."""


class CandidateFilter:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self.candidates: list[Candidate] = []
        self.kept: dict[str, UnremovableReason] = {}
        self.on_loan: list[str] = []
        """The nodes that stand for claims. They are not the floor's, to use or to remove."""
        for group in cluster.groups:
            self._sift(group)
        self.candidates.sort(key=self._order)

    def _sift(self, group: GroupState) -> None:
        spoken_for = self._spoken_for(group)
        self.kept |= spoken_for
        members = [each for each in self._measured(group) if each.node.name not in spoken_for]
        if group.on_loan:
            members.sort(key=lambda each: (not group.is_outdated(each.machine), each.utilization))
        loaned, own = members[: group.on_loan], members[group.on_loan :]
        objection = group_objection(self._cluster, group.spec, Method.SCALE_DOWN)
        held = objection.reason if objection else None
        self.on_loan += [each.node.name for each in loaned]
        self.kept |= {each.node.name: held or Needed(Need.CLAIMED) for each in loaned}
        self.kept |= {node.name: Needed(Need.STARTING) for _, node in group.starting}
        too_large = group.lasting_floor > group.spec.max_size
        for candidate in own:
            if candidate.is_busy and not too_large:
                self.kept[candidate.node.name] = _BUSY
            elif reason := held or machine_objection(
                self._cluster, candidate.machine, Method.SCALE_DOWN
            ):
                self.kept[candidate.node.name] = reason
            else:
                self.candidates.append(candidate)

    def _spoken_for(self, group: GroupState) -> dict[str, Needed]:
        """The nodes whose fate is not for scale-down to decide."""
        needs = {
            node: Needed(Need.INTERRUPTED, notice) for node, notice in group.interrupted.items()
        }
        if move := self._cluster.state.verdicts.moves.current:
            old = (node.name for _, node in group.ready if node.name in move.plan.nodes)
            needs |= dict.fromkeys(old, Needed(Need.MOVING))
            needs |= dict.fromkeys(self._bought_by(move, group), Needed(Need.RECEIVES_PODS))
        if is_repair_halted(self._cluster, group):
            down = (
                node.name for machine, node in group.unready if machine not in group.never_ready
            )
            needs |= dict.fromkeys(down, Needed(Need.REPAIR_HALTED))
        return needs

    def _bought_by(self, move: Move, group: GroupState) -> list[str]:
        """Packed tightly, the move's pods might spare one. The scheduler will spread them."""
        if not (move.readied_at and group.name in move.plan.buys):
            return []
        return self._cluster.ready_since(group, move.started_at)

    def _measured(self, group: GroupState) -> list[Candidate]:
        node_infos = self._cluster.snapshot.node_infos
        ignoring = (
            group.setting("ignore_daemonsets_utilization"),
            group.settings.ignore_mirror_pods_utilization,
        )
        plain = group.setting("scale_down_utilization_threshold")
        with_gpus = group.setting("scale_down_gpu_utilization_threshold")

        def measure(member: MachineWithNode, is_ready: bool) -> Candidate:
            utilization = node_infos[member.node.name].utilization(*ignoring)
            threshold = with_gpus if gpu_of(member.node.allocatable) else plain
            return Candidate(group, *member, is_ready, utilization, utilization > threshold)

        unready = [measure(member, False) for member in group.unready]
        return unready + [measure(member, True) for member in group.ready]

    def _order(self, candidate: Candidate) -> tuple[bool, bool, bool, bool, bool, datetime, float]:
        """Those already unneeded keep their place, or two alike could reset each other for ever."""
        node = candidate.node
        since = self._cluster.state.verdicts.unneeded_since.get(node.name)
        return (
            candidate.is_busy,
            candidate.is_ready,
            not candidate.group.is_outdated(candidate.machine),
            not self._cluster.snapshot.node_infos[node.name].is_empty,
            since is None,
            since or LONG_AGO,
            candidate.utilization,
        )
