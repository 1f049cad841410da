"""Serves a made-up fleet as an API server would. A real one needs gigabytes at this size."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from services.sandbox import manifests
from services.sandbox.processes import HOST, free_ports
from tests.bench.fleet import DAEMONS, encode

VERSION = {"version": "v1beta2"}
KINDS = ("Machine", "MachineSet", "MachineDeployment", "Cluster")
KEPT = ("configmaps", "leases")
"""Tidemark writes its own of these, and reads them back."""


class Server:
    def __init__(self, fleet):
        self.resized = asyncio.Event()
        self.resized_at = {}
        """By the group's number: when its replicas were last written, on the event loop's clock."""
        self._machine_sets, self._set_changes = {}, defaultdict(asyncio.Queue)
        self.listed = asyncio.Event()
        self.pod_changes = asyncio.Queue()
        """Iterables of an event's type and its pod."""
        self._fleet = fleet
        self._kept = {}
        self._lists = {
            "pods": (fleet.pod_count, fleet.pod),
            "nodes": (fleet.size, fleet.node),
            "machines": (fleet.size, fleet.machine),
            "machinesets": (fleet.groups, self._machine_set),
            "daemonsets": (len(DAEMONS), fleet.daemon_set),
            "poddisruptionbudgets": (fleet.budget_count, fleet.budget),
            "clusters": (1, lambda _: encode(manifests.cluster())),
        }

    @asynccontextmanager
    async def running(self, kubeconfig):
        app, [port] = web.Application(), free_ports(1)
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, HOST, port).start()
        kubeconfig.write_text(json.dumps(_kubeconfig(f"http://{HOST}:{port}")))
        try:
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        *_, parent, last = request.path.split("/")
        if parent in KEPT or (last in KEPT and request.method == "POST"):
            return await self._keep(request, last)
        if request.method == "POST":
            return web.json_response({"metadata": {"name": "event", "resourceVersion": "1"}})
        if request.method == "PATCH" and parent == "machinesets":
            return self._patch(int(last.rpartition("-")[2]), await request.json())
        if "watch" in request.query:
            return await self._watch(request, last)
        if last == "cluster.x-k8s.io":
            return web.json_response({"preferredVersion": VERSION, "versions": [VERSION]})
        if parent == "cluster.x-k8s.io":
            served = [{"name": f"{kind.lower()}s", "kind": kind} for kind in KINDS]
            return web.json_response({"resources": served})
        if parent == "namespaces":
            return web.json_response({"metadata": {"name": last, "uid": "bench"}})
        if parent in self._lists:
            (count, make), suffix = self._lists[parent], last.rpartition("-")[2]
            number = int(suffix) if suffix.isdigit() else 0
            if number >= count:
                return web.json_response({"code": 404}, status=404)
            return web.Response(body=make(number))
        if last.endswith("s"):
            return self._list(last, request.query)
        return web.json_response({"code": 404}, status=404)

    def _machine_set(self, number):
        return self._machine_sets.get(number) or self._fleet.machine_set(number)

    def _patch(self, number, patch):
        """The count changes, but no machine ever comes."""
        made = json.loads(self._machine_set(number))
        made["spec"] |= patch.get("spec", {})
        made["metadata"]["annotations"] |= patch["metadata"].get("annotations", {})
        made["metadata"]["resourceVersion"] = str(int(made["metadata"]["resourceVersion"]) + 1)
        self._machine_sets[number] = encode(made)
        self._set_changes["machinesets"].put_nowait([(b"MODIFIED", encode(made))])
        self.resized_at[number] = asyncio.get_running_loop().time()
        self.resized.set()
        return web.json_response(made)

    async def _keep(self, request, name):
        if request.method != "GET":
            written = await request.json()
            name = written.get("metadata", {}).get("name", name)
            meta = {"metadata": {"name": name, "resourceVersion": "1"}}
            self._kept[name] = self._kept.get(name, {}) | written | meta
        if name not in self._kept:
            return web.json_response({"code": 404}, status=404)
        return web.json_response(self._kept[name])

    def _list(self, plural, query):
        count, make = self._lists.get(plural, (0, None))
        numbers = range(count)
        if plural == "machines" and "=group-" in query.get("labelSelector", ""):
            group = int(query["labelSelector"].partition("=group-")[2].partition(",")[0])
            numbers = numbers[group :: self._fleet.groups]
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", count))
        meta = {"resourceVersion": "1", "continue": str(end) if end < len(numbers) else ""}
        items = b",".join(make(number) for number in numbers[start:end])
        return web.Response(body=b'{"metadata":%b,"items":[%b]}' % (encode(meta), items))

    async def _watch(self, request, plural):
        if plural == "pods":
            self.listed.set()
        response = web.StreamResponse()
        await response.prepare(request)
        end = asyncio.get_running_loop().time() + int(request.query["timeoutSeconds"])
        changes = self.pod_changes if plural == "pods" else self._set_changes[plural]
        with suppress(TimeoutError, ConnectionError):
            while asyncio.get_running_loop().time() < end:
                async with asyncio.timeout_at(end):
                    batch = await changes.get()
                await response.write(
                    b"".join(b'{"type":"%b","object":%b}\n' % each for each in batch)
                )
        return response


def _kubeconfig(url):
    return {
        "clusters": [{"name": "bench", "cluster": {"server": url}}],
        "users": [{"name": "bench", "user": {}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        "current-context": "bench",
    }
