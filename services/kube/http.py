"""The real transport. kubernetes-asyncio finds the credentials and sets up the connection pool.

Importing it takes a second, so only the services that talk to a cluster import this module.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import structlog
import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from services.errors import SetupError, Unavailable
from services.kube.client import Kube, Query, Response

CREDENTIALS_LIFE_S = 60
CREDENTIALS_TIMEOUT_S = 30
REFUSED_RELOAD_PAUSE_S = 1


@asynccontextmanager
async def connect(kubeconfig: str | None) -> AsyncIterator[Kube]:
    """Connect by a kubeconfig file or, with none, as the pod that this runs in."""
    transport = HttpTransport(kubeconfig, await _load(kubeconfig))
    try:
        yield Kube(transport)
    finally:
        await transport.close()


async def _load(kubeconfig: str | None) -> Configuration:
    loaded = Configuration()
    if kubeconfig is None:
        try:
            config.load_incluster_config(loaded, try_refresh_token=False)
        except config.ConfigException:
            raise SetupError(
                "No cluster is named, and this is not a pod with a service account. "
                "Pass --kubeconfig=FILE."
            ) from None
        return loaded
    if not any(Path(part).expanduser().is_file() for part in kubeconfig.split(os.pathsep)):
        raise SetupError(f"The kubeconfig {kubeconfig} is not a file. Check the path.")
    try:
        async with asyncio.timeout(CREDENTIALS_TIMEOUT_S):
            await config.load_kube_config(kubeconfig, None, loaded, persist_config=False)
    except Exception as error:  # The loader lets anything out of a malformed file.
        # A parser quotes the line at fault, and a plugin's output follows its exit status.
        # Either may hold a token.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else str(error)
        cause = cause.partition(". ")[0] if cause.startswith("exec:") else cause
        raise SetupError(
            f"The kubeconfig {kubeconfig} cannot be used: {cause or 'its plugin did not answer'}. "
            "Check it with kubectl."
        ) from None
    return loaded


class HttpTransport:
    def __init__(self, kubeconfig: str | None, loaded: Configuration) -> None:
        self._kubeconfig = kubeconfig
        self._config = loaded
        self._loaded_at = time.monotonic()
        self._reloading: asyncio.Task[None] | None = None
        self._retired: RESTClientObject | None = None
        try:
            self._pool = RESTClientObject(loaded)
        except OSError as error:
            raise SetupError(
                f"The certificates in {kubeconfig} cannot be used: {error}. Check it with kubectl."
            ) from None

    async def request(self, method: str, path: str, query: Query, body: bytes | None) -> Response:
        async with self._open(method, path, query, body) as response:
            return Response(response.status, await response.read())

    async def watch(self, path: str, query: Query, on_line: Callable[[bytes], None]) -> Response:
        async with self._open("GET", path, query, None) as response:
            if response.status != 200:
                return Response(response.status, await response.read())
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    on_line(line)
                # A buffered chunk arrives without yielding, and a backlog must not starve leases.
                await asyncio.sleep(0)
            return Response(200)

    async def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()
        if self._retired:
            await self._retired.close()
        await self._pool.close()

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, query: Query, body: bytes | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        self._reload_after(CREDENTIALS_LIFE_S)
        try:
            response = await self._send(method, path, query, body)
            if response.status == 401 and (reloading := self._reload_after(REFUSED_RELOAD_PAUSE_S)):
                response.release()
                await asyncio.shield(reloading)
                response = await self._send(method, path, query, body)
            async with response:
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(
                f"the Kubernetes API at {self._config.host} cannot be reached: {error}"
            ) from None

    async def _send(
        self, method: str, path: str, query: Query, body: bytes | None
    ) -> aiohttp.ClientResponse:
        headers = {
            "Accept": "application/json",
            "Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json",
            # The API server names a field's last writer after this.
            "User-Agent": "tidemark",
        }
        if token := self._config.api_key.get("BearerToken"):
            headers["Authorization"] = token.strip()
        session: aiohttp.ClientSession = self._pool.pool_manager
        return await session.request(
            method,
            f"{self._config.host}{path}",
            params=query,
            data=body,
            headers=headers,
            proxy=self._config.proxy,
            server_hostname=self._config.tls_server_name,
            timeout=aiohttp.ClientTimeout(),
        )

    def _reload_after(self, age_s: float) -> asyncio.Task[None] | None:
        """Tokens rotate and plugins' credentials expire, and the library rereads neither."""
        if self._reloading is None and time.monotonic() - self._loaded_at >= age_s:
            self._reloading = asyncio.create_task(self._reload())
        return self._reloading

    async def _reload(self) -> None:
        try:
            loaded = await _load(self._kubeconfig)
            if loaded.host != self._config.host:
                raise SetupError(f"the kubeconfig now names another server, {loaded.host}")
            if loaded.cert_file != self._config.cert_file:
                if self._retired:
                    await self._retired.close()
                self._retired, self._pool = self._pool, RESTClientObject(loaded)
            self._config = loaded
        except (SetupError, OSError) as error:
            structlog.get_logger().warning("keeping the old credentials", error=str(error))
        finally:
            self._loaded_at = time.monotonic()
            self._reloading = None
