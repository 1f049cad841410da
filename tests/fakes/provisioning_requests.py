"""Manifests of a ProvisioningRequest and of what goes with it, and ways to read its answer."""

from services.kube.objects import Resource
from services.sandbox import manifests

REQUESTS = Resource("autoscaling.x-k8s.io/v1", "provisioningrequests")
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CHECK = "check-capacity.autoscaling.x-k8s.io"
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"


def pod_template(name, **pod_options):
    pod = manifests.pod(name, **pod_options)
    metadata = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    return {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": name, "namespace": "default"},
        "template": {"metadata": metadata, "spec": pod["spec"]},
    }


def provisioning_request(name, pods, provisioning_class=ATOMIC, **parameters):
    """Its PodTemplate has the same name."""
    spec = {
        "provisioningClassName": provisioning_class,
        "parameters": parameters,
        "podSets": [{"podTemplateRef": {"name": name}, "count": pods}],
    }
    return manifests.namespaced(REQUESTS.api_version, "ProvisioningRequest", name, "default", spec)


def conditions(request):
    return {each["type"]: each for each in request.get("status", {}).get("conditions", ())}


def true_conditions(request):
    """By type, the reason of each."""
    found = conditions(request).items()
    return {kind: each["reason"] for kind, each in found if each["status"] == "True"}
