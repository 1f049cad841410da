"""Groups whose GPUs a DRA driver publishes late, and workloads that claim them."""

from events.entries import encode
from services.sandbox import gpus
from services.sandbox.gpus import Gpus
from tests.sim.checks.violation import Rule
from tests.sim.features.feature import Feature
from tests.sim.hardware import TEMPLATES as MACHINE_TEMPLATES
from tests.sim.kube import devices
from tests.sim.kube.devices import DEVICE_CLAIMS, SLICES, TEMPLATES
from tests.sim.kube.storage import merge

SECRET = "licence-0f3a9"
_CONFIG = [{"opaque": {"driver": gpus.DRIVER, "parameters": {"key": SECRET}}}]


def install_driver(sim):
    storage = sim.cluster.storage
    sim.cluster.server.kinds[devices.API] = devices.KINDS
    storage.create("deviceclasses", gpus.device_class())
    devices.ClaimController(storage)
    return devices.GpuDriver(storage)


def add_gpu_group(sim, name, hardware, declared, count=0, size=(0, 4)):
    group = sim.world.add_group(name, count=count, size=size)
    labels = {devices.GPUS_LABEL: f"{hardware.count}.{hardware.model}"}
    change = {"spec": {"template": {"spec": {"labels": labels}}}}
    sim.cluster.storage.patch(MACHINE_TEMPLATES, f"default/{name}", change)
    sim.world.node_group(group).edit(metadata={"annotations": declared})
    return group


def add_claimant(sim, source):
    """A workload of no pods yet, named like this ResourceClaim or ResourceClaimTemplate."""
    name, is_shared = source["metadata"]["name"], source["kind"] == "ResourceClaim"
    spec = {"devices": {"config": _CONFIG}}
    source = merge(source, {"spec": spec if is_shared else {"spec": spec}})
    sim.cluster.storage.create(DEVICE_CLAIMS if is_shared else TEMPLATES, source)
    sim.demand.add(name, 0, cpu="100m")
    sim.demand.amend(name, gpus.claiming(source))
    return name


class Devices(Feature):
    worlds = ("clusterapi",)

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self._storage, self._driver = sim.cluster.storage, install_driver(sim)
        small, large = Gpus(2, "small"), Gpus(4, "large")
        add_gpu_group(sim, "small-gpus", small, small.counted(), rng.randint(0, 1))
        add_gpu_group(sim, "large-gpus", large, large.described())
        sources = (
            gpus.claim_template("server"),
            gpus.claim_template("trainer", gpus.of_model("large"), count=rng.randint(1, 3)),
            gpus.claim_template("dreamer", gpus.of_model("huge")),
            gpus.claim("sharer"),
        )
        self._apps = [add_claimant(sim, each) for each in sources]
        self.faults = {
            self.scale_claimant: 4,
            self.restart_driver: 3,
            self.publish_slowly: 2,
            self.forbid_a_resource: 1,
        }

    def begin(self):
        for _ in range(6):
            self.sim.loop.after(self.rng.uniform(0, self.sim.calm_at), self.scale_claimant, None)

    def scale_claimant(self, _group):
        name, replicas = self.rng.choice(self._apps), self.rng.randint(0, 5)
        self.sim.trace(f"{name} goes to {replicas} pods")
        self.sim.demand.scale(name, replicas)

    def restart_driver(self, _group):
        if nodes := [each["spec"]["nodeName"] for each in self._storage[SLICES].values()]:
            self._driver.restart(self.rng.choice(nodes), down_s=self.a_while())

    def publish_slowly(self, _group):
        def assign(seconds):
            self._driver.slice_s = seconds

        self.sim.during(assign, self.rng.choice([20, 90]), 2, longest_s=600)

    def forbid_a_resource(self, _group):
        plural, forbidden = self.rng.choice(list(devices.KINDS)), self._storage.forbidden
        forbidden.add(plural)
        self.sim.loop.after(self.a_while(), forbidden.discard, plural)

    def unmet(self):
        state = self.sim.auditor.state
        if SECRET.encode() in encode(state):
            yield Rule.TIDY, "a driver's opaque configuration is in the log"
        for logged, plural in (
            (state.resource_slices, SLICES),
            (state.resource_claims, DEVICE_CLAIMS),
        ):
            if logged.keys() != self._storage[plural].keys():
                yield Rule.CONVERGES, f"the log's {plural} are {sorted(logged)}"
        if state.device_sets.keys() != {each.device_set for each in state.resource_slices.values()}:
            yield Rule.TIDY, "the log keeps a set of devices that no slice has"
