"""NO_PROXY, as Go reads it. Only a proxy on loopback, which forwards nothing, is ever contacted."""

import asyncio
import base64
import json

import pytest

from services.common.errors import Unavailable
from services.common.proxies import proxy_for
from services.kube import http

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("", "10.96.0.1", False),
        ("", "127.0.0.2", True),
        ("", "localhost:6443", True),
        ("*", "api.test", True),
        ("a.test, 10.96.0.0/12", "10.96.0.1:443", True),
        ("10.96.0.7/12", "10.96.0.1", True),
        ("10.96.0.0/12", "10.112.0.1", False),
        ("10.96.0.0/12", "[::ffff:10.96.0.1]", True),
        ("10.96.0.0/12", "api.test", False),
        ("10.96.0.0/99,,:443,[", "10.96.0.1", False),
        ("10.0.0.0/8,fd00::/8", "[fd00::1]:443", True),
        ("fd00:0::1", "[fd00::1]", True),
        ("[fd00::1]:6443", "[fd00::1]", False),
        ("10.96.0.1:443", "10.96.0.1", True),
        ("10.96.0.1:6443", "10.96.0.1", False),
        ("0.1", "10.96.0.1", False),
        ("API.test", "api.test", True),
        ("api.test", "eu.api.test", True),
        ("api.test", "myapi.test", False),
        (".api.test", "api.test", False),
        ("*.api.test", "eu.api.test", True),
        ("api.test:6443", "api.test:6443", True),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("NO_PROXY", no_proxy)

    assert proxy_for(f"https://{host}/api") == (None if is_direct else PROXY)


@pytest.mark.parametrize(("no_proxy", "is_asked"), [("127.0.0.0/8", False), ("10.0.0.0/8", True)])
async def test_the_kubernetes_client_goes_by_it_and_shows_no_password(
    monkeypatch, tmp_path, no_proxy, is_asked
):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def hang_up(_reader, writer):
        writer.close()

    async with (
        await asyncio.start_server(refuse, "127.0.0.1") as proxy,
        await asyncio.start_server(hang_up, "127.0.0.1") as api,
    ):
        proxy_port, api_port = (each.sockets[0].getsockname()[1] for each in (proxy, api))
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{proxy_port}")
        monkeypatch.setenv("NO_PROXY", no_proxy)
        # So that loopback can stand for any other address.
        monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{api_port}"}}],
            "users": [{"name": "a", "user": {"token": "any"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with http.connect(str(tmp_path / "kubeconfig")) as kube:
            with pytest.raises(Unavailable) as caught:
                await kube.get("/version", dict)

    header = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:hunter2")
    assert [header in each for each in asked] == [True] * is_asked
    assert "hunter2" not in str(caught.value)
