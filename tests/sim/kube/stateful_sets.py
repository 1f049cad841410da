"""A StatefulSet whose pods are managed in parallel. Each replica has claims of its own."""

from tests.sim.kube.pods import mounting
from tests.sim.kube.storage import is_deleting, merge
from tests.sim.kube.volumes import CLAIMS, create_claim
from tests.sim.loop import Debounced

MOST_REPLICAS = 6


class StatefulSet:
    def __init__(self, cluster, manifest, storage_class, claims_each):
        self._cluster, self._storage = cluster, cluster.storage
        self._name = manifest["metadata"]["name"]
        self._owner = merge(manifest, {"kind": "StatefulSet", "metadata": {"uid": self._name}})
        self._storage_class, self._claims_each = storage_class, claims_each
        self._wake = Debounced(cluster.loop, 0.3, self._reconcile)
        self._storage.listeners["pods"].append(self._wake)
        self.scale(manifest["spec"]["replicas"])

    def scale(self, replicas):
        """The claims of the replicas that go are kept, and pin their successors to a zone."""
        self.replicas = replicas
        self._wake()

    def claims_of(self, ordinal):
        return [f"data{number}-{self._name}-{ordinal}" for number in range(self._claims_each)]

    def _reconcile(self):
        for ordinal in range(MOST_REPLICAS):
            name = f"{self._name}-{ordinal}"
            pod = self._storage["pods"].get(f"default/{name}")
            # A replica is replaced only once it is gone.
            if pod is None and ordinal < self.replicas:
                self._create(name, self.claims_of(ordinal))
            elif pod and ordinal >= self.replicas and not is_deleting(pod):
                self._storage.delete("pods", f"default/{name}")

    def _create(self, name, claims):
        for claim in claims:
            if f"default/{claim}" not in self._storage[CLAIMS]:
                create_claim(self._storage, claim, self._storage_class)
        metadata = {"name": name, "labels": {"statefulset.kubernetes.io/pod-name": name}}
        template = {"metadata": metadata, "spec": mounting(claims)}
        self._cluster.controllers.create_pod(merge(self._owner, {"spec": {"template": template}}))
