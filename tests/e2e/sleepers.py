"""Workloads that may sleep, on a real control plane, handled as their owner would with kubectl."""

import asyncio
import json
from contextlib import suppress

from services.common.errors import Unavailable
from services.kube.objects import Resource
from services.sandbox import manifests
from services.sandbox.crds import CRDS
from tests.e2e.harness import PATIENCE_S

EVENTS = Resource("v1", "events")
POLL_S = 0.2
ASLEEP = "tidemark.dev/asleep"
_SCALE = {
    "specReplicasPath": ".spec.size",
    "statusReplicasPath": ".status.size",
    "labelSelectorPath": ".status.selector",
}


async def so(read, expected):
    """Waits until an async `read` gives this."""
    __tracebackhide__ = True
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_S):
            while await read() != expected:
                await asyncio.sleep(POLL_S)
            return
    assert (found := await read()) == expected, f"{found!r} is still not {expected!r}"


class Sleeper:
    """A target with its HPA, and a metric that is named like them unless others are given."""

    def __init__(self, sandbox, metrics, target, *specs, **choices):
        self.name, self.target = target["metadata"]["name"], target
        specs = specs or [manifests.metric(self.name)]
        self.hpa = manifests.hpa(target, *specs, **{"idle_time": "1s", **choices})
        self._sandbox, self._kube, self._metrics = sandbox, sandbox.workload, metrics
        self.path, self._hpa_path = _path(target), _path(self.hpa)

    def queue(self, *values):
        self._metrics.set(self.name, *values)

    async def create(self):
        await self._sandbox.create(self.target, self.hpa)
        return self

    async def replicas(self):
        return (await self._kube.get(f"{self.path}/scale", dict))["spec"].get("replicas", 0)

    async def is_marked(self):
        return ASLEEP in (await self._kube.get(self.path, dict))["metadata"].get("labels", {})

    async def scale(self, replicas, by="kubectl"):
        change = {"spec": {"replicas": replicas}}
        await self._kube.patch(f"{self.path}/scale", change, version=None, manager=by)

    async def put_zero(self):
        """As a Go client does, which leaves a zero out."""
        meta = {"name": self.name, "namespace": "default"}
        body = json.dumps({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": meta})
        reply = await self._kube.transport.request("PUT", f"{self.path}/scale", {}, body.encode())
        assert reply.status == 200, reply.body

    async def annotate(self, name, value):
        notes = {f"tidemark.dev/{name}": value}
        await self._sandbox.patch(self.hpa, {"metadata": {"annotations": notes}})

    async def condition(self):
        conditions = (await self._kube.get(self._hpa_path, dict))["status"].get("conditions") or ()
        return next((each for each in conditions if each["type"] == "TidemarkScaleToZero"), {})

    async def standing(self):
        return (await self.condition()).get("reason")

    async def told(self, reason):
        """Waits for such an Event on the HPA or its target, and returns the first."""
        query = {"fieldSelector": f"involvedObject.name={self.name},reason={reason}"}
        async with asyncio.timeout(PATIENCE_S):
            while not (events := await self._kube.list(EVENTS.path("default/"), dict, query)):
                await asyncio.sleep(POLL_S)
        return events[0]

    async def outlasts(self, polls=8):
        """Waits until its metric has been read that many more times."""
        goal = self._metrics.requests[self.name] + polls

        async def is_read():
            return self._metrics.requests[self.name] >= goal

        await so(is_read, True)


async def install_crews(kube):
    """A kind with no pod template and no controller, whose count is not called `replicas`."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Crew", "plural": "crews"},
        "versions": [version | {"subresources": {"scale": _SCALE}}],
    }
    await kube.create(CRDS.path(), {"metadata": {"name": "crews.example.com"}, "spec": spec})

    async def is_served():
        with suppress(Unavailable):
            return bool((await kube.get("/apis/example.com/v1", dict))["resources"])

    await so(is_served, True)


def crew(name):
    return {
        "apiVersion": "example.com/v1",
        "kind": "Crew",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"size": 1, "template": "not a pod"},
        "status": {"size": 1, "selector": f"app={name}"},
    }


def _path(manifest):
    return manifests.resource_of(manifest).path(f"default/{manifest['metadata']['name']}")
