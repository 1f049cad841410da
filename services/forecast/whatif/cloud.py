"""Stands in for the provider in a what-if."""

from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from events.cluster import Node, Pod
from events.groups import Group, Machine, MachinePhase
from events.observations import GroupsChanged, MachinesChanged, NodesChanged, PodsChanged
from services.cluster.ownership import node_of
from services.cluster.readiness import is_lasting
from services.cluster.templates import next_node
from services.decider.scale_up.option_cache import USUAL_POD_COUNT
from services.forecast.whatif.devices import published, withdrawn
from services.forecast.whatif.machines import RecordedMachine, RecordedMachines
from services.forecast.whatif.scheduler import Scheduler
from services.forecast.world import World, lasting_vetoes
from services.scheduling.matching import HOSTNAME, ZONE
from services.scheduling.node_labels import UNNAMED


class Cloud:
    """Launches and ends machines, each a copy of a recorded one."""

    def __init__(self, world: World, recorded: RecordedMachines, scheduler: Scheduler) -> None:
        self._world, self._recorded, self._scheduler = world, recorded, scheduler
        self._usual_boot = recorded.usual_boot
        self._used = set(world.state.machines)

    def take_over(self) -> None:
        """Machines that were launching or terminating at the start go on doing so."""
        world = self._world
        for machine in list(world.state.machines.values()):
            real = self._recorded.by_machine.get(machine.name)
            if machine.phase is MachinePhase.GOING:
                self.end(machine.name)
            elif real and real.boot is not None:
                left = real.asked_at + real.boot - world.now
                world.after(left, partial(self._join, machine.name, real.node.name, real))

    def declare(self, changes: GroupsChanged) -> None:
        """Plays a change of groups. Bounds, templates and rollouts are kept, but not counts."""
        state = self._world.state
        # The simulation creates and deletes autoprovisioned groups itself.
        changes = GroupsChanged(
            tuple(each for each in changes.seen if not each.origin or each.name in state.groups),
            tuple(n for n in changes.gone if n in state.groups and not state.groups[n].origin),
        )
        for name in changes.gone:
            for machine in list(state.machines_in[name]):
                self.end(machine)
        self._world.append(GroupsChanged(gone=changes.gone))
        for group in changes.seen:
            known = state.groups.get(group.name)
            vetoes = lasting_vetoes(group)
            count = known.count if known else group.count
            simulated = replace(group, count=count, vetoes=vetoes, failure=None, protected=None)
            self._world.append(GroupsChanged((simulated,)))
            if known and known.template.revision != group.template.revision:
                self._outdate(group.name)
            self.resize(group.name, count)

    def resize(self, name: str, count: int) -> None:
        state = self._world.state
        if group := state.groups.get(name):
            self._world.append(GroupsChanged((replace(group, count=count),)))
            for _ in range(count - len(state.machines_in[name])):
                self._launch(group)

    def end(self, name: str) -> None:
        state = self._world.state
        if machine := state.machines.get(name):
            if node := node_of(state, machine):
                self._scheduler.unbind(state.pods_on[node.name])
                self._world.append(NodesChanged(gone=(node.name,)), *withdrawn(state, node.name))
            self._world.append(MachinesChanged(gone=(name,)))

    def _outdate(self, group: str) -> None:
        machines = self._world.state.machines_in[group].values()
        self._world.append(MachinesChanged(tuple(replace(m, outdated=True) for m in machines)))

    def _launch(self, group: Group) -> None:
        real = self._model(group)
        name, node = real.machine.name, real.node.name
        if name in self._used or node in self._world.state.nodes:
            name = node = f"{name}-simulated-{next(self._world.numbers)}"
        self._used.add(name)
        machine = Machine(name, group.name, name, MachinePhase.COMING, zone=real.machine.zone)
        self._world.append(MachinesChanged((machine,)))
        boot = self._usual_boot if real.boot is None else real.boot
        self._world.after(boot, partial(self._join, name, node, real))

    def _model(self, group: Group) -> RecordedMachine:
        """The recorded machine that was asked for nearest to now, preferring one not yet copied."""

        def distance(real: RecordedMachine) -> tuple[bool, timedelta]:
            return real.machine.name in self._used, abs(real.asked_at - self._world.now)

        recorded = self._recorded.by_group.get(group.name)
        return min(recorded, key=distance) if recorded else self._as_declared(group)

    def _as_declared(self, group: Group) -> RecordedMachine:
        world = self._world
        template = next_node(group, world.state.verdicts.of(group.name).learned)
        name = f"simulated-{next(world.numbers)}"
        zones = template.zones or ("",)
        zone = zones[len(world.state.machines_in[group.name]) % len(zones)]
        node = Node(
            name,
            world.now,
            labels=template.labels | ({ZONE: zone} if zone else {}),
            allocatable={"pods": USUAL_POD_COUNT, **template.allocatable},
            taints=template.taints,
        )
        machine = Machine(name, group.name, zone=zone)
        return RecordedMachine(machine, node, world.now, None, devices=template.devices)

    def _join(self, machine: str, name: str, real: RecordedMachine) -> None:
        world, model = self._world, real.node
        if (known := world.state.machines.get(machine)) is None:
            return
        own = (key for key, value in model.labels.items() if value in (UNNAMED, model.name))
        node = Node(
            name,
            world.now,
            labels=model.labels | dict.fromkeys((HOSTNAME, *own), name),
            allocatable=model.allocatable,
            taints=tuple(each for each in model.taints if is_lasting(each, world.state.settings)),
        )
        shapes = (shape for shape in real.node_pods.values() if shape in world.state.shapes)
        node_pods = tuple(Pod(f"{name}/{shape}", shape, world.now, name) for shape in shapes)
        running = replace(known, phase=MachinePhase.RUNNING, node=name)
        self._scheduler.unbind(world.state.pods_on[name])
        world.append(*withdrawn(world.state, name), *published(name, real.devices))
        world.append(NodesChanged((node,)), MachinesChanged((running,)), PodsChanged(node_pods))
