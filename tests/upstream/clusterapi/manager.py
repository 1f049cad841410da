"""Cluster API's own manager, as one process beside the sandbox's control plane."""

import asyncio
import random
from contextlib import asynccontextmanager, contextmanager

from services.common.tasks import stop
from services.kube.http import connect
from services.sandbox.cluster import POOL_LABEL, Sandbox, now
from services.sandbox.clusterapi import ClusterApi
from services.sandbox.gpus import GpuDriver
from services.sandbox.kubelet import Kubelet
from services.sandbox.processes import Processes, free_ports
from tests.e2e.deploy.certificates import Authority, write_files
from tests.upstream.clusterapi import infrastructure
from tests.upstream.installing import client_config, install, listens, load


@contextmanager
def real_manager(programs, kubeconfig):
    binary = programs("cluster-api-manager")
    crds = [load(path)[0] for path in sorted(programs("cluster-api/crds").glob("*.yaml"))]
    webhooks = load(programs("cluster-api/webhooks.yaml"))
    [port], files = free_ports(1), Authority().issue("cluster-api")
    for crd in crds:
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client_config(port, files)}
        crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    for hook in (hook for each in webhooks for hook in each["webhooks"]):
        hook["clientConfig"] = client_config(port, files, hook["clientConfig"]["service"]["path"])
    asyncio.run(install(kubeconfig, [*crds, *infrastructure.crds()], webhooks))
    with Processes() as processes:
        flags = [
            f"--kubeconfig={kubeconfig}",
            f"--webhook-port={port}",
            f"--webhook-cert-dir={write_files(processes.folder / 'certificates', files)}",
            "--health-addr=0",
            "--diagnostics-address=0",
        ]
        manager = processes.start("cluster-api", [binary, *flags], env={})
        manager.wait_until(lambda: listens(port))
        asyncio.run(_create_cluster(kubeconfig))
        yield manager


@asynccontextmanager
async def watching_sandbox(kubeconfig, kube):
    """A sandbox whose kubelet runs pods, and whose own Cluster API controllers only watch."""
    rng = random.Random()
    observer, kubelet = ClusterApi(kube, now=now, rng=rng), Kubelet(kube, now=now, rng=rng)
    driver = GpuDriver(kube, observer.manager.nodes, POOL_LABEL)
    runners = (
        kubelet.run(),
        driver.run(),
        *(each.run(rng, 3600) for each in observer.manager.informers),
    )
    tasks = [asyncio.create_task(each) for each in runners]
    try:
        await observer.synced()
        yield Sandbox(kubeconfig, kubeconfig, kube, kube, observer, kubelet, driver)
    finally:
        await stop(*tasks)


async def _create_cluster(kubeconfig):
    async with connect(str(kubeconfig)) as kube:
        await infrastructure.create_cluster(kube, kubeconfig)
