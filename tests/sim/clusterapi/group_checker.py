"""Judges each creation and deletion of a whole group, as it lands."""

from events.provisioning import GroupPhase
from tests.sim.checks.violation import Rule, Violation
from tests.sim.clusterapi.objects import NodeGroup
from tests.sim.kube.storage import key_of

PLURAL = "machinedeployments"
NOTICE_S = 1


class GroupChecker:
    def __init__(self, sim, hardware):
        """`hardware` has the cores and the pool of each template of the catalogue."""
        self.created = {}
        """By key, when each group that Tidemark created, and that still stands, was."""
        self._sim = sim
        self._storage = sim.cluster.storage
        self._hardware = hardware
        self._asked = set()
        self._storage.listeners[PLURAL].append(self._changed)
        sim.database.on_commit.append(self._note_requests)

    def _note_requests(self, _call):
        lifecycles = self._sim.auditor.state.provisioning.lifecycles
        self._asked.update((name, lifecycle.step) for name, lifecycle in lifecycles.items())

    def _changed(self, change):
        item, call = change.new or change.old, self._storage.writer
        if change.old is None and (template := _template_of(item)) in self._hardware:
            cpu, pool = self._hardware[template]
            group = NodeGroup(self._storage, item["kind"], item["metadata"]["name"], cpu, pool)
            self._sim.world.track(group)
        if call and change.old is None:
            self._judge(
                call, "created", item, GroupPhase.CREATING, self._against_creation(call, item)
            )
            self.created[key_of(item)] = self._sim.loop.now
        elif change.new is None:
            if call:
                self._judge(
                    call, "deleted", item, GroupPhase.DELETING, self._against_deletion(item)
                )
            self.created.pop(key_of(item), None)

    def _judge(self, call, verb, item, step, faults):
        name, referee = f"MachineDeployment/{key_of(item)}", self._sim.referee
        if step is GroupPhase.DELETING:
            referee._disrupts(call, name, "deleted the group", name)
        else:
            referee.wrote(call, "created the group", f"created the group {name}")
        unlogged = [] if (name, step) in self._asked else [(Rule.COUNT, "which was never logged")]
        for rule, detail in (*faults, *unlogged):
            self._sim.loop.fail(Violation(rule, f"{call.process} {verb} {name}, {detail}"))

    def _against_creation(self, call, item):
        if any(_template_of(self._storage[PLURAL][k]) == _template_of(item) for k in self.created):
            yield Rule.COUNT, "a second of its machine type"
        # Nothing makes a creation conditional on the others, so only those it could know of count.
        known = [
            t for t in self.created.values() if call.process.ran_since(t, call.sent_at) > NOTICE_S
        ]
        if len(known) >= self._sim.fleet.settings.max_autoprovisioned_node_group_count:
            yield Rule.LIMITS, "past the cap"

    def _against_deletion(self, item):
        if key_of(item) not in self.created:
            yield Rule.LIMITS, "which it did not create"
        prefix = f"{key_of(item)}-"
        if item["spec"]["replicas"] or any(k.startswith(prefix) for k in self._storage["machines"]):
            yield Rule.DRAINED, "which was not empty"


def _template_of(item):
    return item["spec"]["template"]["spec"]["infrastructureRef"]["name"]
