"""Dynamic Resource Allocation in small: a node's GPUs are all alike, and selectors name a model."""

import re
from itertools import count, islice

from services.sandbox.gpus import DRIVER, Gpus
from tests.sim.kube.pods import labels_of, node_of
from tests.sim.kube.storage import key_of

API = "resource.k8s.io/v1"
SLICES, DEVICE_CLAIMS, TEMPLATES = "resourceslices", "resourceclaims", "resourceclaimtemplates"
KINDS = {
    "deviceclasses": "DeviceClass",
    SLICES: "ResourceSlice",
    DEVICE_CLAIMS: "ResourceClaim",
    TEMPLATES: "ResourceClaimTemplate",
}
GPUS_LABEL = "sandbox.tidemark.dev/gpus"
"""On a node with GPUs: COUNT.MODEL. Tidemark makes nothing of it."""


def gpus_of(node):
    number, _, model = labels_of(node).get(GPUS_LABEL, "0.").partition(".")
    return Gpus(int(number), model)


def shared_claim_of(pod):
    return pod["spec"].get("resourceClaims", [{}])[0].get("resourceClaimName")


def claim_spec_of(tables, pod):
    """None if the pod's template is missing."""
    [entry] = pod["spec"]["resourceClaims"]
    if name := shared_claim_of(pod):
        return tables[DEVICE_CLAIMS][f"default/{name}"]["spec"]
    template = tables[TEMPLATES].get(f"default/{entry['resourceClaimTemplateName']}")
    return template and template["spec"]["spec"]


def can_allocate(tables, pods_on, pod, node):
    """A pod holds its GPUs until it is gone. A node that is only imagined has published its own."""
    name, gpus = key_of(node), gpus_of(node)
    if claim_spec_of(tables, pod) is None:
        return False
    if shared := shared_claim_of(pod):
        holders = [n for n, pods in pods_on.items() if shared in map(shared_claim_of, pods)]
        if holders:
            return name in holders
    pools = [s["spec"]["pool"] for s in tables[SLICES].values() if s["spec"]["nodeName"] == name]
    is_complete = pools and len(pools) == pools[0]["resourceSliceCount"]
    if name in tables["nodes"] and not is_complete:
        return False
    users = [each for each in pods_on[name] if "resourceClaims" in each["spec"]]
    by_claim = {shared_claim_of(each) or id(each): each for each in users}
    wanted, models = _request(tables, pod)
    taken = sum(_request(tables, each)[0] for each in by_claim.values())
    return models <= {gpus.model} and wanted + taken <= gpus.count


def _request(tables, pod):
    exactly = claim_spec_of(tables, pod)["devices"]["requests"][0]["exactly"]
    selectors = " ".join(each["cel"]["expression"] for each in exactly["selectors"])
    return exactly["count"], set(re.findall(r"model == '(\w+)'", selectors))


class ClaimController:
    """Makes each pod's claim, writes down what a bound pod got, and frees that with the pod."""

    def __init__(self, storage):
        self._storage = storage
        storage.listeners["pods"].append(self._notice)

    def _notice(self, change):
        if "resourceClaims" in (pod := change.new or change.old)["spec"]:
            self._storage.loop.after(0.05, self._reconcile, pod)

    def _reconcile(self, seen):
        storage, name, shared = self._storage, seen["metadata"]["name"], shared_claim_of(seen)
        key, pods = f"default/{shared or f'{name}-gpu'}", storage["pods"].values()
        users = [
            p
            for p in pods
            if (shared_claim_of(p) == shared if shared else key_of(p) == key_of(seen))
        ]
        if not (shared or users):
            if key in storage[DEVICE_CLAIMS]:
                storage.delete(DEVICE_CLAIMS, key)
            return
        claim = storage[DEVICE_CLAIMS].get(key) or self._create(users[0])
        bound = [pod for pod in users if node_of(pod)]
        reserved = [{"resource": "pods", "name": pod["metadata"]["name"]} for pod in bound]
        allocation = claim.get("status", {}).get("allocation") if bound else None
        if bound and (allocation is None or _node_in(allocation) != node_of(bound[0])):
            allocation = self._allocate(bound[0])
        status = {"allocation": allocation, "reservedFor": reserved or None}
        storage.patch(DEVICE_CLAIMS, key, {"status": status})

    def _create(self, pod):
        name = pod["metadata"]["name"]
        metadata = {
            "name": f"{name}-gpu",
            "namespace": "default",
            "annotations": {"resource.kubernetes.io/pod-claim-name": "gpu"},
            "ownerReferences": [{"kind": "Pod", "name": name, "controller": True}],
        }
        claim = {"metadata": metadata, "spec": claim_spec_of(self._storage, pod)}
        return self._storage.create(DEVICE_CLAIMS, claim)

    def _allocate(self, pod):
        node, claims = node_of(pod), self._storage[DEVICE_CLAIMS].values()
        allocations = filter(None, (each.get("status", {}).get("allocation") for each in claims))
        taken = {
            result["device"]
            for each in allocations
            for result in each["devices"]["results"]
            if result["pool"] == node
        }
        free = (name for index in count() if (name := f"gpu-{index}") not in taken)
        results = [
            {"request": "gpus", "driver": DRIVER, "pool": node, "device": name}
            for name in islice(free, _request(self._storage, pod)[0])
        ]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        return {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}


def _node_in(allocation):
    return allocation["devices"]["results"][0]["pool"]


class GpuDriver:
    """Publishes each node's slices one at a time. After a restart, they are a new generation."""

    def __init__(self, storage):
        self.slice_s = 2
        self._storage = storage
        self._generations = {}
        storage.listeners["nodes"].append(self._notice)
        for name in storage["nodes"]:
            self.restart(name)

    def restart(self, node, down_s=0):
        """The kubelet deletes the slices of a driver that has gone."""
        generation = self._generations[node] = self._generations.get(node, 0) + 1
        for key, each in list(self._storage[SLICES].items()):
            if each["spec"]["nodeName"] == node:
                self._storage.delete(SLICES, key)
        self._storage.loop.after(down_s + self.slice_s, self._publish, node, generation)

    def _notice(self, change):
        if not (change.old and change.new):
            self._storage.loop.after(0, self.restart, key_of(change.new or change.old))

    def _publish(self, name, generation):
        storage, node = self._storage, self._storage["nodes"].get(name)
        if node and generation == self._generations[name]:
            slices = gpus_of(node).slices(name, generation)
            if left := [each for each in slices if key_of(each) not in storage[SLICES]]:
                storage.create(SLICES, left[0])
                storage.loop.after(self.slice_s, self._publish, name, generation)
