"""`tidemark plan` on a real control plane: it only reads, and it foretells what `run` does."""

import json

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from services.kube.objects import NODES, PODS
from services.sandbox.aws.account import FLAGS, Shop, open_account
from services.sandbox.manifests import hpa
from tests.e2e.forks import run_tidemark
from tests.e2e.harness import add_running_group, eventually, work

WORKERS = "MachineDeployment/default/workers"


async def plan(*arguments, stdin=b"", environment=None):
    done = await run_tidemark("plan", "--json", *arguments, stdin=stdin, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def dump(sandbox):
    """The API server's own lists, one after another."""
    resources = (NODES, PODS, sandbox.api.deployments, sandbox.api.sets, sandbox.api.machines)
    lists = [await sandbox.workload.get(each.path(), dict) for each in resources]
    return "\n".join(map(json.dumps, lists))


@pytest.fixture
async def witness(sandbox, tmp_path):
    """A kubeconfig that leads to the cluster through a relay, and the methods that it relayed."""
    methods = []

    async def relay(request):
        methods.append(request.method)
        if request.path.endswith("/limitranges"):
            return web.json_response({"message": "forbidden"}, status=403)
        sent = request.method, request.path, dict(request.query), await request.read() or None
        answer = await sandbox.workload.transport.request(*sent)
        return web.Response(status=answer.status, body=answer.body)

    async with RawTestServer(relay, host="127.0.0.1") as server:
        config = json.loads(sandbox.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.port}"}
        (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield kubeconfig, methods


async def test_a_plan_only_reads_and_run_then_buys_what_it_said(
    sandbox, witness, embedded, tmp_path
):
    await add_running_group(sandbox, "workers", 1)
    await sandbox.create(web_app := work("web", 1, "workers", cpu="3"))
    await eventually(lambda: sandbox.running("web"))
    api = work("api", 1, "workers", cpu="2")  # No two share a node, however they are scheduled.
    wanted = [work("web", 2, "workers", cpu="3"), api, work("lost", 1, "nowhere")]
    (manifests := tmp_path / "new.yaml").write_text(yaml.safe_dump_all(wanted))
    kubeconfig, methods = witness

    live = await plan(f"--kubeconfig={kubeconfig}", str(manifests), "--leader-elect=false")
    dumped = await plan("-", str(manifests), stdin=(await dump(sandbox)).encode("utf-16"))
    raised = await plan(
        f"--kubeconfig={kubeconfig}", "-", stdin=json.dumps(hpa(web_app, size=(3, 5))).encode()
    )

    assert raised["grow"] == {WORKERS: 2}
    assert set(methods) == {"GET"}
    assert "does not let you list limitranges" in live.pop("notes")[0]
    assert dumped.pop("notes") == []
    assert live == dumped
    assert (live["grow"], list(live["unplaceable"])) == ({WORKERS: 2}, ["default/lost-0"])

    await sandbox.scale(web_app, 2)
    await sandbox.create(api)
    await eventually(lambda: len(sandbox.pods("web")) + len(sandbox.pods("api")) == 3)
    embedded()
    await eventually(lambda: len(sandbox.running("web")) + len(sandbox.running("api")) == 3)
    assert sandbox.replicas("workers") == 1 + live["grow"][WORKERS]


async def test_a_plan_reads_the_groups_of_aws_and_changes_none(sandbox):
    async with open_account(sandbox) as account:
        shop = Shop(account, 1)
        await shop.open()
        await eventually(lambda: shop.rests_at(1))
        more = json.dumps(work("shop", 3, "web", cpu="3")).encode()

        flags = [f"--kubeconfig={sandbox.kubeconfig}", *FLAGS]
        made = await plan(*flags, "-", stdin=more, environment=account.environment)

    assert made["grow"] == {"web": 2}
    assert all(
        call.partition(":")[2].startswith(("Describe", "Get", "List"))
        for call in account.cloud.calls
    )
