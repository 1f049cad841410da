"""Carries Tidemark's calls to a `FakeCloud`, and tells the referee what they did.

A write with no precondition can lose two races: to a change that its last read could not show,
and by landing long after it was sent. Such a write is counted, and must be repaired, but is no
violation.
"""

from collections import defaultdict
from dataclasses import dataclass

from events.intents import NOBODY
from services.common.errors import Unavailable
from tests.fakes.cloud import Cause
from tests.sim.checks.violation import Rule, Violation
from tests.sim.process import Call, Link, Process

LATE_S = 3


@dataclass
class Transport:
    witness: "Witness"
    process: Process

    async def send(self, request):
        witness = self.witness
        write = witness.cloud.write_in(request)
        return await self.process.call(
            witness.link, lambda call: witness.serve(call, request), write
        )


@dataclass(frozen=True)
class Caller:
    call: Call
    is_late: bool


class Witness:
    def __init__(self, sim, cloud):
        self.link = Link("the cloud", Unavailable)
        self.cloud = cloud
        self._sim, self._referee = sim, sim.referee
        self._changed_at = defaultdict(dict)
        """By group and by process, or None for anyone else: its last change to the group."""
        self._shapes = {}
        self._vetoed_since = {}
        self._replaced = set()
        """Machines whose deletion was logged as a replacement, even if a restore has lost that."""
        sim.database.on_commit.append(self._committed)
        cloud.on_count.append(self._counted)
        cloud.on_join.append(lambda machine: sim.referee.node_is_new(machine.node))
        cloud.on_end.append(self._ended)
        cloud.on_change.append(self._changed)

    def serve(self, call, request):
        if call.write:
            self._referee.wrote(call, call.write, f"sent {call.write}: {request}")
        with self.cloud.called_by(Caller(call, self._sim.loop.now - call.sent_at > LATE_S)):
            return self.cloud.serve(request)

    def _counted(self, group, before):
        if call := self._answerable(group):
            if self.cloud.counts_excess and group.desired > before:
                before = max(before, len(group.counted))
            excess = max(0, len(group.counted) - before)
            joined = sum(each.joined for each in group.counted) - excess
            bounds = group.min_size - self._must_dip(group), group.max_size
            self._referee.count_written(call, group.name, before, group.desired, bounds, joined)
        self._note_change(group)

    def _must_dip(self, group):
        """Where every deletion lowers the count, a replacement takes it under its minimum by 1."""
        return any(each.going and each.name in self._replaced for each in group.machines.values())

    def _committed(self, _call):
        intents = self._sim.auditor.state.intents.values()
        requests = (each.request for intent in intents for each in intent.deleting)
        self._replaced.update(it.machine for it in requests if it.payer == NOBODY or not it.node)

    def _ended(self, ending):
        machine, group = ending.machine, ending.machine.group
        self._sim.trace(f"{machine.name} ends: {ending.cause.name} {ending.pods or ''}")
        call = self._answerable(group)
        if call and ending.cause is Cause.NAMED:
            if machine.protected:
                detail = f"{call.process} deleted {machine.name}, which an operator protects"
                self._sim.loop.fail(Violation(Rule.VETO, detail))
            # Capacity that never became a machine may be withdrawn under any hold.
            if machine.running or machine.joined:
                self._referee.machine_deleted(call, group.name, machine.node)
        elif call and ending.cause is Cause.CHOSEN:
            self._referee.machine_lost(call, machine.node)
        self._note_change(group)

    def _answerable(self, group):
        """The call of Tidemark's that is taking effect, unless it lost a race."""
        if (caller := self.cloud.caller) is None:
            return None
        call = caller.call
        others = (at for by, at in self._changed_at[group.name].items() if by is not call.process)
        blind_s = self.cloud.pace.lag_s + LATE_S
        raced = caller.is_late or any(not self._referee.knew(call, at + blind_s) for at in others)
        if raced and not self.cloud.guards(call.write, group):
            self._referee.tally["races with no precondition"] += 1
            return None
        return call

    def _note_change(self, group):
        caller = self.cloud.caller
        by = caller.call.process if caller and not caller.is_late else None
        self._changed_at[group.name][by] = self._sim.loop.now

    def _changed(self, group):
        name, now = group.name, self._sim.loop.now
        protected = [each.name for each in group.machines.values() if each.protected]
        shape = group.min_size, group.max_size, protected
        if self._shapes.setdefault(name, shape) != shape:
            self._shapes[name], self._changed_at[name][None] = shape, now
        if (why := self.cloud.veto_of(group)) is None:
            self._vetoed_since.pop(name, None)
            self._referee.veto_is(name, None)
        elif name not in self._vetoed_since:
            self._vetoed_since[name] = self._changed_at[name][None] = now
            self._sim.loop.after(self.cloud.pace.lag_s, self._veto_shows, name, now, why)

    def _veto_shows(self, name, since, why):
        if self._vetoed_since.get(name) == since:
            self._referee.veto_is(name, why)
