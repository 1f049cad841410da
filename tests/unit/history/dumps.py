"""What kubectl would print of a cluster, and the plan for it."""

import json
from datetime import UTC, datetime

from events.settings import Policies, Settings
from services.forecast.plan.dump import Dump
from services.forecast.plan.files import parse_objects
from services.forecast.plan.planner import Question, make_plan
from services.providers.clusterapi import connect
from services.sandbox import manifests
from tests.fakes import builders

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
CAPI = "cluster.x-k8s.io"
WORKERS = "MachineDeployment/default/workers"


def owned(manifest, kind, name):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def applied(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"uid": "0-1"}}


def plain(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def group(name="workers", nodes=0, size=(0, 10), cpu="4", price="0.5", taints=(), notes=None):
    """A MachineDeployment with its MachineSet, Machines and nodes, which are name-0 and so on."""
    notes = {**manifests.capacity_annotations(cpu), "tidemark.dev/price": price, **(notes or {})}
    deployment = builders.machine_deployment(name, replicas=nodes, size=size, annotations=notes)
    machine_set = builders.machine_set(f"{name}-abc", replicas=nodes, template=name)
    objects = [applied(deployment), owned(machine_set, "MachineDeployment", name)]
    for node_name in (f"{name}-{number}" for number in range(nodes)):
        status = {"nodeRef": {"name": node_name}}
        machine = plain("Machine", node_name, f"{CAPI}/v1beta2", status=status)
        objects += [owned(machine, "MachineSet", f"{name}-abc"), node(node_name, name, cpu, taints)]
    return objects


def node(name, group_name, cpu, taints):
    status = {
        "allocatable": {"cpu": cpu, "memory": "16Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    made = plain("Node", name, spec={"taints": list(taints)}, status=status)
    made["metadata"]["labels"] = {"kubernetes.io/hostname": name}
    made["metadata"]["annotations"] = {
        f"{CAPI}/machine": name,
        f"{CAPI}/cluster-namespace": "default",
        f"{CAPI}/owner-kind": "MachineSet",
        f"{CAPI}/owner-name": f"{group_name}-abc",
    }
    return made


def running(app, *nodes, cpu="3", labels=None, **options):
    """A Deployment's pods, one on each of these nodes."""
    labels = {"app": app, "pod-template-hash": "7d9", **(labels or {})}
    pods = (
        manifests.pod(f"{app}-7d9-{number}", cpu=cpu, labels=labels, nodeName=on, **options)
        for number, on in enumerate(nodes)
    )
    return [applied(owned(pod, "ReplicaSet", f"{app}-7d9")) for pod in pods]


def workload(kind, name, spec, api_version="apps/v1", **pod_options):
    made = manifests.workload(kind, name, {}, pod_options) | {"apiVersion": api_version}
    if kind == "Job":
        del made["spec"]["selector"]
        made["spec"]["template"]["spec"].setdefault("restartPolicy", "Never")
    return made | {"spec": made["spec"] | spec}


def claim(name, size="1Gi", **spec):
    asked = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return plain("PersistentVolumeClaim", name, spec=asked | spec)


def containers(manifest):
    return manifest["spec"].get("template", manifest)["spec"]["containers"]


async def plan(*objects, nodes=(), policies=None, default_namespace="default", **settings):
    dump = Dump(default_namespace)
    dump.add("dump", parse_objects(json.dumps(objects).encode()))
    rules = {"settings": Settings(**settings), "policies": Policies(policies or {})}
    return await make_plan(Question(dump, connect, NOON, nodes=nodes, **rules))
