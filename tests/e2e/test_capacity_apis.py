"""A CapacityBuffer and a CapacityQuota, whose CRDs come and go while Tidemark runs."""

from services.kube.optional import CAPACITY_BUFFERS, CAPACITY_QUOTAS
from services.sandbox.cluster import POOL_LABEL
from tests.e2e.custom_resources import answers, installed
from tests.e2e.harness import HASTY, deleted_by_name, eventually, work

FLAGS = (
    "--capacity-buffer-controller-enabled",
    "--capacity-buffer-pod-injection-enabled",
    "--capacity-quotas-enabled",
)


async def status_of(kube, path, **fields):
    """Waits for a status with these fields, and gives its conditions."""
    found = await answers(
        lambda: kube.get(path, dict), lambda it: fields.items() <= it.get("status", {}).items()
    )
    return {each["type"]: each["status"] for each in found["status"]["conditions"]}


async def test_a_buffer_follows_its_workload_within_a_quota_until_its_crd_goes(sandbox, embedded):
    kube, quotas = sandbox.workload, CAPACITY_QUOTAS.at("v1alpha1")
    await sandbox.add_group("web")
    await sandbox.create(work("app", 1, "web", cpu="3"))
    limits = {"resources": {"cpu": "8", "nodes": 5}}
    app = {"apiGroup": "apps", "kind": "Deployment", "name": "app"}

    async with installed(kube, quotas, "CapacityQuota", "Cluster") as create_quota:
        selector = {"matchLabels": {POOL_LABEL: "web"}}
        quota = await create_quota("web", {"selector": selector, "limits": limits})
        tidemark = embedded(*HASTY, *FLAGS)
        await tidemark.logged("apis_changed")
        async with installed(kube, CAPACITY_BUFFERS.at("v1beta1"), "CapacityBuffer") as create:
            buffer = await create("spare", {"scalableRef": app, "percentage": 150})
            lost = await create("lost", {"podTemplateRef": {"name": "gone"}, "replicas": 1})

            ready = {"ReadyForProvisioning": "True", "Provisioning": "True"}
            assert await status_of(kube, buffer, replicas=2) == ready | {"LimitedByQuotas": "False"}
            strategy = "buffer.x-k8s.io/active-capacity"
            assert {*(await status_of(kube, lost, provisioningStrategy=strategy)).values()} == {
                "False"
            }
            used = {"resources": {"cpu": "8", "nodes": "2"}}
            assert await status_of(kube, quota, used=used) == {
                "Valid": "True",
                "Reconciled": "True",
            }
            assert sandbox.replicas("web") == 2

            await kube.patch(
                quota, {"spec": {"limits": {"resources": {"cpu": None}}}}, version=None
            )
            await status_of(kube, quota, used={"resources": {"nodes": "3"}})
            assert "CapacityBuffer default/spare" in await tidemark.cli("why", "group", "web")

    await eventually(lambda: len(sandbox.nodes()) == sandbox.replicas("web") == 1)
    assert len(deleted_by_name(sandbox)) == 2
