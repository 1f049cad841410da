"""The life of groups and machines. A cloud's fake adds its API, and overrides what differs."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import contextmanager

from services.sandbox.api_faults import AnswerLost, ApiFaults
from services.sandbox.nodes import Nodes, Registration
from tests.fakes.cloud.model import Cause, Ending, Launches, Pace

ZONE = "topology.kubernetes.io/zone"


class FakeCloud(ABC):
    """With no `kube`, machines register no Nodes. `pods_on` names a node's undrained pods.

    Make every change through `set_count`, `end`, `change` and `later`. The simulator's witness
    sees only those.
    """

    writes = ()
    """Each name that `write_in` can return."""
    disk_zone = ZONE
    """The label under which the cloud's storage driver repeats a node's zone."""
    zones = ("zone-a", "zone-b", "zone-c")
    rolls = True
    """Whether its provider can tell outdated machines, and reads `tags`."""
    retries_launches = False
    counts_excess = False
    """Whether its provider counts the machines that stay beyond the group's size."""
    nodes = Nodes

    def __init__(self, kube=None, *, now, rng, pods_on=lambda _: (), pace=None, loop=None):
        self.now, self.rng, self.pace = now, rng, pace or Pace()
        self.loop = loop or asyncio.get_running_loop()
        self.api_faults = ApiFaults()
        self.groups = {}
        self.endings = []
        self.sent = []
        """The kinds of Tidemark's writes, in order."""
        self.caller = None
        """Whose call is taking effect. None for the cloud itself, and for people."""
        self.on_count, self.on_join, self.on_end, self.on_change = [], [], [], []
        self._pods_on = pods_on
        self._nodes = self.nodes(kube, now, self.loop) if kube else None

    @abstractmethod
    def new_group(self, short_name, **fields):
        """A `FakeGroup` that the provider will discover. `fields` are the dataclass's."""

    @abstractmethod
    def new_machine(self, group, zone):
        """A `FakeMachine`, with the name, node and provider ID that the cloud would give it."""

    @abstractmethod
    def write_in(self, request):
        """Which of `writes` the request is, or "" for a read."""

    @abstractmethod
    def answer(self, request):
        """Act on a request and return the reply. It may consult `api_faults` and `throttles`."""

    @abstractmethod
    def provider(self, transport, context):
        """The real provider, calling `await transport.send(request)`, with `pace.lag_s`."""

    @abstractmethod
    def served(self, folder):
        """An async context: the fake on loopback, as the flags and variables that lead to it."""

    def veto_of(self, group):
        """Why Tidemark may remove nothing from the group now, or None."""
        return "the cloud's own rollout runs" if group.rolling else None

    def registration(self, group, zone, provider_id=""):
        capacity = {"cpu": str(group.cores), "memory": f"{group.memory_mib}Mi"}
        labels = {ZONE: zone, self.disk_zone: zone} | group.labels
        return Registration(provider_id, capacity, labels, group.taints)

    async def run(self):
        await (self._nodes.run() if self._nodes else asyncio.Event().wait())

    async def send(self, request):
        """The fake is its own transport, where nothing stands in between."""
        return self.serve(request)

    def serve(self, request):
        if write := self.write_in(request):
            self.sent.append(write)
        reply = self.answer(request)
        if write and self.api_faults.lost and self.rng.random() < self.api_faults.lost:
            raise AnswerLost(f"the cloud did not answer {write}")
        return reply

    def throttles(self):
        return bool(self.api_faults.throttled) and self.rng.random() < self.api_faults.throttled

    def add_group(self, short_name, desired=0, **fields):
        """A group whose machines have joined already."""
        group = self.new_group(short_name, desired=desired, **{"zones": self.zones[:1], **fields})
        self.groups[group.name] = group
        for _ in range(desired):
            machine = self._admit(self.new_machine(group, self.emptiest_zone(group)))
            machine.running = True
            self._join(machine)
        self.change(group)
        return group

    def change(self, group, **fields):
        """Call it with no fields after changing one of the group's machines."""
        for name, value in fields.items():
            assert hasattr(group, name), name
            setattr(group, name, value)
        for listener in self.on_change:
            listener(group)

    def set_count(self, group, count):
        """If machines go with a lower count, `end` them first."""
        before, group.desired = group.desired, count
        for listener in self.on_count if count != before else ():
            listener(group, before)
        self.change(group)
        self.later(self.pace.react_s, self.reconcile, group)

    def release(self, group):
        """Give the group a new template, which outdates its machines."""
        self.change(group, revision=group.revision + 1)

    def roll_out(self, group, step_s=None):
        """The cloud replaces each machine, undrained. With no `step_s`, it never gets anywhere."""
        self.change(group, revision=group.revision + 1, rolling=True)
        if step_s is not None:
            self.later(step_s, self._roll_on, group, step_s)

    def guards(self, write, group):
        """Whether the write carries a precondition, so that no race excuses it."""
        return False

    def reconcile(self, group):
        while len(group.counted) < group.desired:
            self.launch(self.new_machine(group, self.emptiest_zone(group)))
        while len(group.counted) > group.desired and (victim := self.victim(group)):
            self.end(victim, Cause.CHOSEN)

    def emptiest_zone(self, group):
        sizes = Counter(each.zone for each in group.counted)
        return min(group.zones, key=sizes.__getitem__)

    def victim(self, group):
        """The worst choice that a cloud could make: the oldest machine."""
        return next((each for each in group.counted if not each.protected), None)

    def launch(self, machine):
        self._admit(machine)
        self._attempt(machine)

    def end(self, machine, cause):
        """The count stays, so the machine is replaced unless `set_count` follows."""
        machine.going = True
        machine.life += 1
        self.note_ending(machine, cause)
        self._step(self.pace.shutdown_s, self.leave, machine)
        self._step(self.pace.unlist_s, self._unlist, machine)
        self.later(self.pace.react_s, self.reconcile, machine.group)

    def note_ending(self, machine, cause):
        ending = Ending(machine, cause, list(self._pods_on(machine.node)))
        self.endings.append(ending)
        for listener in self.on_end:
            listener(ending)
        self.change(machine.group)

    def leave(self, machine):
        machine.running = machine.joined = False
        if self._nodes:
            self._nodes.follow(machine.node, None)
        self.change(machine.group)

    def later(self, delay_s, action, *arguments):
        """What a call sets off, such as a long-running operation, is still its caller's doing."""

        def act(caller=self.caller):
            with self.called_by(caller):
                action(*arguments)

        self.loop.call_later(delay_s, act)

    @contextmanager
    def called_by(self, caller):
        before, self.caller = self.caller, caller
        try:
            yield
        finally:
            self.caller = before

    def _admit(self, machine):
        machine.revision = machine.group.revision
        machine.group.machines[machine.name] = machine
        return machine

    def _attempt(self, machine):
        launches = machine.group.launches
        if launches in (Launches.STOCK_OUT, Launches.OVER_QUOTA):
            self._step(self.pace.react_s, self._fail, machine, launches)
        else:
            machine.error = None
            self._step(self.pace.running_s, self._start, machine)
            if launches is not Launches.NEVER_JOIN:
                self._step(self.pace.join_s, self._join, machine)
        self.change(machine.group)

    def _fail(self, machine, error):
        machine.error = error
        if self.retries_launches:
            self._step(self.pace.retry_s, self._attempt, machine)
        self.change(machine.group)

    def _start(self, machine):
        machine.running = True
        self.change(machine.group)

    def _join(self, machine):
        machine.joined = True
        for listener in self.on_join:
            listener(machine)
        if self._nodes:
            registration = self.registration(machine.group, machine.zone, machine.provider_id)
            self._nodes.follow(machine.node, registration)

    def _unlist(self, machine):
        del machine.group.machines[machine.name]
        self.change(machine.group)

    def _step(self, delay_s, action, machine, *arguments):
        life = machine.life
        self.later(delay_s, lambda: machine.life == life and action(machine, *arguments))

    def _roll_on(self, group, step_s):
        if old := [each for each in group.outdated if not each.protected]:
            self.end(old[0], Cause.LOST)
            self.later(step_s, self._roll_on, group, step_s)
        else:
            self.change(group, rolling=False)
