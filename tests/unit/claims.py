"""Devices and claims for a cluster on paper. Capacities and counters are in whole units."""

import hashlib

import msgspec
from msgspec.structs import replace

from events.devices import (
    AllocatedDevice,
    Allocation,
    ClaimSpec,
    ClaimTemplate,
    Device,
    DeviceClass,
    DeviceRequest,
    DeviceSet,
    ExactRequest,
    NamedClaimSpec,
    NamedDeviceSet,
    ResourceClaim,
    ResourceSlice,
)
from events.shapes import PodClaim
from tests.unit.builders import Cluster, shape

DRIVER = "gpu.example.com"


def milli(**amounts):
    return {name: amount * 1000 for name, amount in amounts.items()}


def gpus(count, first=0, fields=None, **attributes):
    return tuple(Device(f"gpu-{first + n}", attributes, **(fields or {})) for n in range(count))


def pool(*devices, **fields):
    return DeviceSet(DRIVER, tuple(each for some in devices for each in some), **fields)


def where(test):
    """A selector, in which `it` stands for the device's attributes."""
    return test.replace("it.", f"device.attributes['{DRIVER}'].")


def exactly(count=1, *tests, **fields):
    return ExactRequest("gpu", selectors=tuple(map(where, tests)), count=count, **fields)


def asking(*requests, constraints=()):
    """Each request is one way to meet it, or a list of ways. They are named r0, r1 and so on."""

    def ways(request):
        if isinstance(request, ExactRequest):
            return (request,)
        return tuple(replace(each, name=f"way{n}") for n, each in enumerate(request))

    named = (DeviceRequest(f"r{n}", ways(each)) for n, each in enumerate(requests))
    return ClaimSpec(tuple(named), tuple(constraints))


def _hash(value):
    return hashlib.blake2b(msgspec.json.encode(value), digest_size=8).hexdigest()


class DeviceCluster(Cluster):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.put("device_classes", DeviceClass("gpu", (f"device.driver == '{DRIVER}'",)))

    def gpu_group(self, name, content, nodes=0, **fields):
        """A group that declares one pool, and its nodes, which publish it."""
        names = self.group(name, nodes, **{"cpu": 64, **fields})
        template = replace(self.state.groups[name].template, devices=(content,))
        self.change("groups", name, template=template)
        for node in names:
            self.publish(node, content)
        return names

    def publish(self, node, content, name="", **fields):
        if _hash(content) not in self.state.device_sets:
            self.put("device_sets", NamedDeviceSet(_hash(content), content))
        fields = {"pool": node or "network", "node": node, **fields}
        self.put("resource_slices", ResourceSlice(name or fields["pool"], _hash(content), **fields))

    def claiming(self, spec, **fields):
        """The shape of pods that each get a claim from a template."""
        name = f"default/{self._spec(spec)}"
        self.put("claim_templates", ClaimTemplate(name, _hash(spec)))
        return shape(device_claims=(PodClaim("gpu", template=name),), **fields)

    def sharing(self, spec, name="default/shared", **fields):
        """The shape of pods that all use one claim."""
        self.put("resource_claims", ResourceClaim(name, self._spec(spec)))
        return shape(device_claims=(PodClaim("gpu", claim=name),), **fields)

    def running(self, pod_shape, node, *devices, pool="", **held):
        """A pod on the node, whose claim holds the GPUs with these numbers."""
        [pod], [entry] = self.pods(pod_shape, on=node), pod_shape.device_claims
        results = tuple(AllocatedDevice(DRIVER, pool or node, f"gpu-{n}", **held) for n in devices)
        if entry.claim:
            claim = self.state.resource_claims[entry.claim]
        else:
            spec = self.state.claim_templates[entry.template].spec
            claim = ResourceClaim(f"{pod}-gpu", spec, pod, entry.name)
        allocation = claim.allocation or Allocation(results, "" if pool else node)
        users = (*claim.reserved_for, pod)
        self.put("resource_claims", replace(claim, allocation=allocation, reserved_for=users))
        return pod

    def _spec(self, spec):
        if _hash(spec) not in self.state.claim_specs:
            self.put("claim_specs", NamedClaimSpec(_hash(spec), spec))
        return _hash(spec)
