"""The real transport, against a server on loopback that takes one token at a time."""

import asyncio
import json
import sys

import pytest
from aiohttp import web

from services.common.errors import SetupError
from services.kube import credentials, http
from services.kube.client import ApiError
from services.kube.objects import Object

PLUGIN = """\
import json, pathlib, sys
status = {"token": pathlib.Path(sys.argv[1]).read_text()}
print(json.dumps({"apiVersion": sys.argv[2], "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture
async def server():
    valid = {"token": "first", "refused": 0}

    async def answer(request):
        if request.headers.get("Authorization") != f"Bearer {valid['token']}":
            valid["refused"] += 1
            return web.json_response({"message": "Unauthorized"}, status=401)
        if "watch" in request.query:
            return web.Response(body=b"x" * 3_000_000 + b"\nshort\n")
        return web.json_response({"metadata": {"name": "found"}})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    valid["url"] = "http://{}:{}".format(*runner.addresses[0])
    yield valid
    await runner.cleanup()


def kubeconfig(folder, url, user):
    body = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url}}],
        "users": [{"name": "test", "user": user}],
    }
    (folder / "kubeconfig").write_text(json.dumps(body))
    return str(folder / "kubeconfig")


@pytest.fixture(params=["token file", "exec plugin"])
def user(request, tmp_path):
    token, version = tmp_path / "token", "client.authentication.k8s.io/v1"
    token.write_text("first")
    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(token), version],
    }
    return {"tokenFile": str(token)} if request.param == "token file" else {"exec": plugin}


async def test_a_refused_token_is_fetched_anew(server, user, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "REFUSED_RELOAD_PAUSE_S", 0)
    async with http.connect(kubeconfig(tmp_path, server["url"], user)) as kube:
        await kube.get("/thing", Object)
        server["token"] = "second"
        with pytest.raises(ApiError, match="401"):
            await kube.get("/thing", Object)

        (tmp_path / "token").write_text("second")
        assert (await kube.get("/thing", Object)).metadata.name == "found"


async def test_a_token_is_reread_before_anything_refuses_it(server, user, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_S", 0)
    async with http.connect(kubeconfig(tmp_path, server["url"], user)) as kube, asyncio.timeout(30):
        (tmp_path / "token").write_text("rotated")
        while not server["refused"]:
            await kube.transport.request("GET", "/thing", {}, None)


async def test_a_watch_line_may_be_longer_than_any_buffer(server, tmp_path):
    async with http.connect(kubeconfig(tmp_path, server["url"], {"token": "first"})) as kube:
        lines = []
        await kube.transport.watch("/things", {"watch": "true"}, lines.append)

    assert list(map(len, lines)) == [3_000_000, 5]


async def test_a_malformed_kubeconfig_does_not_leak_its_token(tmp_path):
    (tmp_path / "kubeconfig").write_text("users:\n- token: hunter2: oops\n")

    with pytest.raises(SetupError, match="not valid YAML") as refusal:
        await http.connect(str(tmp_path / "kubeconfig")).__aenter__()

    assert "hunter2" not in str(refusal.value)


async def test_a_failing_plugins_output_is_not_repeated(tmp_path):
    failing = {"command": "sh", "args": ["-c", "echo hunter2 >&2; exit 3"], "apiVersion": "v1"}

    with pytest.raises(SetupError, match="returned 3") as refusal:
        await http.connect(
            kubeconfig(tmp_path, "http://127.0.0.1:1", {"exec": failing})
        ).__aenter__()

    assert "hunter2" not in str(refusal.value)
