"""The view Nodes: each node by group and zone, how full it is, and what will become of it."""

from collections import defaultdict
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from events.cluster import Node
from events.groups import Machine, MachinePhase
from events.reasons import Need, Needed, UnremovableReason
from events.rolls import RollPhase
from events.wording import code_of, explain_removal
from services.cluster.groups import GroupState
from services.cluster.ownership import node_of
from services.disruption.jobs import awaited_on
from services.disruption.rules import Method
from services.explanations.evacuations import explain_kept
from services.explanations.nodes import REMOVAL_STAGES, explain_unremovable
from services.history.savings.report import require_a_view
from services.history.why import Inquiry
from services.history.why.departures import Departure, departure_of, obstacle_to
from services.history.why.nodes import what_keeps_unjoined
from services.history.why.timers import objection_to_start, running_timers
from services.scheduling.matching import ZONE
from services.web.views.parts import label_of, sentence, unix, unix_if

_IN_USE = (Need.BUSY, Need.RECEIVES_PODS)
_DEPARTURES = {Method.ORDER: "ordered away", Method.REPAIR: "interrupted", Method.ROLL: "outdated"}


class Standing(StrEnum):
    """What decides a node's colour on the map."""

    NEEDED = "needed"
    KEPT = "kept"
    UNNEEDED = "unneeded"
    LEAVING = "leaving"
    STARTING = "starting"
    UNREADY = "unready"
    UNMANAGED = "unmanaged"


class Fate(NamedTuple):
    """What keeps a node, and what will happen to it. Many nodes share one."""

    standing: Standing
    label: str
    cause: str
    outlook: str


class Cell(msgspec.Struct, array_like=True):
    """One node, or a machine that has none."""

    name: str
    percent: int | None
    pods: int
    fate: int
    """An index into `NodeMap.fates`."""
    goes_at: float | None


class GroupMap(msgspec.Struct):
    """A group's nodes, by zone."""

    name: str
    """Empty for the nodes of no group."""
    zones: dict[str, list[Cell]]


class NodeMap(msgspec.Struct):
    """The body of the view."""

    at: float
    caveat: str
    is_shadow: bool
    fates: list[Fate]
    groups: list[GroupMap]


_UNNEEDED = Fate(Standing.UNNEEDED, "unneeded", "Nothing needs it.", "Goes in its turn")
_UNMANAGED = Fate(
    Standing.UNMANAGED, "unmanaged", "It is in no group that Tidemark sizes.", "Left alone"
)


def node_map(inquiry: Inquiry) -> NodeMap:
    require_a_view(inquiry)
    state, cluster = inquiry.state, inquiry.cluster
    fates: dict[Fate, int] = {}
    zones: dict[str, dict[str, list[Cell]]] = {group.name: {} for group in cluster.groups}

    def add(group: str, name: str, zone: str, fate: Fate, goes_at: datetime | None) -> None:
        # The snapshot also has stand-ins for the nodes that it expects.
        info = cluster.snapshot.node_infos.get(name) if name in state.nodes else None
        percent = round(100 * info.utilization()) if info else None
        number = fates.setdefault(fate, len(fates))
        cell = Cell(name, percent, len(state.pods_on[name]), number, unix_if(goes_at))
        zones.setdefault(group, {}).setdefault(zone, []).append(cell)

    others = dict(state.nodes)
    for group in cluster.groups:
        judge = _Judge(inquiry, group)
        for machine in state.machines_in[group.name].values():
            node = node_of(state, machine)
            name = node.name if node else machine.name
            zone = machine.zone or (node.labels.get(ZONE, "") if node else "")
            others.pop(name, None)
            add(group.name, name, zone, *judge.fate_of(machine, node))
    for node in others.values():
        add("", node.name, node.labels.get(ZONE, ""), _UNMANAGED, None)
    names = sorted(zones, key=lambda name: (not name, name))
    groups = [GroupMap(name, dict(sorted(zones[name].items()))) for name in names]
    return NodeMap(unix(inquiry.now), inquiry.caveat, state.settings.shadow, list(fates), groups)


class _Judge:
    """Says how each machine of one group stands."""

    def __init__(self, inquiry: Inquiry, group: GroupState) -> None:
        self._inquiry, self._group = inquiry, group
        self._removals = {each.request.machine: each for each in group.intent.removals.values()}
        self._starting = {machine.name for machine, _ in group.starting}
        self._starting.update(machine.name for machine in group.coming)
        self._unready = {machine.name for machine, _ in group.unready}
        moves = inquiry.state.verdicts.moves
        self._moving = {
            **{n: "A move may replace it" for m in moves.prospects.values() for n in m.plan.nodes},
            **{n: "A move will remove it" for m in moves.running.values() for n in m.plan.nodes},
        }
        self._kept: dict[str, dict[UnremovableReason, Fate]] = defaultdict(dict)

    def fate_of(self, machine: Machine, node: Node | None) -> tuple[Fate, datetime | None]:
        """With the time at which the node is due to go, if a timer says so."""
        if removal := self._removals.get(machine.name):
            cause = sentence(explain_removal(removal.request.reason))
            return Fate(Standing.LEAVING, "removing", cause, REMOVAL_STAGES[removal.stage]), None
        if machine.phase is MachinePhase.GOING or (node and node.deleting):
            return Fate(Standing.LEAVING, "going", "Its provider is deleting it.", "Going"), None
        if machine.name in self._starting:
            cause = "It is starting." if node else "It has not joined the cluster yet."
            return Fate(Standing.STARTING, "starting", cause, "Will take pods"), None
        if node is None:
            return self._unjoined(machine), None
        departure = departure_of(self._inquiry, node.name)
        is_unneeded = node.name in self._inquiry.state.verdicts.unneeded_since
        if departure and not (departure.method is Method.ROLL and is_unneeded):
            fate, goes_at = self._departing(node, departure), None
        else:
            fate, goes_at = self._by_verdict(machine, node)
        if machine.name in self._unready:
            fate = fate._replace(standing=Standing.UNREADY, cause=f"It is not ready. {fate.cause}")
        return fate, goes_at

    def _unjoined(self, machine: Machine) -> Fate:
        cause, outlook = sentence(machine.failure or "it has no node"), "Goes unless a node joins"
        if reason := what_keeps_unjoined(self._inquiry, machine):
            cause, outlook = f"{cause} It stays because {self._explain(reason)}.", "Stays"
        return Fate(Standing.UNREADY, "no node", cause, outlook)

    def _departing(self, node: Node, departure: Departure) -> Fate:
        label, cause = _DEPARTURES[departure.method], sentence(departure.cause)
        if reason := obstacle_to(self._inquiry, node.name, departure.method):
            cause = f"{cause} But {self._explain(reason)}."
            return Fate(Standing.KEPT, f"{label}, held up", cause, "Goes once it can")
        roll = self._group.intent.roll
        if departure.method is Method.ROLL and roll and roll.phase is not RollPhase.RUNNING:
            cause = f"{cause} But the roll is {roll.phase.value}."
            return Fate(Standing.KEPT, f"{label}, held up", cause, "Goes once the roll goes on")
        return Fate(Standing.LEAVING, label, cause, "Goes in its turn")

    def _unneeded(self, machine: Machine, node: Node) -> tuple[Fate, datetime | None]:
        inquiry, fate = self._inquiry, _UNNEEDED
        if awaited_on(inquiry.cluster, node.name):
            return fate._replace(outlook="Goes when its Jobs end"), None
        timers = running_timers(inquiry.state, node, machine.group, inquiry.cluster.clock)
        if goes_at := max((timer.until for timer in timers), default=None):
            return fate._replace(outlook="Goes unless a pod needs it"), goes_at
        if reason := objection_to_start(inquiry, machine, Method.SCALE_DOWN):
            cause = f"{fate.cause} But {self._explain(reason)}."
            return fate._replace(cause=cause, outlook="Goes once it can"), None
        return fate, None

    def _explain(self, reason: UnremovableReason) -> str:
        return explain_kept(self._inquiry.state, reason, self._group.name).cause

    def _by_verdict(self, machine: Machine, node: Node) -> tuple[Fate, datetime | None]:
        inquiry, group = self._inquiry, self._group
        verdicts = inquiry.state.verdicts
        if node.name in verdicts.unneeded_since:
            return self._unneeded(machine, node)
        is_outdated = machine.outdated or group.is_outdated(machine)
        outlook = self._moving.get(node.name) or ("Outdated" if is_outdated else "Stays")
        if (reason := verdicts.kept.get(node.name)) is None:
            return Fate(Standing.NEEDED, "undecided", "It has not been judged yet.", outlook), None
        if reason not in (known := self._kept[outlook]):
            in_use = isinstance(reason, Needed) and reason.why in _IN_USE
            cause = sentence(explain_unremovable(reason).cause)
            standing = Standing.NEEDED if in_use else Standing.KEPT
            known[reason] = Fate(standing, label_of(code_of(reason)), cause, outlook)
        return known[reason], None
