"""Rules that say where a pod may run. Each is given to some of the run's own workloads."""

from tests.sim.features.feature import EVERY_WORLD, Feature
from tests.sim.hardware import give_zones
from tests.sim.kube.pods import (
    HOSTNAME,
    REQUIRED,
    ZONE,
    is_serving,
    labels_of,
    node_of,
    requests_of,
)
from tests.sim.kube.storage import key_of, merge

GIB = 2**30


def pod_term(kind, app, key):
    """`kind` is "podAffinity" or "podAntiAffinity"."""
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def spread(app, key, skew=1, **options):
    selector = {"matchLabels": {"app": app}}
    rule = {"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}
    return {**rule, "labelSelector": selector, **options}


def host_port(port, protocol="TCP"):
    return {"ports": [{"containerPort": port, "hostPort": port, "protocol": protocol}]}


def memory(amount):
    return {"resources": {"requests": {"memory": amount}}}


class Placement(Feature):
    worlds = EVERY_WORLD

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self.demand, self.storage = sim.demand, sim.cluster.storage
        self.apps = rng.sample(sim.demand.apps, rng.randint(1, 2))

    def visit(self, spec=None, container=None):
        """One more pod, with needs of its own, for a while."""
        name = self.demand.add_visitor(self.rng.choice(["100m", "700m"]), self.a_while())
        self.demand.amend(name, spec, container)


class Affinity(Placement):
    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        give_zones(sim, rng)
        for app in self.apps:
            kind = rng.choice(["podAntiAffinity", "podAntiAffinity", "podAffinity"])
            other = rng.choice([app, app, *sim.demand.apps])
            self.demand.amend(app, pod_term(kind, other, rng.choice([HOSTNAME, HOSTNAME, ZONE])))
        self.faults = {self.repel_workload: 3, self.follow_workload: 3}

    def repel_workload(self, _group):
        """The workload's own pods have no such rule, and must keep away all the same."""
        self._visit_with("podAntiAffinity")

    def follow_workload(self, _group):
        self._visit_with("podAffinity")

    def _visit_with(self, kind):
        app, key = self.rng.choice(self.demand.apps), self.rng.choice([HOSTNAME, ZONE])
        self.visit(pod_term(kind, app, key))


class Spread(Placement):
    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        give_zones(sim, rng)
        for app in self.apps:
            keys = rng.choice([[ZONE], [ZONE], [HOSTNAME], [ZONE, HOSTNAME]])
            options = rng.choice([{}, {}, {"minDomains": 2}, {"nodeTaintsPolicy": "Honor"}])
            rules = [spread(app, key, rng.choice([1, 1, 2]), **options) for key in keys]
            self.demand.amend(app, {"topologySpreadConstraints": rules})
        self.faults = {self.lose_zone: 3}

    def lose_zone(self, _group):
        """Its dead nodes go on making it a domain, so the other zones cannot take all its pods."""
        nodes = self.storage["nodes"]
        zone = nodes and labels_of(self.rng.choice(list(nodes.values()))).get(ZONE)
        lost = [name for name, node in nodes.items() if labels_of(node).get(ZONE) == zone]

        def set_ready(ready):
            for name in lost:
                self.sim.cluster.set_ready(name, ready)

        self.sim.during(set_ready, False, True, longest_s=600)


class Ports(Placement):
    AGENTS_PORT = 9100

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        for app in self.apps:
            self.demand.amend(app, container=host_port(80, rng.choice(["TCP", "TCP", "UDP"])))
        if self.storage["daemonsets"]:
            self.demand.amend("agent", container=host_port(self.AGENTS_PORT), plural="daemonsets")
            # No node could ever hold this pod, so none must be bought for it.
            self.demand.add("exporter", rng.randint(0, 1), cpu="100m")
            self.demand.amend("exporter", container=host_port(self.AGENTS_PORT))
        self.faults = {self.take_port: 4}

    def take_port(self, _group):
        self.visit(container=host_port(80))


class Memory(Placement):
    # The last fits the 16 GiB that a group declares, and not what its nodes can allocate.
    SIZES = ("3Gi", "5Gi", "5Gi", "7Gi", "9Gi", "9Gi", "16200Mi")

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        for app in self.apps:
            self.demand.amend(app, container=memory(rng.choice(self.SIZES)))
        self.faults = {self.resize_pod: 3, self.take_memory: 3}

    def take_memory(self, _group):
        self.visit(container=memory(self.rng.choice(self.SIZES)))

    def resize_pod(self, _group):
        """In place, as far as its node has room. Its replacement will be as small as it was."""
        pods = [
            pod
            for pod in self.storage["pods"].values()
            if is_serving(pod)
            and labels_of(pod)["app"] in self.demand.apps
            and node_of(pod) in self.storage["nodes"]
            and not self.sim.referee.is_being_removed(node_of(pod))
        ]
        for pod in self.rng.sample(pods, min(1, len(pods))):
            free = self.sim.cluster.scheduler.snapshot().free(node_of(pod), "memory")
            amount = requests_of(pod)["memory"] + max(0, min(free, 4 * GIB))
            container = merge(pod["spec"]["containers"][0], memory(str(amount)))
            self.storage.patch("pods", key_of(pod), {"spec": {"containers": [container]}})
