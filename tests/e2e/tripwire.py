"""A proxy in front of the test's API server that can strike just before or after a write."""

import json
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from services.sandbox.processes import HOST, free_ports


@asynccontextmanager
async def tripwire(kubeconfig, folder, strikes):
    """Yields a kubeconfig. If `strikes(moment, method, path, body)`, the write goes no further."""
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    upstream, [port] = cluster["server"], free_ports(1)
    authorization = f"Bearer {config['users'][0]['user']['token']}"

    async def relay(request):
        body = await request.read()
        write = request.method != "GET" and (request.method, request.path, body.decode())
        if write and strikes("before", *write):
            return web.Response(status=503)
        headers = {"Authorization": authorization, "Content-Type": request.content_type}
        url = upstream + request.raw_path
        async with session.request(request.method, url, data=body, headers=headers) as answer:
            if write and answer.ok and strikes("after", *write):
                return web.Response(status=503)
            response = web.StreamResponse(status=answer.status)
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            return response

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session:
        runner = web.ServerRunner(web.Server(relay), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, HOST, port).start()
        cluster["server"] = f"http://{HOST}:{port}"
        (folder / "kubeconfig").write_text(json.dumps(config))
        try:
            yield folder / "kubeconfig"
        finally:
            await runner.cleanup()
