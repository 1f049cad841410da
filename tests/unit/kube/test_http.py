"""The real transport, against a TLS server on loopback."""

import asyncio
import json
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from services.kube import credentials, http
from services.kube.client import Response
from tests.e2e.deploy.certificates import Authority, write_files

EXEC = "client.authentication.k8s.io/v1"


class Server:
    """It answers with the name in the client's certificate."""

    def __init__(self, folder):
        self.folder, self.authority = folder, Authority()
        own = write_files(folder / "server", self.authority.issue("server"))
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(own / "tls.crt", own / "tls.key")
        self.tls.load_verify_locations(own / "ca.crt")
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.url = ""

    async def answer(self, request):
        if wait := request.query.get("wait"):
            return web.Response(status=429, headers={"Retry-After": wait})
        peer = request.transport.get_extra_info("peercert")
        return web.json_response(peer["subject"][0][0][1] if peer else "nobody")

    def kubeconfig(self, user):
        cluster = {"server": self.url, "certificate-authority": "server/ca.crt"}
        body = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        }
        return str(write_files(self.folder, {"kubeconfig": json.dumps(body)}) / "kubeconfig")


@pytest.fixture
async def server(tmp_path):
    server = Server(tmp_path)
    runner = web.ServerRunner(web.Server(server.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=server.tls).start()
    server.url = "https://{}:{}".format(*runner.addresses[0])
    yield server
    await runner.cleanup()


async def test_a_certificate_that_is_rotated_in_place_is_used(server, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_S", 0)
    write_files(tmp_path, server.authority.issue("first"))
    path = server.kubeconfig({"client-certificate": "tls.crt", "client-key": "tls.key"})
    async with http.connect(path) as kube, asyncio.timeout(30):
        assert await kube.get("/me", str) == "first"

        write_files(tmp_path, server.authority.issue("second"))
        while await kube.get("/me", str) != "second":
            pass


async def test_a_ca_that_kubectl_accepts_passes_the_stricter_checks_of_newer_pythons(
    server, monkeypatch
):
    def as_in_python_3_13(usual=ssl.create_default_context, **options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    async with http.connect(server.kubeconfig({"token": "any"})) as kube:
        assert await kube.get("/me", str) == "nobody"


@pytest.mark.parametrize(("life_s", "good_for_s"), [(900, 720), (5, 60), (None, 60)])
async def test_a_plugin_is_not_run_again_while_its_token_has_long_to_live(
    server, life_s, good_for_s
):
    status = {"token": "any"}
    if life_s:
        status["expirationTimestamp"] = (datetime.now(UTC) + timedelta(seconds=life_s)).isoformat()
    output = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status})
    plugin = {"apiVersion": EXEC, "command": sys.executable, "args": ["-c", f"print({output!r})"]}

    loaded = await credentials.load_credentials(server.kubeconfig({"exec": plugin}))

    assert loaded.good_for_s == pytest.approx(good_for_s, rel=0.05)


@pytest.mark.parametrize(("header", "wait_s"), [("7", 7), ("Fri, 31 Dec 2100 23:59:59 GMT", 0)])
async def test_retry_after_is_read_in_seconds(server, header, wait_s):
    async with http.connect(server.kubeconfig({"token": "any"})) as kube:
        reply = await kube.transport.request("GET", "/me", {"wait": header}, None)

    assert reply == Response(429, b"", wait_s)
