"""A CapacityBuffer and a CapacityQuota, each on the nodes of one pool."""

from msgspec.structs import replace

from events.intents import FloorRaised
from events.reasons import BuffersShort, PodsPending
from services.sandbox import manifests
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.optional_apis import OptionalApiFeature
from tests.sim.kube.pods import labels_of
from tests.sim.world import POOL

KINDS = {"capacitybuffers": "CapacityBuffer", "capacityquotas": "CapacityQuota"}
POD_MILLICORES = 1200
NO_LIMIT = 100


class Capacity(OptionalApiFeature):
    def __init__(self, sim, rng):
        super().__init__(sim, rng, "autoscaling.x-k8s.io/v1beta1", KINDS)
        kinds, fleet = sim.cluster.server.kinds, sim.fleet
        kinds["v1"] = kinds["v1"] | {
            "podtemplates": "PodTemplate",
            "resourcequotas": "ResourceQuota",
        }
        fleet.settings = replace(
            fleet.settings,
            capacity_buffer_controller_enabled=True,
            capacity_buffer_pod_injection_enabled=True,
            capacity_quotas_enabled=True,
        )
        group = rng.choice(sim.world.groups())
        self._group, self._pool = group.name, group.labels[POOL]
        self._pod = manifests.pod(
            "chunk",
            cpu=f"{POD_MILLICORES}m",
            node_selector={POOL: self._pool},
            tolerations=[{"key": self._pool, "operator": "Exists"}],
        )
        self._put("podtemplates", "default/chunk", template={"spec": self._pod["spec"]})
        self._replicas, self._judged, self._logged = 0, 0, (None, 0)
        sim.database.on_commit.append(self._judge_raises)
        self.faults |= {self.edit_buffer: 3, self.edit_quota: 3}

    def begin(self):
        self.edit_buffer(None)
        self.edit_quota(None)

    def edit_buffer(self, _group):
        self.keep(self.rng.choice([0, 1, 3, 6]))

    def edit_quota(self, _group):
        self.limit(self.rng.choice([1, 2, 4, NO_LIMIT]))

    def keep(self, replicas):
        self._replicas = replicas
        spec = {"podTemplateRef": {"name": "chunk"}, "replicas": replicas}
        self._put("capacitybuffers", "default/spare", spec=spec)

    def limit(self, nodes):
        spec = {
            "selector": {"matchLabels": {POOL: self._pool}},
            "limits": {"resources": {"nodes": nodes}},
        }
        self._put("capacityquotas", "cap", spec=spec)

    def heal(self):
        self.set_installed(True)
        self.limit(NO_LIMIT)
        self.keep(self.rng.choice([0, 1, 3]))

    def keeps_empty(self, group, node):
        slots = self._slots()
        return node in slots and sum(slots.values()) - slots[node] < self._replicas

    def unmet(self):
        groups, most = self.sim.world.groups(), self.sim.fleet.settings.max_nodes_total
        group, slots = next(each for each in groups if each.name == self._group), self._slots()
        is_full = group.count >= group.max_size or 0 < most <= sum(each.count for each in groups)
        if sum(slots.values()) < self._replicas and not is_full:
            yield Rule.CONVERGES, f"the buffer of {self._replicas} has room for only {slots}"
        buffer = self.storage["capacitybuffers"]["default/spare"].get("status", {})
        used = self.storage["capacityquotas"]["cap"].get("status", {}).get("used")
        if (buffer.get("replicas"), used) != (
            self._replicas,
            {"resources": {"nodes": str(len(slots))}},
        ):
            yield Rule.CONVERGES, f"a status is out of date: {buffer}, {used}"

    def _slots(self):
        snapshot = self.sim.cluster.scheduler.snapshot()
        return {
            name: 0
            if snapshot.refusal(self._pod, name)
            else snapshot.free(name, "cpu") // POD_MILLICORES
            for name, node in snapshot.nodes.items()
            if labels_of(node).get(POOL) == self._pool
        }

    def _put(self, plural, key, **fields):
        namespace, _, name = key.rpartition("/")
        if key in self.storage[plural]:
            self.storage.patch(plural, key, fields)
        elif self.is_installed or plural not in KINDS:
            self.storage.create(
                plural, {"metadata": {"name": name, "namespace": namespace}, **fields}
            )

    def _judge_raises(self, _call):
        """Tidemark answers for a quota from when it is in the log. Others may add machines too."""
        state, entries = self.sim.auditor.state, self.sim.auditor.entries
        quota = state.capacity_quotas.get("cap")
        if quota != self._logged[0] or self._judged > state.position:
            self._logged = quota, state.position
        for entry in entries[self._judged :] if quota else ():
            event = entry.event
            if isinstance(event, FloorRaised) and event.group == self._group:
                is_bought = any(isinstance(r, PodsPending | BuffersShort) for r in event.reasons)
                if (
                    is_bought
                    and entry.basis.position >= self._logged[1]
                    and event.after > quota.limits["nodes"]
                ):
                    self.sim.loop.fail(Violation(Rule.LIMITS, f"{event} exceeds {quota}"))
        self._judged = state.position
