"""Which nodes are worth trying to drain, and in what order."""

from datetime import datetime
from itertools import islice
from typing import NamedTuple

from events.cluster import Node
from events.groups import Machine
from events.intents import ClaimKind
from events.moves import Move
from events.reasons import Need, Needed, UnremovableReason
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.health import is_repair_halted
from services.cluster.state import ClusterState
from services.common.clock import LONG_AGO
from services.disruption.jobs import may_wait_long
from services.disruption.objections import group_objection, machine_objection
from services.disruption.rules import Method, interruption_of
from services.disruption.surge import next_to_replace

_BUSY = Needed(Need.BUSY)


class Candidate(NamedTuple):
    """A node that might be removed."""

    group: GroupState
    machine: Machine
    node: Node
    is_ready: bool
    utilization: float
    is_busy: bool
    """Above the utilization threshold. Such a node goes only if its group is above its maximum."""


class CandidateFilter:
    """Splits the groups' nodes into `candidates`, in the order to try them, and `kept` ones."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self.candidates: list[Candidate] = []
        self.kept: dict[str, UnremovableReason] = {}
        self.claimed_nodes: list[str] = []
        """The nodes that claims hold. Scale-down neither removes them nor counts on their room."""
        for group in cluster.groups:
            self._filter(group)
        self.candidates.sort(key=self._order)

    def _filter(self, group: GroupState) -> None:
        reserved = self._reserved(group)
        self.kept |= reserved
        members = [each for each in self._measured(group) if each.node.name not in reserved]
        # A request's booking names the nodes that its claim holds.
        # So does an order's: it holds the node that is to be replaced.
        named = group.intent.claimed_by(ClaimKind.REQUEST, ClaimKind.ORDER)
        if count := max(0, group.claimed_machines - named):
            old = (node.name for _, node in next_to_replace(self._cluster, group))
            first = set(islice((node for node in old if node not in reserved), count))
            members.sort(key=lambda each: (each.node.name not in first, each.utilization))
        claimed, own = members[:count], members[count:]
        objection = group_objection(self._cluster, group.spec, Method.SCALE_DOWN)
        held = objection.reason if objection else None
        self.claimed_nodes += [each.node.name for each in claimed]
        self.kept |= {each.node.name: held or Needed(Need.CLAIMED) for each in claimed}
        self.kept |= {node.name: Needed(Need.STARTING) for _, node in group.starting}
        too_large = group.lasting_floor > group.spec.max_size
        for each in own:
            if each.is_busy and not too_large:
                self.kept[each.node.name] = _BUSY
            elif why := held or machine_objection(self._cluster, each.machine, Method.SCALE_DOWN):
                self.kept[each.node.name] = why
            else:
                self.candidates.append(each)

    def _reserved(self, group: GroupState) -> dict[str, Needed]:
        """The nodes that repair, an order or a move is dealing with. No claim holds them."""
        cluster = self._cluster
        needs = {node: why for node in group.interrupted if (why := interruption_of(cluster, node))}
        for _, node in group.registered if cluster.evacuating else ():
            if order := cluster.evacuating.get(node.name):
                needs[node.name] = Needed(Need.EVACUATING, order.id)
        for move in cluster.state.verdicts.moves.running.values():
            old = (node.name for _, node in group.ready if node.name in move.plan.nodes)
            needs |= dict.fromkeys(old, Needed(Need.MOVING))
            needs |= dict.fromkeys(self._added_by(move, group), Needed(Need.RECEIVES_PODS))
        if is_repair_halted(cluster, group):
            down = (node.name for each, node in group.unready if each not in group.never_ready)
            needs |= dict.fromkeys(down, Needed(Need.REPAIR_HALTED))
        return needs

    def _added_by(self, move: Move, group: GroupState) -> list[str]:
        """Packed tightly, the move's pods might leave a new node empty, but they will be spread."""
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
            node_info = node_infos[member.node.name]
            utilization = node_info.utilization(*ignoring)
            threshold = with_gpus if node_info.has_gpus else plain
            return Candidate(group, *member, is_ready, utilization, utilization > threshold)

        unready = [measure(member, False) for member in group.unready]
        return unready + [measure(member, True) for member in group.ready]

    def _order(
        self, candidate: Candidate
    ) -> tuple[bool, bool, bool, bool, bool, bool, datetime, float]:
        """Unneeded nodes keep their place, or two similar nodes could reset each other's timers."""
        node = candidate.node
        since = self._cluster.state.verdicts.unneeded_since.get(node.name)
        return (
            candidate.is_busy,
            may_wait_long(self._cluster, node.name),
            candidate.is_ready,
            not candidate.group.is_outdated(candidate.machine),
            not self._cluster.snapshot.node_infos[node.name].is_empty,
            since is None,
            since or LONG_AGO,
            candidate.utilization,
        )
