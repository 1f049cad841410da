"""Volumes and their claims, and a CSI driver that makes each disk in the zone of its first pod."""

from tests.sim.kube.pods import labels_of
from tests.sim.kube.selectors import selects
from tests.sim.kube.storage import key_of

VOLUMES, CLAIMS = "persistentvolumes", "persistentvolumeclaims"
CLASSES, CSI_NODES = "storageclasses", "csinodes"
DRIVER = "ebs.csi.aws.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def reaches(node, volume):
    terms = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    return any(selects(term, node) for term in terms)


def selected_node(claim):
    return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)


def create_claim(storage, name, storage_class=""):
    metadata = {"name": name, "namespace": "default"}
    storage.create(CLAIMS, {"metadata": metadata, "spec": {"storageClassName": storage_class}})


def create_volume(storage, claim, source, key, values):
    """It is named like its claim, and reached by the nodes whose label has one of the values."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}
    spec = {
        **source,
        "claimRef": {"namespace": "default", "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    volume = {"metadata": {"name": claim}, "spec": spec, "status": {"phase": "Bound"}}
    return storage.create(VOLUMES, volume)


def bind_claim(storage, name):
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    storage.patch(CLAIMS, f"default/{name}", {"metadata": bound, "spec": {"volumeName": name}})


class CsiDriver:
    """Its StorageClass waits for the first consumer. It registers on a node after the kubelet."""

    STORAGE_CLASS = "disks"

    def __init__(self, storage, rng, zone_key, zones, attach_limit):
        self.provision_s = 3
        self._storage, self._rng = storage, rng
        self._zone_key, self._attach_limit = zone_key, attach_limit
        allowed = {"matchLabelExpressions": [{"key": zone_key, "values": list(zones)}]}
        storage_class = {
            "metadata": {"name": self.STORAGE_CLASS},
            "provisioner": DRIVER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowedTopologies": [allowed],
        }
        storage.create(CLASSES, storage_class)
        storage.listeners[CLAIMS].append(self._claim_changed)
        storage.listeners["nodes"].append(self._node_changed)
        for name in storage["nodes"]:
            self._register(name)

    def create_disk(self, claim, zone):
        create_volume(self._storage, claim, {"csi": {"driver": DRIVER}}, self._zone_key, [zone])
        bind_claim(self._storage, claim)

    def _claim_changed(self, change):
        if (
            change.old
            and change.new
            and selected_node(change.new)
            and not selected_node(change.old)
        ):
            self._storage.loop.after(self.provision_s, self._provision, key_of(change.new))

    def _provision(self, key):
        claim = self._storage[CLAIMS].get(key)
        if claim is None or "volumeName" in claim["spec"] or not selected_node(claim):
            return
        if node := self._storage["nodes"].get(selected_node(claim)):
            self.create_disk(claim["metadata"]["name"], labels_of(node)[self._zone_key])
        else:
            self._storage.patch(CLAIMS, key, {"metadata": {"annotations": {SELECTED_NODE: None}}})

    def _node_changed(self, change):
        if not (change.old and change.new):
            name = key_of(change.old or change.new)
            self._storage.loop.after(self._rng.choice([0.1, 2, 8]), self._register, name)

    def _register(self, name):
        is_there, is_registered = name in self._storage["nodes"], name in self._storage[CSI_NODES]
        if is_there and not is_registered:
            drivers = [{"name": DRIVER, "allocatable": {"count": self._attach_limit}}]
            self._storage.create(
                CSI_NODES, {"metadata": {"name": name}, "spec": {"drivers": drivers}}
            )
        elif is_registered and not is_there:
            self._storage.delete(CSI_NODES, name)
