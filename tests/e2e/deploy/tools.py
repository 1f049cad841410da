"""Real Helm and kubectl, which see no cluster but the one that they are given."""

import asyncio
import json
import os
import subprocess

import yaml

from services.sandbox.autoscaler import clean_environment
from tests.e2e.deploy.manual import CHART
from tests.fakes.programs import find_program

IMAGE = "--set=image.repository=tidemark"
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def attempt(tool, *arguments, given=None, **environment):
    inherited = {k: v for k, v in clean_environment().items() if not k.startswith("HELM_")}
    environment = {**inherited, "KUBECONFIG": os.devnull, **environment}
    command = [find_program(tool), *arguments]
    return subprocess.run(command, input=given, env=environment, capture_output=True, text=True)


def run(tool, *arguments, **options):
    done = attempt(tool, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def render(values, name="tidemark", namespace="tidemark"):
    flags = [IMAGE, "--values=-", f"--namespace={namespace}"]
    text = run("helm", "template", name, CHART, *flags, given=json.dumps(values))
    return [each for each in yaml.load_all(text, LOADER) if each]


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def component(item):
    return item["metadata"]["labels"]["app.kubernetes.io/component"]


class Namespace:
    """One that enforces the restricted Pod Security Standard, for a release named tidemark."""

    def __init__(self, kubeconfig, name):
        self.kubeconfig, self.name = kubeconfig, name

    async def create(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        await self.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}])

    async def helm(self, *arguments, given=None):
        return await self._run("helm", *arguments, f"--namespace={self.name}", given=given)

    async def install(self, values, *more):
        """Or upgrade. Returns the release's objects as the API server has them."""
        flags = ["--install", IMAGE, "--values=-", "--set=pods.nodeSelector.runs=nowhere"]
        await self.helm("upgrade", "tidemark", CHART, *flags, *more, given=json.dumps(values))
        return await self.get("deployments,statefulsets,jobs,secrets,configmaps")

    async def get(self, kinds):
        listed = await self._run("kubectl", "get", kinds, "-o=json", f"--namespace={self.name}")
        return json.loads(listed)["items"]

    async def apply(self, objects, *flags):
        given = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        await self._run("kubectl", "create", "--filename=-", *flags, given=given)

    async def add_secrets(self, secrets):
        await self.apply(
            [self.object("Secret", name, stringData=data) for name, data in secrets.items()]
        )

    def object(self, kind, name, **fields):
        metadata = {"name": name, "namespace": self.name}
        return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}

    async def empty(self):
        """The sandbox has no garbage collector, runs no Job, and ends no namespace."""
        await self.helm("uninstall", "tidemark", "--ignore-not-found", "--no-hooks")
        flags = ["--all", "--wait=false", f"--namespace={self.name}"]
        while await self.get("replicasets,pods"):
            await self._run("kubectl", "delete", "replicasets,pods", *flags)

    async def _run(self, *arguments, given=None):
        return await asyncio.to_thread(run, *arguments, given=given, KUBECONFIG=self.kubeconfig)
