"""The real Kueue admits a Job through a ProvisioningRequest that Tidemark serves."""

from services.kube.objects import PODS, Resource
from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL
from tests.e2e.custom_resources import answers
from tests.e2e.harness import HASTY, deleted_by_name, eventually
from tests.fakes.provisioning_requests import ATOMIC, CONSUMES, REQUESTS

KUEUE = "kueue.x-k8s.io"
GPU = "nvidia.com/gpu"
JOB = Resource("batch/v1", "jobs").path("default/train")
WORKERS = 4
BACK_OFF = "--initial-node-group-backoff-duration=15s"


def queue(**parameters):
    def of_kueue(kind, spec, **meta):
        metadata = {"name": "gpus", **meta}
        return {"apiVersion": f"{KUEUE}/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}

    config = {
        "provisioningClassName": ATOMIC,
        "managedResources": [GPU],
        "parameters": parameters,
        "retryStrategy": {"backoffLimitCount": 8, "backoffBaseSeconds": 5, "backoffMaxSeconds": 5},
    }
    check = {
        "controllerName": f"{KUEUE}/provisioning-request",
        "parameters": {"apiGroup": KUEUE, "kind": "ProvisioningRequestConfig", "name": "gpus"},
    }
    quotas = {"cpu": "100", "memory": "100Gi", GPU: "100"}
    flavor = {
        "name": "gpus",
        "resources": [{"name": k, "nominalQuota": v} for k, v in quotas.items()],
    }
    cluster_queue = {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
        "admissionChecksStrategy": {"admissionChecks": [{"name": "gpus"}]},
    }
    return (
        of_kueue("ResourceFlavor", {"nodeLabels": {POOL_LABEL: "gpu"}}),
        of_kueue("ProvisioningRequestConfig", config),
        of_kueue("AdmissionCheck", check),
        of_kueue("ClusterQueue", cluster_queue),
        of_kueue("LocalQueue", {"clusterQueue": "gpus"}, namespace="default"),
    )


def job():
    spec = manifests.pod("train", restartPolicy="Never")["spec"]
    spec["containers"][0]["resources"]["limits"] = {GPU: "1"}
    template = {"metadata": {"labels": {"app": "train"}}, "spec": spec}
    spec = {"parallelism": WORKERS, "completions": WORKERS, "template": template}
    return manifests.namespaced(
        "batch/v1", "Job", "train", "default", spec, {f"{KUEUE}/queue-name": "gpus"}
    )


async def until_read(sandbox, path, condition):
    await answers(lambda: sandbox.workload.get(path, dict), condition)


async def test_kueue_retries_after_a_stock_out_and_the_nodes_go_when_the_job_ends(
    sandbox, launcher
):
    declared = manifests.capacity_annotations("4", labels={POOL_LABEL: "gpu"})
    declared |= {f"{manifests.CAPACITY}/gpu-count": "1", f"{manifests.CAPACITY}/gpu-type": GPU}
    await sandbox.add_group("gpu", annotations=declared, hardware={"extended": {GPU: "1"}})
    sandbox.controllers.configure("default/gpu", boot_s=1, boot_spread_s=20)

    def sell_out(_node):
        sandbox.controllers.manager.nodes.on_change.remove(sell_out)
        sandbox.controllers.configure("default/gpu", failure_message="sold out")

    sandbox.controllers.manager.nodes.on_change.append(sell_out)
    tidemark = launcher.embedded(*HASTY, BACK_OFF, "--enable-provisioning-requests")
    await sandbox.create(*queue(ValidUntilSeconds="1"), job())

    # Part of the first attempt comes, and goes again. Kueue reads Failed, and starts no pod.
    first = await tidemark.logged("request_given_back")
    await tidemark.logged("request_ended", request=first["request"], why="expired")
    await eventually(lambda: sandbox.controllers.deletions and not sandbox.machines())
    sandbox.controllers.configure("default/gpu", failure_message=None, boot_spread_s=3)
    given_back = list(filter(None, deleted_by_name(sandbox)))
    assert 0 < len(given_back) < WORKERS
    assert sandbox.pods() == []

    # A later attempt is whole, and only then is the Job let go.
    await until_read(sandbox, JOB, lambda found: not found["spec"]["suspend"])
    assert len(sandbox.nodes("gpu")) == WORKERS
    await eventually(lambda: len(sandbox.running("train")) == WORKERS)
    [name] = {pod.metadata.annotations[CONSUMES] for pod in sandbox.pods()}
    assert f"default/{name}" != first["request"]
    await tidemark.logged("request_ended", request=f"default/{name}", why="consumed")
    assert sandbox.replicas("gpu") == WORKERS
    assert await tidemark.events("floor_raised") == []

    for pod in sandbox.pods():
        done = {"status": {"phase": "Succeeded"}}
        await sandbox.workload.patch(f"{PODS.path(pod.metadata.key)}/status", done, version=None)
    await until_read(sandbox, JOB, lambda found: found["status"].get("succeeded") == WORKERS)
    await until_read(sandbox, REQUESTS.path(), lambda found: not found["items"])
    await eventually(lambda: sandbox.replicas("gpu") == 0 and not sandbox.nodes())
