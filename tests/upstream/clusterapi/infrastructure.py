"""A stand-in infrastructure provider: the least that lets the real controllers make machines."""

import asyncio
import random
from contextlib import suppress

from services.kube.client import NotFound
from services.kube.objects import NODES, Resource
from services.sandbox import manifests
from services.sandbox.cluster import now
from services.sandbox.clusterapi import Api
from services.sandbox.clusterapi.api import (
    CLUSTER_NAME,
    GROUP,
    INFRASTRUCTURE_GROUP,
    TEMPLATE_KIND,
    UNINITIALIZED,
    Machine,
    Unstructured,
)
from services.sandbox.clusterapi.nodes import provider_id
from services.sandbox.crds import schemaless_crd
from services.sandbox.informer import Informer
from services.sandbox.kubelet import register_node
from services.sandbox.processes import HOST
from services.sandbox.workqueue import WorkQueue

API = Api("v1beta2")
API_VERSION = f"{INFRASTRUCTURE_GROUP}/v1beta2"
MACHINES = Resource(API_VERSION, "sandboxmachines")
CONTROL_PLANE = Resource(API_VERSION, "sandboxcontrolplanes").path(f"default/{manifests.CLUSTER}")
FINALIZER = f"sandboxmachine.{INFRASTRUCTURE_GROUP}"
BOOT_S = 1
PRESSURES = [{"type": f"{each}Pressure", "status": "False"} for each in ("Memory", "Disk", "PID")]
HEALTHY = {"status": {"conditions": [{"type": "Ready", "status": "True"}, *PRESSURES]}}
"""A Machine is ready only once its Node reports all of these."""


def crds():
    """The label says which of Cluster API's contracts a version meets."""
    kinds = ("SandboxCluster", "SandboxControlPlane", "SandboxMachine", TEMPLATE_KIND)
    made = [schemaless_crd(Resource(API_VERSION, f"{kind.lower()}s"), kind, {}) for kind in kinds]
    for crd in made:
        crd["metadata"]["labels"] = {f"{GROUP}/v1beta2": "v1beta2"}
    return made


async def create_cluster(kube, kubeconfig):
    """One that is its own management cluster, and whose control plane has no Machines."""
    name = manifests.CLUSTER
    meta = {"name": name, "namespace": "default", "labels": {CLUSTER_NAME: name}}
    infrastructure = {
        "kind": "SandboxCluster",
        "spec": {"controlPlaneEndpoint": {"host": HOST, "port": 6443}},
        "status": {"initialization": {"provisioned": True}},
    }
    control_plane = {
        "kind": "SandboxControlPlane",
        "spec": {},
        "status": {
            "externalManagedControlPlane": True,
            "initialization": {"controlPlaneInitialized": True},
        },
    }
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": meta | {"name": f"{name}-kubeconfig"},
        "stringData": {"value": kubeconfig.read_text()},
    }
    cluster = manifests.cluster()
    for field, part in (("infrastructureRef", infrastructure), ("controlPlaneRef", control_plane)):
        await manifests.create(kube, {"apiVersion": API_VERSION, "metadata": meta, **part})
        cluster["spec"][field] = API.infrastructure_ref(name, "default", part["kind"])
    await manifests.create(kube, secret)
    await manifests.create(kube, cluster)


async def set_upgrading(kube, upgrading):
    """While the control plane is upgraded, a preflight check lets no MachineSet make a Machine."""
    wanted, running = ("v1.34.1", "v1.34.0") if upgrading else (None, None)
    change = {"spec": {"version": wanted}, "status": {"version": running}}
    await kube.patch(CONTROL_PLANE, change, version=None)


class Infrastructure:
    def __init__(self, kube):
        self.boots = True
        self.kubelet_suffix = ""
        """What a distribution adds to the version that its kubelets report."""
        self.launched = []
        """The name of every machine that was ever asked for."""
        self._kube = kube
        self._machines = Informer(kube, MACHINES, Unstructured)
        self._queue = WorkQueue(self._reconcile)
        self._boots_at = {}
        self._machines.on_change.append(lambda machine: self._queue.add(machine.metadata.key))

    async def run(self):
        await asyncio.gather(self._machines.run(random.Random(), 3600), self._queue.run())

    async def _reconcile(self, key):
        if (machine := self._machines.items.get(key)) is None:
            return None
        meta, clock = machine.metadata, asyncio.get_running_loop().time
        if key not in self._boots_at:
            self._boots_at[key] = clock() + BOOT_S
            self.launched.append(meta.name)
        if meta.deletion_timestamp:
            with suppress(NotFound):
                await self._patch(machine, {"metadata": {"finalizers": None}})
        elif self.boots and meta.owner("Machine") and not machine.spec.get("providerID"):
            if (left_s := self._boots_at[key] - clock()) > 0:
                return left_s
            await self._boot(machine)
        return None

    async def _boot(self, machine):
        meta, hardware = machine.metadata, machine.spec
        owner = await self._kube.get(API.machines.path(f"default/{meta.owner('Machine')}"), Machine)
        change = {
            "metadata": {"finalizers": [FINALIZER]},
            "spec": {"providerID": provider_id(meta.name)},
            "status": {"initialization": {"provisioned": True}},
        }
        await self._patch(machine, change)
        await register_node(
            self._kube,
            meta.name,
            provider_id=provider_id(meta.name),
            capacity=hardware["capacity"],
            reserved=hardware["reserved"],
            labels=hardware["labels"],
            taints=[{"key": UNINITIALIZED, "effect": "NoSchedule"}],
            kubelet_version=owner.spec.version + self.kubelet_suffix,
            now=now(),
        )
        await self._kube.patch(f"{NODES.path(meta.name)}/status", HEALTHY, version=None)

    async def _patch(self, machine, change):
        meta = machine.metadata
        await self._kube.patch(MACHINES.path(meta.key), change, version=meta.resource_version)
