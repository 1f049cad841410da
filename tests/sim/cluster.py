"""The Kubernetes cluster that every kind of world has."""

import random
from datetime import timedelta

from services.kube.client import Kube
from services.sandbox.kubelet import Kubelet
from tests.sim.kube.controllers import Controllers
from tests.sim.kube.scheduler import Scheduler
from tests.sim.kube.server import ApiServer
from tests.sim.kube.storage import EPOCH, Storage
from tests.sim.network import DirectTransport, Network

VOLUMES = {
    "persistentvolumes": "PersistentVolume",
    "persistentvolumeclaims": "PersistentVolumeClaim",
}
STORAGE = {
    "storageclasses": "StorageClass",
    "csinodes": "CSINode",
    "csidrivers": "CSIDriver",
    "csistoragecapacities": "CSIStorageCapacity",
}


class Cluster:
    def __init__(self, loop, rng):
        self.loop = loop
        self.storage = Storage(loop)
        self.server = ApiServer(self.storage, page_size=rng.choice([7, 500, 500]))
        self.server.kinds["v1"] = self.server.kinds["v1"] | VOLUMES
        self.server.kinds["storage.k8s.io/v1"] = STORAGE
        self.network = Network(self.server, fork(rng))
        self.kube = Kube(DirectTransport(self.server))
        """For the world's own controllers, which meet no faults."""
        self.scheduler = Scheduler(self.storage, fork(rng))
        self.controllers = Controllers(self.storage, fork(rng))
        self.kubelet = Kubelet(self.kube, now=self.now, rng=fork(rng), start_s=2, stop_s=1)
        loop.spawn(self.kubelet.run())

    def now(self):
        return EPOCH + timedelta(seconds=self.loop.now)

    def set_ready(self, node, ready):
        if node in self.storage["nodes"]:
            condition = {"type": "Ready", "status": str(ready)}
            self.storage.patch("nodes", node, {"status": {"conditions": [condition]}})


def fork(rng):
    """Each part draws from a stream of its own, so that a change to one disturbs the rest less."""
    return random.Random(rng.getrandbits(64))
