"""Builders of the manifests that no demo needs."""

from typing import Any

from services.sandbox.manifests import namespaced, node_group, workload
from services.sandbox.wire import Json


def machine_deployment(name: str, **options: Any) -> Json:
    return node_group("MachineDeployment", name, **options)


def machine_set(name: str, **options: Any) -> Json:
    return node_group("MachineSet", name, **options)


def stateful_set(name: str, replicas: int = 1, **pod_options: Any) -> Json:
    return workload("StatefulSet", name, {"replicas": replicas, "serviceName": name}, pod_options)


def daemon_set(name: str, *, cpu: str = "100m", **pod_options: Any) -> Json:
    options = {"cpu": cpu, "tolerations": [{"operator": "Exists"}], **pod_options}
    return workload("DaemonSet", name, {}, options)


def disruption_budget(app: str, *, max_unavailable: int = 0, namespace: str = "default") -> Json:
    spec = {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}}
    return namespaced("policy/v1", "PodDisruptionBudget", app, namespace, spec)
