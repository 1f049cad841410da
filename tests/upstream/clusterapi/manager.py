"""Cluster API's own manager, as one process beside the sandbox's control plane."""

import asyncio
import base64
import random
import socket
from contextlib import asynccontextmanager, contextmanager, suppress

import yaml

from services.common.errors import Unavailable
from services.common.tasks import stop
from services.kube.http import connect
from services.kube.objects import Object, Resource
from services.sandbox.cluster import Sandbox, now
from services.sandbox.clusterapi import ClusterApi
from services.sandbox.crds import CRDS
from services.sandbox.kubelet import Kubelet
from services.sandbox.processes import HOST, START_TIMEOUT_S, Processes, free_ports
from tests.e2e.deploy.certificates import Authority, write_files
from tests.upstream.clusterapi import infrastructure

ADMISSION = "admissionregistration.k8s.io/v1"


@contextmanager
def real_manager(programs, kubeconfig):
    binary = programs("cluster-api-manager")
    crds = [_load(path)[0] for path in sorted(programs("cluster-api/crds").glob("*.yaml"))]
    webhooks = _load(programs("cluster-api/webhooks.yaml"))
    [port], files = free_ports(1), Authority().issue("cluster-api")
    for crd in crds:
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client_config(port, files)}
        crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    for hook in (hook for each in webhooks for hook in each["webhooks"]):
        hook["clientConfig"] = client_config(port, files, hook["clientConfig"]["service"]["path"])
    asyncio.run(_install(kubeconfig, [*crds, *infrastructure.crds()], webhooks))
    with Processes() as processes:
        flags = [
            f"--kubeconfig={kubeconfig}",
            f"--webhook-port={port}",
            f"--webhook-cert-dir={write_files(processes.folder / 'certificates', files)}",
            "--health-addr=0",
            "--diagnostics-address=0",
        ]
        manager = processes.start("cluster-api", [binary, *flags], env={})
        manager.wait_until(lambda: _listens(port))
        asyncio.run(_create_cluster(kubeconfig))
        yield manager


@asynccontextmanager
async def watching_sandbox(kubeconfig, kube):
    """A sandbox whose kubelet runs pods, and whose own Cluster API controllers only watch."""
    rng = random.Random()
    observer, kubelet = ClusterApi(kube, now=now, rng=rng), Kubelet(kube, now=now, rng=rng)
    runners = (kubelet.run(), *(each.run(rng, 3600) for each in observer.manager.informers))
    tasks = [asyncio.create_task(each) for each in runners]
    try:
        await observer.synced()
        yield Sandbox(kubeconfig, kubeconfig, kube, kube, observer, kubelet)
    finally:
        await stop(*tasks)


def client_config(port, files, path="/convert"):
    bundle = base64.b64encode(files["ca.crt"].encode()).decode()
    return {"url": f"https://{HOST}:{port}{path}", "caBundle": bundle}


def _load(path):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [each for each in yaml.load_all(path.read_text(), loader) if each]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


async def _install(kubeconfig, crds, webhooks):
    async with connect(str(kubeconfig)) as kube:
        for crd in crds:
            await kube.create(CRDS.path(), crd)
        for each in webhooks:
            await kube.create(Resource(ADMISSION, f"{each['kind'].lower()}s").path(), each)
        async with asyncio.timeout(START_TIMEOUT_S):
            for spec in (crd["spec"] for crd in crds):
                version = next(each["name"] for each in spec["versions"] if each["storage"])
                resource = Resource(f"{spec['group']}/{version}", spec["names"]["plural"])
                while not await _serves(kube, resource):
                    await asyncio.sleep(0.1)


async def _serves(kube, resource):
    with suppress(Unavailable):
        await kube.list(resource.path(), Object)
        return True
    return False


async def _create_cluster(kubeconfig):
    async with connect(str(kubeconfig)) as kube:
        await infrastructure.create_cluster(kube, kubeconfig)
