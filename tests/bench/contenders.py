"""Sets up Tidemark, Cluster Autoscaler or Karpenter to buy the same six machine types."""

import asyncio
import json
from contextlib import suppress

import yaml

from services.common.errors import Unavailable
from services.kube.client import NotFound
from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL, now, until
from services.sandbox.crds import CRDS
from services.sandbox.kubelet import set_node_ready
from tests.bench import cost, rig
from tests.bench.optimum import list_price
from tests.upstream.programs import real_programs


class OnClusterApi:
    """Has one MachineDeployment for each machine type."""

    async def prepare(self, sandbox, options):
        await cost.add_groups(sandbox, options)

    async def run_machines(self, sandbox):
        await asyncio.Event().wait()


class Tidemark(OnClusterApi):
    def __init__(self, folder, wait):
        defaults = {"consolidate": True, "move-after": wait, "move-cooldown": wait}
        (config := folder / "settings.yaml").write_text(json.dumps({"defaults": defaults}))
        self.command = [*rig.DEFAULT_COMMAND, *_scale_down(wait), f"--config={config}"]


class ClusterAutoscaler(OnClusterApi):
    def __init__(self, _folder, wait):
        self.command = [
            str(real_programs()("cluster-autoscaler")),
            "--kubeconfig={kubeconfig}",
            "--cloud-provider=clusterapi",
            "--address=127.0.0.1:0",
            "--leader-elect=false",
            "--expander=least-waste",
            "--kube-client-qps=500",
            "--kube-client-burst=1000",
            *_scale_down(wait),
        ]


class Karpenter:
    """With its kwok provider, which creates Node objects and leaves them unready."""

    def __init__(self, folder, wait):
        self._wait, find, types = wait, real_programs(), folder / "types.json"
        types.write_text(
            json.dumps([_instance_type(name, *size) for name, size in cost.GROUPS.items()])
        )
        self._crds = [yaml.safe_load(each.read_text()) for each in find("karpenter-crds").iterdir()]
        self.command = [
            "env",
            "KUBECONFIG={kubeconfig}",
            str(find("karpenter")),
            "--disable-leader-election",
            "--metrics-port=0",
            "--health-probe-port=0",
            f"--instance-types-file-path={types}",
        ]

    async def prepare(self, sandbox, options):
        kube = sandbox.workload
        for crd in self._crds:
            await kube.create(CRDS.path(), crd)
        node_class = {
            "apiVersion": "karpenter.kwok.sh/v1alpha1",
            "kind": "KWOKNodeClass",
            "metadata": {"name": "default"},
            "spec": {"nodeRegistrationDelay": f"{cost.BOOT_S}s"},
        }
        await _once_served(
            kube.create, "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses", node_class
        )
        pools = (
            _node_pool("priced", cost.PRICED, cost.held_taints(options), self._wait),
            _node_pool("warm-up", {POOL_LABEL: "warm-up"}, [], "Never"),
        )
        for pool in pools:
            await _once_served(manifests.create, kube, pool)

    async def run_machines(self, sandbox):
        started = set()

        def new_nodes():
            return {node.metadata.name for node in sandbox.nodes()} - started

        while True:
            await until(new_nodes, rig.PATIENCE_S)
            for name in new_nodes():
                with suppress(NotFound):
                    await set_node_ready(sandbox.workload, name, True, now())
                started.add(name)


CONTENDERS = {"tidemark": Tidemark, "karpenter": Karpenter, "cluster-autoscaler": ClusterAutoscaler}
"""Each takes a scratch folder, and every wait before a node may go or be replaced."""


def _scale_down(wait):
    return f"--scale-down-unneeded-time={wait}", f"--scale-down-delay-after-add={wait}"


async def _once_served(create, *arguments):
    async with asyncio.timeout(rig.PATIENCE_S):
        while True:
            with suppress(Unavailable):
                return await create(*arguments)
            await asyncio.sleep(0.1)


def _instance_type(name, cores, gib):
    """Karpenter reserves 100m and 10Mi of each node, so the type has that much more."""
    offered = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "a"}
    requirements = [{"key": k, "operator": "In", "values": [v]} for k, v in offered.items()]
    return {
        "name": name,
        "offerings": [{"Price": list_price(cores, gib), "Requirements": requirements}],
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": {"cpu": f"{cores * 1000 + 100}m", "memory": f"{gib * 1024 + 10}Mi"},
    }


def _node_pool(name, labels, startup_taints, wait):
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    spec = {"nodeClassRef": node_class, "requirements": [], "startupTaints": startup_taints}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {
            "template": {"metadata": {"labels": labels}, "spec": spec},
            "disruption": {"consolidateAfter": wait},
        },
    }
