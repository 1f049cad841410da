"""Asks the real kube-scheduler on which nodes each pod fits.

An extender is shown the nodes that passed every filter, notes them and refuses them all. So one
pod is judged against every node at once, and nothing is ever bound.
"""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from services.kube.objects import PODS
from services.kube.pods import WirePod
from services.sandbox.processes import HOST, Processes, free_ports
from services.sandbox.tools import find_tool
from tests.e2e.differential.clusters import JUDGE


async def feasible_nodes(kubeconfig, kube, feature_gates=""):
    """For each unbound pod. The scheduler starts afresh, so its caches hold the whole cluster."""
    async with _extender() as (url, feasible):
        with Processes() as processes:
            config = processes.folder / "scheduler.json"
            config.write_text(json.dumps(_configuration(kubeconfig, url)))
            command = [find_tool("kube-scheduler"), f"--config={config}", "--secure-port=0"]
            command.append(f"--feature-gates={feature_gates}")
            scheduler = processes.start("kube-scheduler", command)
            async with asyncio.timeout(60):
                while True:
                    pods = await kube.list(
                        PODS.path(), WirePod, {"fieldSelector": "spec.nodeName="}
                    )
                    if all(map(_is_judged, pods)):
                        return {
                            pod.metadata.key: feasible.get(pod.metadata.key, set()) for pod in pods
                        }
                    assert scheduler.running, scheduler.last_words()
                    await asyncio.sleep(0.2)


def _is_judged(pod):
    """A selector that fails is an error to the scheduler, and its pod then fits nowhere."""
    return any(pod.status.has("PodScheduled", why) for why in ("Unschedulable", "SchedulerError"))


@asynccontextmanager
async def _extender():
    feasible = {}

    async def refuse(request):
        asked = await request.json()
        meta = asked["Pod"]["metadata"]
        feasible[f"{meta['namespace']}/{meta['name']}"] = set(asked["NodeNames"])
        refusals = dict.fromkeys(asked["NodeNames"], "only asking")
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": refusals})

    app, [port] = web.Application(), free_ports(1)
    app.router.add_post("/filter", refuse)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, port).start()
        yield f"http://{HOST}:{port}", feasible
    finally:
        await runner.cleanup()


def _configuration(kubeconfig, url):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 500, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": JUDGE}],
        "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
    }
