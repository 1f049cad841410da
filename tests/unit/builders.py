"""A cluster on paper: a state that is built by events, as the real one is.

Builders fill in whatever a test leaves unsaid. CPU is in cores and memory in GiB.
"""

from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec
from msgspec.structs import replace

from events import observations as seen
from events import outcomes
from events.apis import ApiStatus, OptionalApi
from events.base import GroupFact
from events.cluster import Budget, DaemonSet, Node, Pod, PodPhase
from events.conditions import objection
from events.devices import DEVICE_SOURCES
from events.entries import Entry
from events.groups import Group, Machine, MachinePhase, Template
from events.intents import GroupAdopted, RemovalRequested
from events.settings import Settings, SettingsChanged
from events.shapes import PodTerm, Requirement, Shape, Spread
from events.state import State
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.decider import Decider
from services.decider.steps import USUAL
from services.disruption.drains import drain_objection
from services.disruption.rules import Method

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
GIB = 2**30
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
SOURCES = ("pods", "nodes", "daemon_sets", "budgets", "groups")


def seconds(amount):
    return timedelta(seconds=amount)


def minutes(amount):
    return timedelta(minutes=amount)


def resources(cpu=0, memory=0, **others):
    amounts = {"cpu": int(cpu * 1000), "memory": int(memory * GIB), **others}
    return {name: amount for name, amount in amounts.items() if amount}


def selector(**labels):
    return tuple(Requirement(key, "In", (value,)) for key, value in labels.items())


def in_zone(*zones):
    return (Requirement(ZONE, "In", zones),)


def near(key, **labels):
    return (PodTerm(key, selector(**labels), ("default",)),)


def spread(key, app, **fields):
    return (Spread(key, selector(app=app), **fields),)


def shape(cpu=1, memory=0, app="web", extra=None, **fields):
    defaults = {"namespace": "default", "labels": {"app": app}, "controller": "ReplicaSet"}
    return Shape(requests=resources(cpu, memory, **(extra or {})), **{**defaults, **fields})


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def reloaded(state):
    """The same state, as a checkpoint would bring it back."""
    return msgspec.json.decode(msgspec.json.encode(state), type=State)


class Cluster:
    def __init__(self, check_cold=True, steps=USUAL, **settings):
        self.state, self.now, self.decider = State(), NOON, Decider(steps)
        self._steps = steps
        self.check_cold = check_cold
        self._numbers = count(1)
        self.append(SettingsChanged(Settings(**settings)), seen.WatcherStarted(SOURCES))
        self.confirm()

    def append(self, *events, basis=None):
        state = self.state
        for event in events:
            if isinstance(event, GroupFact):
                assert objection(state.intents.get(event.group), event) is None
            position = state.position + 1
            state.apply(
                Entry(position, f"t{position}", state.token, self.now, "test", event, basis)
            )

    def confirm(self):
        self.append(seen.ViewConfirmed(dict.fromkeys(SOURCES, self.now)))

    def decide(self):
        """One decision, which must be the same from a cold start."""
        decision = self.decider.decide(self.state, self.now)
        if self.check_cold:
            assert Decider(self._steps).decide(reloaded(self.state), self.now) == decision
        return decision

    def settle(self):
        """Decide and append until there is no more to say. Returns all that was said."""
        said = []
        for _ in range(30):
            if not (events := self.decide().events):
                return said
            self.append(*events)
            said += events
        raise AssertionError(f"the decider reaches no fixed point: {said[-3:]}")

    def wait(self, span):
        """Let time pass under a watcher that is alive, deciding at each deadline."""
        said, end = self.settle(), self.now + span
        while self.now < end:
            wake_at = self.decider.decide(self.state, self.now).wake_at or end
            self.now = min(end, wake_at, self.now + seconds(100))
            self.confirm()
            if self.decider.decide(self.state, self.now).events:
                said += self.settle()
        return said

    def floors(self):
        self.settle()
        return {name: intent.floor for name, intent in self.state.intents.items()}

    def removed(self):
        self.settle()
        return [each.request.node or each.request.machine for each in self.state.removals()]

    def drain_objection(self, node, pods=None, method=Method.SCALE_DOWN):
        """What the actuator would say of draining the node, with its own pods unless given some."""
        state = self.state
        pods = pods or [(pod, state.shape_of(pod)) for pod in state.pods_on[node].values()]
        machine = state.machines.get(node, Machine(node, "", node=node))
        return drain_objection(ClusterState(state, Clock(self.now)), machine, method, pods)

    def group(self, name="a", nodes=0, cpu=4, memory=16, labels=None, taints=(), **fields):
        """An adopted group, and the names of its nodes."""
        allocatable = resources(cpu, memory, pods=110, **fields.pop("extra", {}))
        template = Template(allocatable, {"group": name, **(labels or {})}, taints)
        defaults = {"min_size": 0, "max_size": 100, "count": nodes, "template": template}
        group = Group(name, **{**defaults, **fields})
        self.append(seen.GroupsChanged((group,)), GroupAdopted(name, group.count))
        return [self.join(self.machine(name)) for _ in range(nodes)]

    def machine(self, group="a", **fields):
        name = f"{group}-{next(self._numbers)}"
        machine = Machine(name, group, **{"phase": MachinePhase.COMING, **fields})
        self.append(seen.MachinesChanged((machine,)))
        return name

    def join(self, machine, **fields):
        """Give a machine a node of the same name, as its group declares it unless told."""
        template = self.state.groups[self.state.machines[machine].group].template
        declared = {key: getattr(template, key) for key in ("allocatable", "labels", "taints")}
        self.node(machine, **{**declared, **fields})
        self.change("machines", machine, phase=MachinePhase.RUNNING, node=machine)
        return machine

    def node(self, name, labels=None, **fields):
        defaults = {"created": self.now, "allocatable": resources(4, 16, pods=110)}
        node = Node(name, labels={HOST: name, **(labels or {})}, **{**defaults, **fields})
        self.append(seen.NodesChanged((node,)))
        return name

    def pods(self, pod_shape=None, count=1, on="", **fields):
        """Pods that are bound to a node or, with none, that the scheduler has given up on."""
        pod_shape = pod_shape or shape()
        name = pod_shape.name
        fields = {"phase": PodPhase.BOUND if on else PodPhase.UNSCHEDULABLE, **fields}
        pods = tuple(
            Pod(f"{pod_shape.namespace}/pod-{next(self._numbers)}", name, self.now, on, **fields)
            for _ in range(count)
        )
        self.append(seen.ShapesChanged((seen.NamedShape(name, pod_shape),)), seen.PodsChanged(pods))
        return [pod.name for pod in pods]

    def bind(self, pod, node):
        self.change("pods", pod, node=node, phase=PodPhase.BOUND)

    def daemon_set(self, pod_shape, name="default/agent", **fields):
        pod_shape = replace(pod_shape, controller="DaemonSet", daemon_set=name)
        self.put("daemon_sets", DaemonSet(name, pod_shape, **fields))
        return pod_shape

    def budget(self, allowed, name="default/budget", **labels):
        self.put("budgets", Budget(name, selector(**labels), allowed))

    def put(self, table, *facts):
        self.append(_CHANGES[table](facts))
        if table in DEVICE_SOURCES and table not in self.state.apis:
            self.put("apis", *(OptionalApi(name, ApiStatus.SERVED) for name in DEVICE_SOURCES))

    def change(self, table, name, **fields):
        self.put(table, replace(getattr(self.state, table)[name], **fields))

    def drop(self, table, *names):
        self.append(_CHANGES[table](gone=names))

    def resize(self, group="a", refusal=""):
        """Write a group's desired count, as the actuator would."""
        intent, write = self.state.intents[group], f"w{next(self._numbers)}"
        self.append(
            outcomes.ResizeSent(group, write, intent.count, intent.desired),
            outcomes.ResizeSettled(group, write, not refusal, refusal),
        )
        if not refusal:
            self.change("groups", group, count=intent.desired)

    def request_removal(self, machine, payer, reason):
        group, node = self.state.machines[machine].group, self.state.machines[machine].node
        request = RemovalRequested(
            group, f"r{next(self._numbers)}", machine, "", node, payer, reason
        )
        self.append(request)
        return request

    def delete(self, request, lowered=True):
        """Take a removal as far as the provider's word that the machine is going."""
        group, name = request.group, request.id
        before = self.state.intents[group].count
        self.append(
            outcomes.RemovalConfirmed(group, name),
            outcomes.NodeTainted(group, name),
            outcomes.DrainStarted(group, name, ()),
            outcomes.NodeDrained(group, name),
            outcomes.DeletionSent(group, name, before, before - lowered),
            outcomes.MachineDeleted(group, name, lowered),
        )


_CHANGES = {kind.table: kind for kind in seen.Observation.__args__ if hasattr(kind, "table")}
