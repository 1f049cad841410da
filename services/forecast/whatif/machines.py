"""Recorded machines: how long each took to come and to go, and what node it became."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from statistics import median_low

from events.cluster import Node
from events.devices import DeviceSet
from events.groups import Machine
from events.observations import PodsChanged, ResourceSlicesChanged
from events.pod_roles import must_move
from events.state import State
from services.cluster.device_pools import devices_on
from services.cluster.ownership import node_of
from services.cluster.readiness import Usability

USUAL_BOOT = timedelta(minutes=2)
"""The boot time to assume if the recording shows no machine start."""


@dataclass
class RecordedMachine:
    """A machine of the recording, and the node that it became."""

    machine: Machine
    node: Node
    asked_at: datetime
    boot: timedelta | None
    """None if the machine was there from the start."""
    node_pods: dict[str, str] = field(default_factory=dict)
    """The shapes of its DaemonSet and mirror pods, by owner."""
    devices: Sequence[DeviceSet] = ()


class RecordedMachines:
    """The machines of the recording, with their times to boot and to be torn down."""

    def __init__(self, state: State, at: datetime) -> None:
        self.by_group: defaultdict[str, list[RecordedMachine]] = defaultdict(list)
        self.by_machine: dict[str, RecordedMachine] = {}
        self.nodes: set[str] = set()
        """The nodes that ever belonged to a group."""
        self._state = state
        self._by_node: dict[str, RecordedMachine] = {}
        self._leaving: dict[str, datetime] = {}
        self._teardowns: list[timedelta] = []
        self.look(at, at_the_start=True)

    @property
    def boots(self) -> list[timedelta]:
        return [each.boot for each in self.by_machine.values() if each.boot is not None]

    @property
    def usual_boot(self) -> timedelta:
        return median_low(self.boots or [USUAL_BOOT])

    @property
    def usual_teardown(self) -> timedelta:
        return median_low(self._teardowns or [timedelta(0)])

    def look(self, at: datetime, *, at_the_start: bool = False) -> None:
        """Call it after each change of nodes, machines or ResourceSlices."""
        state = self._state
        for name in sorted(state.machines.keys() - self.by_machine.keys()):
            machine = state.machines[name]
            if (node := node_of(state, machine)) is None:
                continue
            self.nodes.add(node.name)
            usability = Usability(state, machine.group)
            if usability.is_usable(machine, node) and not usability.awaited_drivers(node):
                asked_at = state.machine_seen_at[name]
                boot = None if at_the_start else at - asked_at
                self._add(RecordedMachine(machine, node, asked_at, boot))
        for name in self._leaving.keys() - state.machines.keys():
            self._teardowns.append(at - self._leaving.pop(name))

    def drain(self, machine: str, at: datetime) -> None:
        self._leaving[machine] = at

    def spare(self, machine: str) -> None:
        self._leaving.pop(machine, None)

    def note(self, changes: PodsChanged) -> None:
        for pod in changes.seen:
            shape = self._state.shape_of(pod)
            if not must_move(shape) and (real := self._by_node.get(pod.node)):
                real.node_pods[shape.daemon_set or pod.shape] = pod.shape

    def note_slices(self, changes: ResourceSlicesChanged) -> None:
        """A machine is copied with the most devices that it ever had."""
        for real in filter(None, (self._by_node.get(each.node) for each in changes.seen)):
            now = devices_on(self._state, real.node.name)
            real.devices = max(
                real.devices, now, key=lambda pools: sum(len(p.devices) for p in pools)
            )

    def _add(self, real: RecordedMachine) -> None:
        real.devices = devices_on(self._state, real.node.name)
        self.by_group[real.machine.group].append(real)
        self.by_machine[real.machine.name] = self._by_node[real.node.name] = real
        self.note(PodsChanged(tuple(self._state.pods_on[real.node.name].values())))
