"""A gRPC server of each kind, in either wire form, with writes that outlast their deadlines."""

from dataclasses import replace

from services.providers.externalgrpc.config import LAG_S, WRITE_TIMEOUT_S
from services.providers.externalgrpc.messages import request_class
from tests.fakes.externalgrpc import BLOCKING, CACHING, FRESH, FakeServer
from tests.sim.checks.violation import Rule, Violation
from tests.sim.cloud.rolls import roll_tags
from tests.sim.cloud.world import CloudWorld


class GrpcWorld(CloudWorld):
    fake = FakeServer

    def __init__(self, sim):
        super().__init__(sim)
        self._confused = set()
        cloud, rng = self.cloud, self.rng
        cloud.kind, cloud.is_old = rng.choice([CACHING, FRESH, BLOCKING]), rng.random() < 0.5
        cloud.pace = replace(cloud.pace, lag_s=rng.choice([15, LAG_S]))
        cloud.api_faults.stale_s = 0 if cloud.kind is FRESH else cloud.pace.lag_s
        self._serve, self.witness.serve = self.witness.serve, self._serve_one_at_a_time
        self.faults |= {
            self.slow_writes: 4,
            self.fail_after_writing: 2,
            self.break_group: 1,
            self.leave_group_out: 1,
            self._operator.command_roll: 4,
        }

    def draw_fields(self):
        return {"tags": roll_tags(self.rng) if self.rng.random() < 0.7 else {}}

    def edit_count(self, name):
        """An edit can pass for the write that Tidemark is waiting for."""
        if self.cloud.running[name]:
            self._confused.add(name)
        super().edit_count(name)

    def slow_writes(self, _name):
        self._set("write_s", self.rng.choice([10, 60, WRITE_TIMEOUT_S - 5]), 0)

    def fail_after_writing(self, _name):
        self._set("fails_after_writing", True, False)

    def break_group(self, name):
        self._set("broken", {name}, set())

    def leave_group_out(self, name):
        self._set("unlisted", {name}, set(), longest_s=self.cloud.pace.lag_s)

    def _rescue(self, name):
        """A server deletes nothing at a group's minimum, so a person lowers that."""
        super()._rescue(name)
        group, intent = self.cloud.groups[name], self.sim.auditor.state.intents.get(name)
        nodes = self.sim.cluster.storage["nodes"]
        has_work = (intent and intent.roll) or any(each.node not in nodes for each in group.counted)
        if has_work and 0 < group.desired <= group.min_size:
            self.cloud.change(group, min_size=0)
            self.sim.allow_time()

    def _set(self, field, value, usual, longest_s=400):
        self.sim.during(lambda value: setattr(self.cloud, field, value), value, usual, longest_s)

    def _serve_one_at_a_time(self, call, request):
        """The witness would excuse a delta that is sent twice as a race between two processes."""
        if call.write:
            group = request_class(request.call).FromString(request.body).id
            if not self.cloud.running[group]:
                self._confused.discard(group)
            elif group not in self._confused:
                detail = f"{call.process} wrote to {group} while an earlier write was running"
                self.sim.loop.fail(Violation(Rule.COUNT, detail))
        return self._serve(call, request)
