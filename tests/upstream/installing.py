"""Installs a real program's CRDs and webhooks, for a process that runs beside the sandbox."""

import asyncio
import base64
import socket
from contextlib import suppress

import yaml

from services.common.errors import Unavailable
from services.kube.http import connect
from services.kube.objects import Object, Resource
from services.sandbox.crds import CRDS
from services.sandbox.processes import HOST, START_TIMEOUT_S

ADMISSION = "admissionregistration.k8s.io/v1"


def client_config(port, files, path="/convert"):
    bundle = base64.b64encode(files["ca.crt"].encode()).decode()
    return {"url": f"https://{HOST}:{port}{path}", "caBundle": bundle}


def load(path):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [each for each in yaml.load_all(path.read_text(), loader) if each]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


async def install(kubeconfig, crds, webhooks):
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
