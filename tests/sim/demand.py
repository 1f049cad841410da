"""The workloads, and how their size changes."""

from services.sandbox import manifests
from services.sandbox.kubelet import STOP_SECONDS
from tests.fakes import builders
from tests.sim.kube.budgets import BUDGETS
from tests.sim.kube.controllers import CORDONED
from tests.sim.kube.pods import SAFE_TO_EVICT, taints_of
from tests.sim.kube.storage import merge
from tests.sim.world import POOL

DAEMON_MILLICORES = 100
REMOVAL_TAINTS = ("tidemark.dev/removing", "ToBeDeletedByClusterAutoscaler", CORDONED)


class Demand:
    def __init__(self, cluster, rng):
        self.apps = []
        """The names of the workloads that every seed has."""
        self._visitors = []
        self._cluster = cluster
        self._storage = cluster.storage
        self._rng = rng

    def populate(self, groups):
        rng = self._rng
        if rng.random() < 0.4:
            agent = builders.daemon_set("agent", cpu=f"{DAEMON_MILLICORES}m")
            self._storage.create("daemonsets", agent)
        self.apps = [f"app{number}" for number in range(rng.randint(2, 4))]
        for name in self.apps:
            self.add(
                name,
                replicas=rng.randint(0, 4),
                cpu=rng.choice(["300m", "700m", "1", "1500m", "2500m"]),
                pool=rng.choice([None, rng.choice(groups).labels[POOL]]),
                stop_s=rng.choice([1, 1, 8, 25]),
                max_unavailable=rng.choice([None, None, None, 0, 1, 1]),
                pinned=rng.random() < 0.1,
            )

    def add(self, name, replicas, cpu="1", pool=None, stop_s=1, max_unavailable=None, pinned=False):
        manifest = manifests.deployment(
            name,
            replicas,
            cpu=cpu,
            node_selector=pool and {POOL: pool},
            annotations={STOP_SECONDS: str(stop_s)} | ({SAFE_TO_EVICT: "false"} if pinned else {}),
            tolerations=[{"key": pool, "operator": "Exists"}] if pool else [],
        )
        self._storage.create("replicasets", manifest | {"kind": "ReplicaSet"})
        if max_unavailable is not None:
            budget = builders.disruption_budget(name, max_unavailable=max_unavailable)
            self._storage.create(BUDGETS, budget)

    def add_visitor(self, cpu, length_s):
        """A workload of one pod, which nothing scales until it ends."""
        name = f"visitor{len(self._visitors)}"
        self._visitors.append(name)
        self.add(name, 1, cpu)
        self._storage.loop.after(length_s, self.scale, name, 0)
        return name

    def amend(self, name, spec=None, container=None, plural="replicasets"):
        """Merge more into the spec of the workload's pods, and into their one container."""
        old = self._storage[plural][f"default/{name}"]["spec"]["template"]["spec"]
        spec = {**(spec or {}), "containers": [merge(old["containers"][0], container or {})]}
        self._storage.patch(plural, f"default/{name}", {"spec": {"template": {"spec": spec}}})

    def lasting(self):
        """The ReplicaSets that may be scaled."""
        owners = self._storage["replicasets"].values()
        return [owner for owner in owners if owner["metadata"]["name"] not in self._visitors]

    def scale(self, name, replicas):
        self._storage.patch("replicasets", f"default/{name}", {"spec": {"replicas": replicas}})

    def bind_new_pod(self, name, node, after_s):
        """One more replica, for which the scheduler has already chosen this node."""
        owner = self._storage["replicasets"][f"default/{name}"]
        self.scale(name, owner["spec"]["replicas"] + 1)
        self._cluster.scheduler.assume(self._cluster.controllers.create_pod(owner), node, after_s)

    def land(self, owner, name, tainted_at, after_s):
        """A new pod, if the scheduler could have chosen this node just before it was tainted."""
        scheduler = self._cluster.scheduler
        snapshot = scheduler.snapshot()
        node = snapshot.nodes[name]
        taints = [taint for taint in taints_of(node) if taint["key"] not in REMOVAL_TAINTS]
        snapshot.nodes[name] = node | {"spec": {"taints": taints}}
        if snapshot.refusal(owner["spec"]["template"], name):
            return None
        pod = self._cluster.controllers.create_pod(owner)
        scheduler.assume(pod, name, after_s, chosen_at=tainted_at)
        return pod

    def shift(self):
        app = self._rng.choice(self.lasting())
        name, had = app["metadata"]["name"], app["spec"]["replicas"]
        replicas = self._rng.choice([0, had // 2, had // 3, had + 1, self._rng.randint(3, 9)])
        self.scale(name, replicas)
        return f"{name} goes from {had} to {replicas} pods"

    def loosen_budgets(self):
        """A budget that can never be met would stop a foreign rollout for good."""
        for key in self._storage[BUDGETS]:
            self._storage.patch(BUDGETS, key, {"spec": {"maxUnavailable": 100}})
