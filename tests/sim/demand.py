"""The workloads, and how their size changes."""

from services.sandbox import manifests
from services.sandbox.kubelet import STOP_SECONDS
from tests.fakes import builders
from tests.sim.kube.budgets import BUDGETS
from tests.sim.kube.pods import SAFE_TO_EVICT
from tests.sim.world import POOL

DAEMON_MILLICORES = 100


class Demand:
    def __init__(self, cluster, rng):
        self._cluster = cluster
        self._storage = cluster.storage
        self._rng = rng

    def populate(self, groups):
        rng = self._rng
        if rng.random() < 0.4:
            agent = builders.daemon_set("agent", cpu=f"{DAEMON_MILLICORES}m")
            self._storage.create("daemonsets", agent)
        for number in range(rng.randint(2, 4)):
            self.add(
                f"app{number}",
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

    def scale(self, name, replicas):
        self._storage.patch("replicasets", f"default/{name}", {"spec": {"replicas": replicas}})

    def bind_new_pod(self, name, node, after_s):
        """One more replica, for which the scheduler has already chosen this node."""
        owner = self._storage["replicasets"][f"default/{name}"]
        self.scale(name, owner["spec"]["replicas"] + 1)
        self._cluster.scheduler.assume(self._cluster.controllers.create_pod(owner), node, after_s)

    def shift(self):
        app = self._rng.choice(list(self._storage["replicasets"].values()))
        name, had = app["metadata"]["name"], app["spec"]["replicas"]
        replicas = self._rng.choice([0, had // 2, had // 3, had + 1, self._rng.randint(3, 9)])
        self.scale(name, replicas)
        return f"{name} goes from {had} to {replicas} pods"

    def loosen_budgets(self):
        """A budget that can never be met would stop a foreign rollout for good."""
        for key in self._storage[BUDGETS]:
            self._storage.patch(BUDGETS, key, {"spec": {"maxUnavailable": 100}})
