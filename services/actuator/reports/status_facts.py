"""The state, in the terms of Cluster Autoscaler's status."""

from collections import Counter
from datetime import timedelta

from events.base import kind_of
from events.cluster import TO_BE_DELETED, Node
from events.groups import Group, Machine, MachinePhase
from events.reasons import Failure
from events.state import State
from events.wording import explain_failure
from services.actuator.reports.status_format import Json
from services.cluster.ownership import node_of
from services.cluster.readiness import Usability, is_starting, is_tolerable, unregistered_since
from services.common.clock import Clock
from services.scheduling.node_info import is_up


def status_of(state: State, clock: Clock) -> Json:
    """The content of the status ConfigMap, without its timestamps."""
    tallies = {name: _Tally(state, clock, group) for name, group in state.groups.items()}
    for machine in state.machines.values():
        if machine.group in tallies:
            tallies[machine.group].add_machine(machine)
    whole = _Tally(state, clock, None)
    for tally in tallies.values():
        whole.counts.update(tally.counts)
        whole.nodes |= tally.nodes
    for name in state.nodes.keys() - whole.nodes:
        whole.add_node(state.nodes[name])
    groups = [_group_status(state, clock, state.groups[name], tallies[name]) for name in tallies]
    is_growing = any(group["scaleUp"]["status"] == "InProgress" for group in groups)
    return {
        "autoscalerStatus": "Running" if state.view.synced else "Initializing",
        "clusterWide": {
            "health": whole.health(),
            "scaleUp": {"status": "InProgress" if is_growing else "NoActivity"},
            "scaleDown": whole.scale_down(),
        },
        "nodeGroups": groups,
    }


class _Tally:
    """Counts the nodes of one group, or of the cluster, by their health."""

    def __init__(self, state: State, clock: Clock, group: Group | None) -> None:
        self._state, self._clock, self._group = state, clock, group
        self._usability = Usability(state, group.name if group else "")
        self.counts = Counter[str]()
        self.nodes: set[str] = set()

    def add_machine(self, machine: Machine) -> None:
        if node := node_of(self._state, machine):
            self.add_node(node, machine)
        elif machine.phase is not MachinePhase.GOING:
            since = unregistered_since(self._state, machine)
            is_new = self._clock.within(self._limit("max_node_provision_time"), since)
            self.counts["unregistered" if is_new else "longUnregistered"] += 1

    def add_node(self, node: Node, machine: Machine | None = None) -> None:
        self.nodes.add(node.name)
        is_going = machine is not None and machine.phase is MachinePhase.GOING
        lacks_devices = machine is not None and self._usability.has_device_fault(machine, node)
        if is_going or any(taint.key == TO_BE_DELETED for taint in node.taints):
            self.counts["beingDeleted"] += 1
        elif is_up(node, self._state.settings) and not lacks_devices:
            self.counts["ready"] += 1
        elif is_starting(self._state, node, self._limit("max_node_startup_time"), self._clock):
            self.counts["notStarted"] += 1
        else:
            self.counts.update(unready=1, resourceUnready=int(node.ready and lacks_devices))

    def health(self) -> Json:
        counts = self.counts
        registered = {
            "total": len(self.nodes),
            **{key: counts[key] for key in ("ready", "notStarted", "suspended", "beingDeleted")},
            "unready": {"total": counts["unready"], "resourceUnready": counts["resourceUnready"]},
        }
        is_healthy = is_tolerable(counts["unready"], len(self.nodes), self._state.settings)
        return {
            "status": "Healthy" if is_healthy else "Unhealthy",
            "nodeCounts": {
                "registered": registered,
                **{key: counts[key] for key in ("longUnregistered", "unregistered")},
            },
        }

    def scale_down(self) -> Json:
        if candidates := len(self.nodes & self._state.verdicts.unneeded_since.keys()):
            return {"status": "CandidatesPresent", "candidates": candidates}
        return {"status": "NoCandidates"}

    def _limit(self, option: str) -> timedelta:
        own = getattr(self._group.options, option) if self._group else None
        limit: timedelta = getattr(self._state.settings, option) if own is None else own
        return limit


def _group_status(state: State, clock: Clock, group: Group, tally: _Tally) -> Json:
    sizes = {
        "cloudProviderTarget": group.count,
        "minSize": group.min_size,
        "maxSize": group.max_size,
    }
    health = tally.health() | sizes
    back_off, counts = state.verdicts.of(group.name).back_off, tally.counts
    arrived = len(tally.nodes) - counts["notStarted"] + counts["longUnregistered"]
    scale_up: Json = {"status": "InProgress" if arrived < group.count else "NoActivity"}
    if health["status"] == "Unhealthy":
        scale_up = {"status": "Unhealthy"}
    elif back_off and isinstance(back_off.cause, Failure) and not clock.reached(back_off.until):
        info = {
            "errorCode": kind_of(back_off.cause),
            "errorMessage": explain_failure(back_off.cause),
        }
        scale_up = {"status": "Backoff", "backoffInfo": info}
    return {
        "name": group.name,
        "health": health,
        "scaleUp": scale_up,
        "scaleDown": tally.scale_down(),
    }
