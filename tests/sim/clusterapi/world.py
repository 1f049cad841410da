"""Node groups on Cluster API, and what goes wrong with them."""

from msgspec.structs import replace

from services.policies import KEYS
from services.providers.clusterapi import connect
from services.providers.clusterapi.origin import MACHINE_TYPE, MADE_FROM
from services.roller_coordinator.requests import abort_roll
from services.sandbox import manifests
from services.sandbox.clusterapi import Behaviour, api
from tests.fakes.clusterapi import ClusterApiWithVariants
from tests.sim.checks.violation import Rule, Violation
from tests.sim.cluster import fork
from tests.sim.clusterapi.objects import NodeGroup
from tests.sim.clusterapi.witness import Witness
from tests.sim.kube.storage import is_deleting, key_of
from tests.sim.people import Operator
from tests.sim.world import POOL, GroupView

LASTING = {f"tidemark.dev/{key}" for key in (*KEYS, "price", "paused", "devices")} | {
    MADE_FROM,
    MACHINE_TYPE,
}
"""Settings, and the record of where a group came from. They are no marks of a removal."""
KINDS = ("Cluster", "MachineDeployment", "MachineSet", "MachinePool", "Machine")


class ClusterApiWorld:
    writes = ("PATCH machinedeployments", "PATCH machines", "DELETE machines", "PATCH scale")
    api_group, versions, kinds = api.GROUP, ("v1beta1", "v1beta2"), KINDS
    sorts = (
        *[("MachineDeployment", "")] * 9,
        *[("MachineDeployment", "rancher")] * 3,
        *[("MachineSet", ""), ("MachinePool", api.AZURE_POOL_KIND)] * 2,
        ("MachinePool", api.AWS_POOL_KIND),
    )

    def __init__(self, sim):
        self._sim = sim
        self._rng = rng = fork(sim.rng)
        self._storage = sim.cluster.storage
        self._groups = {}
        self._witnesses = []
        self.version = rng.choice(self.versions)
        self._usual = Behaviour(
            reconcile_lag_s=rng.choice([0.05, 1]),
            boot_s=rng.choice([3, 40]),
            reconcile_interval_s=rng.choice([0, 1]),
            kubelet_suffix=rng.choice(["", "", "-eks-4f2d1c9"]),
        )
        self._controllers = ClusterApiWithVariants(
            sim.cluster.kube,
            version=self.version,
            group=self.api_group,
            now=sim.cluster.now,
            rng=fork(rng),
            behaviour=self._usual,
            on_deletion=lambda deletion: [witness.saw(deletion) for witness in self._witnesses],
        )
        self._install()
        self._operator = Operator(sim, fork(rng))
        self.faults = {
            self.roll_out: 4,
            self.pause: 2,
            self.pause_cluster: 1,
            self.edit_count: 4,
            self.edit_bounds: 1,
            self.remediate: 3,
            self.break_boot: 3,
            self.lag_machine_cache: 3,
            self.write_statuses: 3,
            self.retire_version: 1,
            self._operator.command_roll: 3,
            self._operator.claim: 1,
        }

    def populate(self):
        fleet = self._sim.fleet
        fleet.settings = replace(fleet.settings, max_nodes_total=self._rng.choice([0, 0, 0, 6]))
        rng = self._rng
        for name in ("red", "green", "blue")[: rng.randint(1, 3)]:
            kind, variant = rng.choice(self.sorts)
            self.add_group(
                name,
                kind=kind,
                count=rng.randint(0, 3),
                size=(rng.choice([0, 0, 1]), rng.randint(3, 7)),
                cpu=rng.choice([2, 4]),
                pool=rng.choice(["general", "general", "batch", "gpu"]),
                has_machines=kind != "MachinePool" or rng.random() < 0.75,
                variant=variant,
            )

    def add_group(
        self,
        name,
        count,
        size=(0, 6),
        kind="MachineDeployment",
        cpu=4,
        pool="general",
        has_machines=True,
        variant="",
    ):
        variant = variant or {"MachinePool": api.AZURE_POOL_KIND}.get(kind, "")
        group = NodeGroup(self._storage, kind, name, cpu, pool, has_machines, variant)
        hardware = {"cpu": str(cpu), "labels": {POOL: pool}, "taints": group.taints}
        common = {"name": name, "version": self.version}
        self._create(manifests.machine_template(**common, **hardware, pool_machines=has_machines))
        declared = manifests.capacity_annotations(**hardware)
        self._create(
            self._manifest(group, **common, replicas=count, size=size, annotations=declared)
        )
        self.track(group)
        return group.name

    def _manifest(self, group, **options):
        labels = {api.RANCHER_POOL: group.short_name} if group.variant == "rancher" else None
        made = manifests.node_group(
            group.kind, machine_labels=labels, pool_kind=group.variant, **options
        )
        if group.variant == "rancher":
            made["spec"]["deletion"] = {"order": "Oldest"}
        return made

    def track(self, group):
        if group.name not in self._groups:
            self._groups[group.name] = group
            self._witnesses.append(Witness(self._storage, self._sim.referee, group))

    def node_group(self, name):
        return self._groups[name]

    def provider(self, _process):
        return connect

    def groups(self):
        return [
            GroupView(
                name, g.count, *g.bounds, g.nodes(), g.cpu * 1000, {POOL: g.pool}, g.taints,
                shrinks=g.shrinks,
            )
            for name, g in self._groups.items() if g.exists
        ]  # fmt: skip

    def heal(self):
        for group in self._groups.values():
            # A roll of Tidemark's that is paused, or waits for a pinned pod, rightly never ends.
            self._sim.loop.after(300, self._operator.ask, group.name, abort_roll)
            # A broken Machine stops a rollout, which stops Tidemark: only a health check helps.
            if group.is_rolling():
                self._controllers.configure(group.key, remediate_after_s=90)

    def leftovers(self):
        return [
            f"{mark} on {key}"
            for kind in KINDS
            for key, item in self._storage[f"{kind.lower()}s"].items()
            for field in ("annotations", "finalizers")
            for mark in item["metadata"].get(field, ())
            if ("tidemark.dev/" in mark.removeprefix("sandbox.tidemark") and mark not in LASTING)
            or mark.endswith("/delete-machine")
        ]

    def roll_out(self, name):
        """A new version or, now and then, a return to one that an old MachineSet has."""
        group = self._groups[name]
        if group.kind == "MachineDeployment" and group.exists:
            version = f"v1.34.{self._rng.randint(0, 3) if group.is_rolling() else self._fresh()}"
            group.edit(spec={"template": {"spec": {"version": version}}})

    def pause(self, name):
        def annotate(value):
            self._groups[name].edit(metadata={"annotations": {api.PAUSED: value}})

        self._sim.during(annotate, "", None)

    def pause_cluster(self, _name):
        def set_paused(paused):
            self._storage.patch("clusters", "default/sandbox", {"spec": {"paused": paused}})

        self._sim.during(set_paused, True, False)

    def edit_count(self, name):
        group = self._groups[name]
        if group.exists:
            change = self._rng.choice([-2, -1, -1, 1, 1, 2])
            count = max(0, group.count + change)
            self._controllers.rancher.set_quantity(group.key, count)
            group.edit(spec={"replicas": count})

    def edit_bounds(self, name):
        bounds = {api.MIN_SIZE: self._rng.randint(0, 2), api.MAX_SIZE: self._rng.randint(2, 7)}
        group = self._groups[name]
        group.edit(metadata={"annotations": {group.spelled(k): str(v) for k, v in bounds.items()}})

    def remediate(self, name):
        if alive := [m for m in self._groups[name].members("machines") if not is_deleting(m)]:
            self._sim.loop.spawn(self._controllers.remediate(key_of(self._rng.choice(alive))))

    def break_boot(self, name):
        ways = {
            "never_boots": True,
            "failure_message": "no capacity",
            "preflight_blocked": True,
            "launch_reason": "InstanceProvisionFailed",
        }
        self._misbehave(name, *self._rng.choice(list(ways.items())))

    def configure(self, name, **behaviour):
        self._controllers.configure(self._groups[name].key, **behaviour)

    def lag_machine_cache(self, name):
        self._misbehave(name, "machine_cache_lag_s", self._rng.choice([2, 8, 20]))

    def write_statuses(self, name):
        """At once, which may be just before a write of Tidemark's, and then for a while."""
        self.touch_statuses(name)
        self._misbehave(name, "status_write_s", 5)

    def touch_statuses(self, name):
        group, change = self._groups[name], {"status": {"revision": self._storage.version}}
        group.edit(**change)
        for machine in group.members("machines"):
            self._storage.patch("machines", key_of(machine), change)

    def retire_version(self, _name):
        """An upgrade: the versions that Tidemark discovered go, and others take their place."""
        server, names = self._sim.cluster.server, self._controllers.api
        for own in (names.api_version, names.templates.api_version):
            served = server.kinds.pop(own)
            for old in [each for each in server.kinds if each.startswith(f"{own}-")]:
                server.retired.add(old)
                del server.kinds[old]
            # The first is preferred. The last is only for the simulated controllers.
            server.kinds |= {f"{own}-{len(server.retired)}": served, own: served}
        self._sim.cluster.network.break_watches("cut")

    def _rancher_reset(self, key):
        self._sim.loop.fail(Violation(Rule.COUNT, f"Rancher never learned of the count of {key}"))

    def _misbehave(self, name, field, value):
        def configure(value):
            self.configure(name, **{field: value})

        self._sim.during(configure, value, getattr(self._usual, field), longest_s=600)

    def _fresh(self):
        return len(self._storage["machinesets"])

    def _install(self):
        names, kinds = self._controllers.api, self._sim.cluster.server.kinds
        kinds[names.api_version] = {f"{kind.lower()}s": kind for kind in self.kinds}
        kinds[names.templates.api_version] = {names.templates.plural: api.TEMPLATE_KIND}
        self.retire_version(None)
        self._sim.cluster.server.scale_webhooks.append(self._controllers.rancher.admit_scale)
        self._controllers.rancher.on_reset.append(self._rancher_reset)
        self._create(manifests.cluster(version=self.version))
        self._sim.loop.spawn(self._controllers.run())

    def _create(self, manifest):
        self._storage.create(manifests.resource_of(manifest).plural, manifest)
