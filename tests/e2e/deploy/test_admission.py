"""What the real API server lets the actuator's own token write, under the chart's defaults."""

import asyncio
import secrets
from contextlib import suppress

import pytest

from services.actuator.removal import marks
from services.actuator.removal.reattacher import reattach
from services.kube.client import Denied
from services.kube.deployments import DEPLOYMENTS, detaching
from services.kube.http import connect
from services.kube.nodes import WireNode
from services.kube.objects import CONFIG_MAPS, LEASES, NODES, PODS, Object, Resource
from services.kube.workloads.hpas import HPAS
from services.sandbox import manifests
from services.sandbox.clusterapi.api import MAX_SIZE
from tests.e2e.deploy.pods import kubeconfig_of
from tests.e2e.deploy.tools import Namespace
from tests.e2e.harness import PATIENCE_S, add_running_group, eventually

WEB = Resource("apps/v1", "deployments").path("default/web")
SLEEP = {"labels": {"tidemark.dev/asleep": "a"}, "annotations": {"tidemark.dev/sleep": "{}"}}
TAKEN = "tidemark.dev/removal-label"
OWNER = ("apiVersion", "kind", "name", "uid")
UNREACHABLE = {"key": "example.com/a", "effect": "NoExecute", "timeAdded": "2030-01-01T00:00:00Z"}


@pytest.fixture
async def actuator(sandbox, kubeconfig, tmp_path):
    namespace = Namespace(kubeconfig, f"chart-{secrets.token_hex(4)}")
    await namespace.create()
    await namespace.install(
        {
            "drains": {"startFirst": True, "deletePods": True},
            "clusterAPI": {"autoprovisioning": True},
        }
    )
    path = await kubeconfig_of(namespace, "tidemark-all", tmp_path / "actuator")
    async with connect(str(path)) as kube:
        yield kube
    await namespace.empty()


async def is_refused(kube, method, path, body=None):
    """By a policy, and not by RBAC or by validation. It is a dry run."""
    try:
        await kube._send(method, path, {"dryRun": "All"}, body)
    except Denied as denial:
        if "Tidemark may" not in str(denial):
            raise
        return True
    return False


def meta(**fields):
    return {"metadata": fields}


def pod(**fields):
    return {"spec": {"template": {"spec": fields}}}


async def test_the_actuator_may_write_counts_and_its_own_marks_and_nothing_else(sandbox, actuator):
    await add_running_group(sandbox, "workers", 1)
    await sandbox.create(web := manifests.deployment("web", 0), hpa := manifests.hpa(web))
    [name], [machine] = (each.metadata.name for each in sandbox.nodes()), sandbox.machines()
    api, node, status = sandbox.api, NODES.path(name), HPAS.path("default/web") + "/status"
    group, machine_path = (
        api.deployments.path("default/workers"),
        api.machines.path(machine.metadata.key),
    )
    await sandbox.workload.patch(node, {"spec": {"taints": [UNREACHABLE]}}, version=None)
    loner = {"apiVersion": api.machines.api_version, "kind": "Machine", **meta(name="control")}
    paused = {"cluster.x-k8s.io/paused": ""}
    loner["metadata"]["annotations"] = paused
    loner["spec"] = (await sandbox.workload.get(machine_path, dict))["spec"] | {"providerID": None}
    await sandbox.workload.create(api.machines.path("default/"), loner)
    finalizers = [*machine.metadata.finalizers, "tidemark.dev/removal"]
    label, value = next(iter(machine.metadata.labels.items()))
    taking = meta(labels={label: None}, annotations={TAKEN: f"{label}={value}"})
    nomination = {"status": {"nominatedNodeName": name}}
    evicting = {"key": "tidemark.dev/removing", "effect": "NoExecute"}
    await sandbox.create(
        manifests.deployment("site", 1, tolerations=[{"operator": "Exists"}]),
        manifests.pod("bare", cpu="999"),
    )
    await eventually(lambda: sandbox.running("site"))
    replica, bare = PODS.path(sandbox.running("site")[0].metadata.key), PODS.path("default/bare")
    waiting, bound = f"{bare}/status", f"{replica}/status"
    site = (await sandbox.workload.get(DEPLOYMENTS.path("default/site"), Object)).metadata
    attached = await sandbox.workload.get(replica, dict)
    detach = detaching((await sandbox.workload.get(replica, Object)).metadata, site, "a")
    other_image = [attached["spec"]["containers"][0] | {"image": "other"}]
    harmful = {
        "a pod's image": ("PATCH", replica, {"spec": {"containers": other_image}}),
        "a pod's label": ("PATCH", replica, meta(labels={"app": "other"})),
        "a pod's hash": ("PATCH", replica, meta(labels={"pod-template-hash": None})),
        "a pod's controller": ("PATCH", replica, meta(ownerReferences=None)),
        "a pod of no Deployment": ("PATCH", bare, meta(labels={"tidemark.dev/removal": "a"})),
        "a pod on no node": ("DELETE", bare),
        "image": ("PATCH", WEB, pod(containers=[{"name": "a", "image": "other"}])),
        "account": ("PATCH", WEB, pod(serviceAccountName="admin")),
        "more than replicas": ("PATCH", WEB, {"spec": {"replicas": 2, "paused": True}}),
        "a label": ("PATCH", WEB, meta(labels={"team": "a"})),
        "an annotation": ("PATCH", WEB, meta(annotations={"team": "a"})),
        "a finalizer": ("PATCH", WEB, meta(finalizers=["example.com/a"])),
        "an owner": ("PATCH", WEB, meta(ownerReferences=[dict.fromkeys(OWNER, "v1")])),
        "a node's label": ("PATCH", node, meta(labels={"trusted": "true"})),
        "another's taint": ("PATCH", node, {"spec": {"taints": None}}),
        "an evicting taint": ("PATCH", node, {"spec": {"taints": [UNREACHABLE, evicting]}}),
        "an HPA's count": ("PATCH", status, {"status": {"desiredReplicas": 9}}),
        "a pod's address": ("PATCH", waiting, {"status": {"podIP": "192.0.2.1"}}),
        "a pod's phase": ("PATCH", waiting, {"status": {"phase": "Failed"}}),
        "a label with a nomination": ("PATCH", waiting, nomination | meta(labels={"app": "web"})),
        "a bound pod's nomination": ("PATCH", bound, nomination),
        "a group's template": ("PATCH", group, pod(version="v9.9.9")),
        "a group's bounds": ("PATCH", group, meta(annotations={MAX_SIZE: "999"})),
        "a machine's spec": ("PATCH", machine_path, {"spec": {"version": "v9.9.9"}}),
        "a machine's label": ("PATCH", machine_path, meta(labels={"trusted": "true"})),
        "a label that it never had": ("PATCH", machine_path, meta(annotations={TAKEN: "a=b"})),
        "a machine's finalizer": ("PATCH", machine_path, meta(finalizers=["example.com/a"])),
        "a machine of no group": ("DELETE", api.machines.path("default/control")),
        "a person's group": ("DELETE", group),
        "a ConfigMap": ("POST", CONFIG_MAPS.path("kube-system/"), meta(name="coredns-custom")),
        "a Lease": ("POST", LEASES.path("kube-system/"), meta(name="another")),
    }
    needed = {
        "a detachment": ("PATCH", replica, detach),
        "a pod past a deadline": ("DELETE", replica),
        "a sleep": ("PATCH", WEB, {"metadata": SLEEP, "spec": {"replicas": 3}}),
        "a scale": ("PATCH", f"{WEB}/scale", {"spec": {"replicas": 3}}),
        "a nomination": ("PATCH", waiting, nomination),
        "a withdrawal": ("PATCH", waiting, {"status": {"nominatedNodeName": None}}),
        "a count": ("PATCH", group, {"spec": {"replicas": 2}}),
        "a hold": ("PATCH", machine_path, meta(finalizers=finalizers)),
        "a label, noted": ("PATCH", machine_path, taking),
        "a deletion": ("DELETE", machine_path),
        "the memory": ("POST", CONFIG_MAPS.path("kube-system/"), meta(name="tidemark-memory")),
    }

    async def refused(writes):
        return {what for what, write in writes.items() if await is_refused(actuator, *write)}

    # The API server loads new policies about once a second.
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_S):
            while await refused(harmful) != set(harmful):
                await asyncio.sleep(0.2)

    assert await refused(harmful | needed) == set(harmful)
    await marks.mark(
        actuator,
        await actuator.get(node, WireNode),
        "a",
        machine.metadata.creation_timestamp,
        cordon=True,
    )
    await marks.unmark(actuator, name, "a")
    await actuator.patch(replica, detach, version=None)
    await eventually(lambda: len(sandbox.running("site")) == 2)
    await reattach(actuator, (await actuator.get(replica, Object)).metadata.key, "a")
    await eventually(lambda: len(sandbox.running("site")) == 1)
    for change in (taking, meta(labels={label: value}, annotations={TAKEN: None})):
        await actuator.patch(machine_path, change, version=None)
    assert not await is_refused(sandbox.workload, *harmful["image"]), "others are not limited"
    await sandbox.delete(hpa)
