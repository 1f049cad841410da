"""A ProvisioningRequest, from a CRD that comes late to nodes that go again."""

from services.sandbox.cluster import POOL_LABEL
from tests.e2e.custom_resources import answers, installed
from tests.e2e.harness import HASTY, deleted_by_name, eventually, work
from tests.fakes.provisioning_requests import (
    CHECK,
    CONSUMES,
    REQUESTS,
    pod_template,
    provisioning_request,
    true_conditions,
)


async def submit(sandbox, name, pods, *arguments, **parameters):
    await sandbox.create(
        pod_template(name, cpu="3", node_selector={POOL_LABEL: "gpu"}),
        provisioning_request(name, pods, *arguments, **parameters),
    )


async def answered(sandbox, name, kind):
    request = await answers(
        lambda: sandbox.workload.get(REQUESTS.path(f"default/{name}"), dict),
        lambda found: kind in true_conditions(found),
    )
    return true_conditions(request)[kind]


async def test_a_request_gets_ready_nodes_once_and_they_go_after_its_crd(sandbox, embedded):
    await sandbox.add_group("gpu", size=(0, 3))
    tidemark = embedded(*HASTY, "--enable-provisioning-requests")
    await tidemark.logged("apis_changed")

    async with installed(sandbox.workload, REQUESTS, "ProvisioningRequest"):
        await submit(sandbox, "train", 2)
        await submit(sandbox, "huge", 4)
        assert await answered(sandbox, "train", "Provisioned") == "CapacityIsProvisioned"
        assert len(sandbox.nodes()) == 2
        await submit(sandbox, "peek", 1, CHECK, noRetry="true")
        assert await answered(sandbox, "peek", "Failed") == "CapacityIsNotFound"

        node = sandbox.nodes()[0].metadata.name
        assert "Raise the maximum size" in await tidemark.cli("why", "request", "huge")
        assert "ProvisioningRequest default/train" in await tidemark.cli("why", "node", node)
        assert "default/train" in await tidemark.cli("history", "--json")

        job = work("train", 2, "gpu", cpu="3", annotations={CONSUMES: "train"})
        await sandbox.create(job)
        await tidemark.logged("request_ended", request="default/train", why="consumed")
        assert sandbox.replicas("gpu") == 2

    await sandbox.workload.delete("/api/v1/namespaces/default/podtemplates")
    await tidemark.logged("request_ended", request="default/train", why="withdrawn")
    await sandbox.scale(job, 0)
    await eventually(lambda: sandbox.replicas("gpu") == 0 and not sandbox.nodes())
    assert len(deleted_by_name(sandbox)) == 2
    assert "was provisioned at" in await tidemark.cli("why", "request", "train")
