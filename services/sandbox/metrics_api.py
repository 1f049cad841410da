"""A metrics adapter, served through the real API server's aggregation layer."""

import asyncio
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from aiohttp import web

from services.common.errors import SetupError, Unavailable
from services.kube.client import Kube, NotFound
from services.kube.objects import Object, Resource
from services.sandbox.cluster import Sandbox, now
from services.sandbox.control_plane import serving_certificate
from services.sandbox.processes import HOST
from services.sandbox.wire import Json, timestamp

EXTERNAL = "external.metrics.k8s.io/v1beta1"
CUSTOM = "custom.metrics.k8s.io/v1beta2"
API_SERVICES = Resource("apiregistration.k8s.io/v1", "apiservices")
SERVICES = Resource("v1", "services")
NAMESPACE, SERVICE = "kube-system", "sandbox-metrics"
PATIENCE_S = 60


@dataclass(frozen=True)
class Gauge:
    """One metric's values, and how late, stale or failed its reply is."""

    values: tuple[str, ...] = ()
    age_s: float = 0
    delay_s: float = 0
    status: int = 200


class MetricsApi:
    """Serves metrics by name, or by "name?selector" if they are asked for with a selector."""

    def __init__(self) -> None:
        self.gauges: dict[str, Gauge] = {}
        self.requests: Counter[str] = Counter()

    def set(self, metric: str, *values: object) -> None:
        self.gauges[metric] = Gauge(tuple(map(str, values)))

    async def answer(self, request: web.Request) -> web.Response:
        api, name = request.match_info["api"], request.path.rpartition("/")[2]
        selector = request.query.get("labelSelector" if api == EXTERNAL else "metricLabelSelector")
        key = f"{name}?{selector}" if selector else name
        self.requests[key] += 1
        gauge = self.gauges.get(key, Gauge(status=404))
        await asyncio.sleep(gauge.delay_s)
        if gauge.status != 200:
            failure = {"kind": "Status", "apiVersion": "v1", "status": "Failure"}
            return web.json_response(failure | {"code": gauge.status}, status=gauge.status)
        about: Json = {"metricName": name, "metricLabels": {}}
        if api == CUSTOM:
            about = {"describedObject": {}, "metric": {"name": name}}
        at = timestamp(now() - timedelta(seconds=gauge.age_s))
        items = [{**about, "timestamp": at, "value": value} for value in gauge.values]
        kind = "ExternalMetricValueList" if api == EXTERNAL else "MetricValueList"
        return web.json_response({"kind": kind, "apiVersion": api, "metadata": {}, "items": items})


@asynccontextmanager
async def serve_metrics(sandbox: Sandbox) -> AsyncIterator[MetricsApi]:
    metrics, app, kube = MetricsApi(), web.Application(), sandbox.workload
    api = f"/apis/{{api:{EXTERNAL}|{CUSTOM}}}"
    app.router.add_get(api, _discovery)
    app.router.add_get(f"{api}/namespaces/{{rest:.+}}", metrics.answer)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*serving_certificate(sandbox.kubeconfig))
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, HOST, 0, ssl_context=tls).start()
        # A Service of this type has no endpoints to be checked.
        spec = {"type": "ExternalName", "externalName": HOST}
        await kube.create(
            SERVICES.path(f"{NAMESPACE}/"), {"metadata": {"name": SERVICE}, "spec": spec}
        )
        stack.push_async_callback(_delete, kube, SERVICES.path(f"{NAMESPACE}/{SERVICE}"))
        for each in (EXTERNAL, CUSTOM):
            made = await kube.create(
                API_SERVICES.path(), _api_service(each, runner.addresses[0][1])
            )
            stack.push_async_callback(_delete, kube, API_SERVICES.path(made.name))
        for each in (EXTERNAL, CUSTOM):
            await _until_served(kube, each)
        yield metrics


async def _discovery(request: web.Request) -> web.Response:
    resource = {"name": "any", "namespaced": True, "kind": "MetricValueList", "verbs": ["get"]}
    listed = {"groupVersion": request.match_info["api"], "resources": [resource]}
    return web.json_response({"kind": "APIResourceList", "apiVersion": "v1", **listed})


def _api_service(api: str, port: int) -> Json:
    group, version = api.split("/")
    spec = {
        "group": group,
        "version": version,
        "service": {"namespace": NAMESPACE, "name": SERVICE, "port": port},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    return {"metadata": {"name": f"{version}.{group}"}, "spec": spec}


async def _until_served(kube: Kube, api: str) -> None:
    for _ in range(PATIENCE_S * 10):
        with suppress(Unavailable):
            await kube.get(f"/apis/{api}", Object)
            return
        await asyncio.sleep(0.1)
    raise SetupError(f"The API server does not serve the sandbox's {api} after {PATIENCE_S} s.")


async def _delete(kube: Kube, path: str) -> None:
    with suppress(NotFound):
        await kube.delete(path)
