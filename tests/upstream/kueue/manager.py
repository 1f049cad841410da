"""Kueue's own manager, with its webhooks, as one process beside the sandbox's control plane."""

import asyncio
import json
from contextlib import contextmanager

from services.kube.http import connect
from services.kube.objects import NAMESPACES
from services.sandbox.processes import HOST, Processes, free_ports
from tests.e2e.deploy.certificates import Authority, write_files
from tests.upstream.installing import client_config, install, listens, load

NAMESPACE = "kueue-system"


@contextmanager
def real_kueue(programs, kubeconfig):
    """Kueue makes a certificate for its Service, which the sandbox cannot route to.

    So it is left to make that one, and serves another. Its webhook configurations keep the names
    that they have before an installer adds a prefix, under which Kueue does not rewrite them.
    """
    binary = programs("kueue")
    crds = [load(path)[0] for path in sorted(programs("kueue-manifests/crds").glob("*.yaml"))]
    webhooks = load(programs("kueue-manifests/webhooks.yaml"))
    [port], files = free_ports(1), Authority().issue("kueue")
    for spec in (crd["spec"] for crd in crds):
        spec["versions"] = [each for each in spec["versions"] if each["storage"]]
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client_config(port, files)}
        spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    for each in webhooks:
        each["webhooks"] = list(filter(_is_for_jobs_or_queues, each["webhooks"]))
        for hook in each["webhooks"]:
            path = hook["clientConfig"]["service"]["path"]
            hook["clientConfig"] = client_config(port, files, path)
    asyncio.run(install(kubeconfig, crds, webhooks))
    asyncio.run(_create_secret(kubeconfig))
    with Processes() as processes:
        folder = write_files(processes.folder / "certificates", files)
        config = processes.folder / "kueue.json"
        config.write_text(json.dumps(_configuration(port, folder)))
        flags = [f"--kubeconfig={kubeconfig}", f"--config={config}"]
        manager = processes.start("kueue", [binary, *flags], env={})
        manager.wait_until(lambda: listens(port))
        try:
            yield manager
        finally:
            print("--- kueue", *manager.output().splitlines()[-40:], sep="\n")


def _is_for_jobs_or_queues(hook):
    return hook["rules"][0]["apiGroups"][0] in ("batch", "kueue.x-k8s.io")


def _configuration(port, certificates):
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "webhook": {"host": HOST, "port": port, "certDir": str(certificates)},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "featureGates": {"VisibilityOnDemand": False},
    }


async def _create_secret(kubeconfig):
    async with connect(str(kubeconfig)) as kube:
        await kube.create(NAMESPACES.path(), {"metadata": {"name": NAMESPACE}})
        secret = {"metadata": {"name": "kueue-webhook-server-cert"}}
        await kube.create(f"{NAMESPACES.path(NAMESPACE)}/secrets", secret)
