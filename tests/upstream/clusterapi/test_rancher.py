"""The real controllers behind a webhook like Rancher's, which sees only the scale subresource."""

import ssl

import pytest
from aiohttp import web

from services.kube.objects import Resource
from services.sandbox.clusterapi.api import GROUP, RANCHER_POOL
from services.sandbox.processes import HOST, free_ports
from tests.e2e.deploy.certificates import Authority, write_files
from tests.e2e.harness import HASTY, eventually, work
from tests.upstream.clusterapi.test_scaling import SLOW_S, is_at, went_by_name_and_empty
from tests.upstream.installing import ADMISSION, client_config

WEBHOOKS = Resource(ADMISSION, "validatingwebhookconfigurations")
RULE = {
    "apiGroups": [GROUP],
    "apiVersions": ["v1beta2"],
    "operations": ["UPDATE"],
    "resources": ["machinedeployments/scale"],
}


@pytest.fixture
async def quantities(kube, tmp_path):
    """Each count that the webhook was told of."""

    async def admit(request):
        review = await request.json()
        asked = review.pop("request")
        told.append(asked["object"]["spec"].get("replicas", 0))
        return web.json_response(review | {"response": {"uid": asked["uid"], "allowed": True}})

    told, [port], files = [], free_ports(1), Authority().issue("rancher")
    folder, tls = write_files(tmp_path / "tls", files), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    app = web.Application()
    app.router.add_post("/", admit)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, HOST, port, ssl_context=tls).start()
    webhook = {
        "name": "scale.rancher.example.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client_config(port, files, "/"),
        "rules": [RULE],
        "sideEffects": "NoneOnDryRun",
    }
    await kube.create(WEBHOOKS.path(), {"metadata": {"name": "rancher"}, "webhooks": [webhook]})
    yield told
    await kube.delete(WEBHOOKS.path("rancher"))
    await runner.cleanup()


async def test_every_count_reaches_the_webhook(sandbox, infrastructure, quantities, embedded):
    await sandbox.add_group("workers", machine_labels={RANCHER_POOL: "workers"})
    app = work("app", 3, "workers", cpu="3")
    await sandbox.create(app)
    tidemark = embedded(*HASTY)
    await eventually(lambda: is_at(sandbox, nodes=3, pods=3), SLOW_S)
    assert quantities[-1] == 3

    await sandbox.scale(app, 0)

    await eventually(lambda: is_at(sandbox, nodes=0, pods=0), SLOW_S)
    await tidemark.removals_ended()
    # The machines of a batch share one write, which starts from the count that the last one left.
    counts = dict.fromkeys(each["before"] for each in await tidemark.events("deletion_sent"))
    assert list(dict.fromkeys(quantities[quantities.index(3) :])) == [*counts, 0]
    assert went_by_name_and_empty(sandbox.controllers.deletions)
    assert len(infrastructure.launched) == 3
    assert await tidemark.events("removal_aborted") == []
