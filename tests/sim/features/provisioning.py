"""A base with a catalogue, pods that only its larger types can hold, and a low cap."""

from math import inf

from msgspec.structs import replace

from services.providers.clusterapi.new_deployment import CATALOGUE
from services.sandbox import manifests
from tests.fakes import builders
from tests.sim.checks.convergence import could_hold, waiting_pods
from tests.sim.checks.violation import Rule
from tests.sim.clusterapi.group_checker import PLURAL, GroupChecker
from tests.sim.features.feature import Feature
from tests.sim.hardware import hardware_of, node_from
from tests.sim.kube.storage import Rejected, key_of
from tests.sim.world import POOL

BASE, OWN_POOL = "base", "elastic"
TYPES = {"tiny": (1, "0.02"), "large": (8, "0.3"), "huge": (16, "0.7")}
POLICY = {"tidemark.dev/autoprovision": "true", "tidemark.dev/autoprovision-empty-time": "30s"}


class Provisioning(Feature):
    worlds = ("clusterapi",)
    writes = (
        "POST machinedeployments",
        "DELETE machinedeployments",
        "group_creation_requested",
        "group_created",
        "group_deletion_requested",
        "group_deleted",
    )

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self.storage = sim.cluster.storage
        self.refusal = None
        """The status with which the API server answers Tidemark's creations."""
        self.group_checker = GroupChecker(
            sim, {name: (cpu, OWN_POOL) for name, (cpu, _) in TYPES.items()}
        )
        self._cap = rng.choice([1, 2, 15])
        sim.fleet.settings = replace(
            sim.fleet.settings, max_autoprovisioned_node_group_count=self._cap
        )
        self._add_base()
        self._guard_creations()
        for name, cpu in (("mite", "500m"), ("whale", "6"), ("kraken", "12")):
            sim.demand.add(name, rng.randint(0, 1), cpu=cpu, pool=OWN_POOL)
        self.faults = {
            self.refuse_creations: 2,
            self.unlabel_type: 1,
            self.copy_created_group: 1,
            self.empty_elastic_pool: 6,
        }

    def refuse_creations(self, _group):
        self.sim.during(
            lambda code: setattr(self, "refusal", code), self.rng.choice([403, 500]), None
        )

    def unlabel_type(self, _group):
        def label(value):
            change = {"metadata": {"labels": {CATALOGUE: value}}}
            self.storage.patch("sandboxmachinetemplates", key, change)

        key = f"default/{self.rng.choice(list(TYPES))}"
        self.sim.during(label, None, BASE)

    def copy_created_group(self, _group):
        """A person's copy bears all of Tidemark's annotations, and stands empty."""
        for key in list(self.group_checker.created)[: "default/copy" not in self.storage[PLURAL]]:
            original = self.storage[PLURAL][key]
            template = original["spec"]["template"]["spec"]["infrastructureRef"]["name"]
            notes = original["metadata"]["annotations"]
            notes = {k: v for k, v in notes.items() if not k.endswith(("/paused", "/removal"))}
            options = {
                "version": self.sim.world.version,
                "template": template,
                "annotations": notes,
            }
            self.storage.create(PLURAL, builders.machine_deployment("copy", **options))

    def empty_elastic_pool(self, _group):
        for name in ("mite", "whale", "kraken"):
            self.sim.demand.scale(name, 0)

    def unmet(self):
        groups = self.sim.world.groups()
        for group in groups:
            is_created = group.name.partition("/")[2] in self.group_checker.created
            if is_created and not (group.count or group.min_size):
                yield Rule.TIDY, f"{group.name} stands empty"
        has_room = sum(g.count for g in groups) < (self.sim.fleet.settings.max_nodes_total or inf)
        if has_room and len(self.group_checker.created) < self._cap:
            yield from ((Rule.CONVERGES, why) for why in self._could_be_served())

    def _could_be_served(self):
        unmade = [
            name for name in TYPES if not any(f"-{name}-" in k for k in self.group_checker.created)
        ]
        for pod in waiting_pods(self.storage):
            for name in unmade:
                if could_hold(self.storage, node_from(hardware_of(self.storage, name)), pod):
                    yield f"{key_of(pod)} does not run, though a group of {name} could be created"

    def _add_base(self):
        world = self.sim.world
        base = world.node_group(world.add_group(BASE, count=0, size=(0, 3), pool=OWN_POOL))
        base.edit(metadata={"annotations": POLICY})
        for name, (cpu, price) in TYPES.items():
            hardware = {"cpu": str(cpu), "labels": {POOL: OWN_POOL}, "publish_capacity": True}
            template = manifests.machine_template(name, version=world.version, **hardware)
            template["metadata"]["labels"] = {CATALOGUE: BASE}
            template["metadata"]["annotations"] = {"tidemark.dev/price": price}
            self.storage.create("sandboxmachinetemplates", template)

    def _guard_creations(self):
        create = self.storage.create

        def admit(plural, item):
            if plural == PLURAL and self.storage.writer and self.refusal:
                raise Rejected(self.refusal, "the admission webhook says no")
            return create(plural, item)

        self.storage.create = admit
