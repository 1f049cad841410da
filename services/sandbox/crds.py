"""The least that an API server needs to serve Cluster API's kinds: names, and no schemas."""

from services.kube.objects import Resource
from services.sandbox.clusterapi.api import TEMPLATE_KIND, Api, Version
from services.sandbox.wire import Json

CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")

_STATUS: Json = {"status": {}}
_SCALE: Json = {
    **_STATUS,
    "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"},
}


def cluster_api_crds(version: Version) -> list[Json]:
    api = Api(version)
    return [
        schemaless_crd(api.clusters, "Cluster", _STATUS),
        schemaless_crd(api.deployments, "MachineDeployment", _SCALE),
        schemaless_crd(api.sets, "MachineSet", _SCALE),
        schemaless_crd(api.pools, "MachinePool", _SCALE),
        schemaless_crd(api.machines, "Machine", _STATUS),
    ]


def template_crd(version: Version) -> Json:
    """This CRD has no status subresource, so a template is created together with its status."""
    return schemaless_crd(Api(version).templates, TEMPLATE_KIND, {})


def schemaless_crd(resource: Resource, kind: str, subresources: Json) -> Json:
    group, version = resource.api_version.split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": subresources,
    }
    return {
        "apiVersion": CRDS.api_version,
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": resource.plural, "singular": kind.lower()},
            "versions": [served],
        },
    }
