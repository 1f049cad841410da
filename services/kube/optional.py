"""The resources that only some clusters serve, and in which version they do."""

from typing import NamedTuple

from services.kube.client import Kube
from services.kube.discovery import api_resources
from services.kube.objects import Resource


class OptionalResource(NamedTuple):
    """A custom resource, or a built-in one that is behind a feature gate."""

    group: str
    plural: str
    versions: tuple[str, ...]
    """The versions that Tidemark can read, the preferred one first."""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    def at(self, version: str) -> Resource:
        return Resource(f"{self.group}/{version}".lstrip("/"), self.plural)

    async def served_version(self, kube: Kube) -> str:
        """Empty if none is. Discovery needs no permission, so absent is told from forbidden."""
        if not self.group:
            return self.versions[0]
        for version in self.versions:
            served = await api_resources(kube, self.at(version).api_version)
            if any(each.name == self.plural for each in served):
                return version
        return ""


CAPACITY_BUFFERS = OptionalResource(
    "autoscaling.x-k8s.io", "capacitybuffers", ("v1beta1", "v1alpha1")
)
CAPACITY_QUOTAS = OptionalResource(
    "autoscaling.x-k8s.io", "capacityquotas", ("v1beta1", "v1alpha1")
)


PROVISIONING_REQUESTS = OptionalResource(
    "autoscaling.x-k8s.io", "provisioningrequests", ("v1", "v1beta1")
)
POD_TEMPLATES = OptionalResource("", "podtemplates", ("v1",))
