"""Builders of plain manifests. Each fills in whatever its caller leaves unsaid."""

from collections.abc import Mapping, Sequence
from typing import Any

from services.kube.client import Kube
from services.kube.objects import Meta, Resource
from services.sandbox.clusterapi.api import (
    AZURE_POOL_KIND,
    CLUSTER_NAME,
    DEPLOYMENT_NAME,
    MAX_SIZE,
    MIN_SIZE,
    POOL_NAME,
    SET_NAME,
    TEMPLATE_KIND,
    Api,
    Version,
)
from services.sandbox.wire import Json

Strings = Mapping[str, str]

CLUSTER = "sandbox"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"
DEFAULT_RESERVE = {"memory": "256Mi"}


def resource_of(manifest: Json) -> Resource:
    kind = manifest["kind"].lower()
    return Resource(manifest["apiVersion"], f"{kind}es" if kind.endswith("s") else f"{kind}s")


async def create(kube: Kube, manifest: Json) -> Meta:
    namespace = manifest["metadata"].get("namespace")
    return await kube.create(
        resource_of(manifest).path(f"{namespace}/" if namespace else ""), manifest
    )


def cluster(
    name: str = CLUSTER, *, version: Version = "v1beta2", namespace: str = "default"
) -> Json:
    return namespaced(Api(version).api_version, "Cluster", name, namespace, {"paused": False})


def machine_template(
    name: str,
    *,
    version: Version = "v1beta2",
    namespace: str = "default",
    cpu: str = "4",
    memory: str = "16Gi",
    extended: Strings | None = None,
    reserved: Strings = DEFAULT_RESERVE,
    labels: Strings | None = None,
    taints: Sequence[Json] = (),
    publish_capacity: bool = False,
    pool_machines: bool = False,
) -> Json:
    """The spec is what nodes really register with. An autoscaler may read only the status."""
    capacity = {"cpu": cpu, "memory": memory, **(extended or {})}
    hardware = {
        "capacity": capacity,
        "reserved": dict(reserved),
        "labels": dict(labels or {}),
        "taints": list(taints),
    }
    status: Json = {}
    if publish_capacity:
        status["capacity"] = capacity
        status["nodeInfo"] = {"architecture": "amd64", "operatingSystem": "linux"}
    if pool_machines:
        status["infrastructureMachineKind"] = "SandboxMachine"
    api_version, spec = Api(version).templates.api_version, {"template": {"spec": hardware}}
    return {**namespaced(api_version, TEMPLATE_KIND, name, namespace, spec), "status": status}


def capacity_annotations(
    cpu: str = "4", memory: str = "16Gi", labels: Strings | None = None, taints: Sequence[Json] = ()
) -> dict[str, str]:
    """What lets an autoscaler grow a group from zero."""
    declared = {
        "cpu": cpu,
        "memory": memory,
        "labels": ",".join(f"{key}={value}" for key, value in (labels or {}).items()),
        "taints": ",".join(f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in taints),
    }
    return {f"{CAPACITY}/{key}": value for key, value in declared.items() if value}


def node_group(
    kind: str,
    name: str,
    *,
    version: Version = "v1beta2",
    namespace: str = "default",
    cluster_name: str = CLUSTER,
    replicas: int | None = 0,
    size: tuple[int, int] | None = (0, 10),
    template: str | None = None,
    annotations: Strings | None = None,
    labels: Strings | None = None,
    machine_labels: Strings | None = None,
    strategy: Json | None = None,
    pool_kind: str = AZURE_POOL_KIND,
) -> Json:
    """`size` is the minimum and maximum. The template is named like the group, unless given."""
    api = Api(version)
    own_label = {"MachineDeployment": DEPLOYMENT_NAME, "MachineSet": SET_NAME}.get(kind, POOL_NAME)
    selector = {CLUSTER_NAME: cluster_name, own_label: name}
    infrastructure = pool_kind if kind == "MachinePool" else TEMPLATE_KIND
    machine = {
        "clusterName": cluster_name,
        "version": "v1.34.0",
        "bootstrap": {"dataSecretName": "bootstrap"},
        "infrastructureRef": api.infrastructure_ref(template or name, namespace, infrastructure),
    }
    spec: Json = {
        "clusterName": cluster_name,
        "template": {
            "metadata": {"labels": {**selector, **(machine_labels or {})}},
            "spec": machine,
        },
    }
    if replicas is not None:
        spec["replicas"] = replicas
    if kind != "MachinePool":
        spec["selector"] = {"matchLabels": selector}
    if strategy:
        spec |= (
            {"rollout": {"strategy": strategy}} if version == "v1beta2" else {"strategy": strategy}
        )
    bounds = {MIN_SIZE: str(size[0]), MAX_SIZE: str(size[1])} if size else {}
    labels = {CLUSTER_NAME: cluster_name, **(labels or {})}
    return namespaced(
        api.api_version, kind, name, namespace, spec, labels, {**bounds, **(annotations or {})}
    )


def pod(
    name: str,
    *,
    namespace: str = "default",
    cpu: str = "1",
    memory: str = "64Mi",
    labels: Strings | None = None,
    annotations: Strings | None = None,
    node_selector: Strings | None = None,
    **spec: Any,
) -> Json:
    """Further keywords go into the pod's spec as they are, such as `nodeName`."""
    requests = {"cpu": cpu, "memory": memory}
    spec["containers"] = [{"name": "main", "image": "none", "resources": {"requests": requests}}]
    if node_selector:
        spec["nodeSelector"] = dict(node_selector)
    return namespaced(
        "v1", "Pod", name, namespace, spec, {"app": name, **(labels or {})}, annotations
    )


def deployment(name: str, replicas: int = 1, **pod_options: Any) -> Json:
    return workload("Deployment", name, {"replicas": replicas}, pod_options)


def hpa(target: Json, *metrics: Json, size: tuple[int, int] = (1, 10), **choices: str) -> Json:
    """An HPA that opts in to scaling to zero. `choices` are more annotations, as `idle_time`."""
    meta, notes = target["metadata"], {"scale_to_zero": "true", **choices}
    spec = {
        "scaleTargetRef": _reference(target),
        "minReplicas": size[0],
        "maxReplicas": size[1],
        "metrics": list(metrics),
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 2}},
    }
    annotations = {f"tidemark.dev/{key.replace('_', '-')}": text for key, text in notes.items()}
    kind = "HorizontalPodAutoscaler"
    return namespaced(
        "autoscaling/v2", kind, meta["name"], meta["namespace"], spec, None, annotations
    )


def metric(
    name: str, *, of: Json | None = None, average: str = "10", value: str = "", **labels: str
) -> Json:
    """An External metric or, if it is `of` something, an Object one."""
    identifier = {"name": name, **({"selector": {"matchLabels": labels}} if labels else {})}
    target = (
        {"type": "Value", "value": value}
        if value
        else {"type": "AverageValue", "averageValue": average}
    )
    source = {"metric": identifier, "target": target}
    if of:
        return {"type": "Object", "object": {**source, "describedObject": _reference(of)}}
    return {"type": "External", "external": source}


def _reference(item: Json) -> Json:
    return {
        "apiVersion": item["apiVersion"],
        "kind": item["kind"],
        "name": item["metadata"]["name"],
    }


def workload(kind: str, name: str, spec: Json, pod_options: Json) -> Json:
    member = pod(name, **pod_options)
    metadata = {key: member["metadata"][key] for key in ("labels", "annotations")}
    template = {"metadata": metadata, "spec": member["spec"]}
    spec = {**spec, "selector": {"matchLabels": {"app": name}}, "template": template}
    return namespaced("apps/v1", kind, name, member["metadata"]["namespace"], spec)


def namespaced(
    api_version: str,
    kind: str,
    name: str,
    namespace: str,
    spec: Json,
    labels: Strings | None = None,
    annotations: Strings | None = None,
) -> Json:
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": dict(labels or {}),
        "annotations": dict(annotations or {}),
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
