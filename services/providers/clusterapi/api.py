"""Which version of Cluster API the management cluster serves, and where its objects are."""

import os
from dataclasses import dataclass

from services.errors import SetupError
from services.kube.client import Kube
from services.kube.discovery import api_resources, api_versions
from services.kube.objects import Resource

DEPLOYMENT, SET, POOL = "MachineDeployment", "MachineSet", "MachinePool"
MACHINE, CLUSTER = "Machine", "Cluster"
SCALABLE = (DEPLOYMENT, SET, POOL)


@dataclass(frozen=True)
class Api:
    kube: Kube
    group: str
    resources: dict[str, Resource]

    def path(self, kind: str, key: str = "") -> str:
        return self.resources[kind].path(key)

    def key(self, name: str) -> str:
        """One of Cluster API's own labels or annotations."""
        return f"{self.group}/{name}"


def group_name() -> str:
    return os.environ.get("CAPI_GROUP") or "cluster.x-k8s.io"


async def discover(kube: Kube) -> Api:
    group = group_name()
    resources = await served(kube, group, os.environ.get("CAPI_VERSION"))
    if MACHINE not in resources or SET not in resources:
        raise SetupError(
            f"The management cluster does not serve Machines and MachineSets in {group}. Install "
            "Cluster API, or name the cluster that has it with --cloud-config=KUBECONFIG."
        )
    return Api(kube, group, resources)


async def served(kube: Kube, group: str, version: str | None = None) -> dict[str, Resource]:
    """Each kind of an API group, at the most preferred version that serves it."""
    resources: dict[str, Resource] = {}
    for api_version in [f"{group}/{version}"] if version else await api_versions(kube, group):
        for each in await api_resources(kube, api_version):
            if "/" not in each.name:
                resources.setdefault(each.kind, Resource(api_version, each.name))
    return resources
