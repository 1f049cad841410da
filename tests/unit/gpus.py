"""The sandbox's GPUs and claims, read from their manifests into a cluster on paper."""

import msgspec
from msgspec.structs import replace

from events.devices import AllocatedDevice, Allocation, ResourceClaim
from events.shapes import PodClaim
from services.kube import devices
from services.providers.options import DEVICES, declared_devices
from services.sandbox import gpus
from tests.unit.builders import shape


def install(cluster):
    wire = msgspec.convert(gpus.device_class(), devices.WireDeviceClass)
    cluster.put("device_classes", devices.device_class_fact(wire))


def gpu_group(cluster, name, hardware, nodes=0, declares=True, **fields):
    """Its nodes have published their slices."""
    install(cluster)
    names = cluster.group(name, nodes, **fields)
    if declares:
        declare(cluster, name, hardware)
    for node in names:
        publish(cluster, *hardware.slices(node))
    return names


def declare(cluster, group, hardware):
    pools = declared_devices(hardware.described()[DEVICES])
    template = replace(cluster.state.groups[group].template, devices=pools)
    cluster.change("groups", group, template=template)


def publish(cluster, *slices):
    for each in slices:
        fact, content = devices.slice_fact(msgspec.convert(each, devices.WireSlice))
        cluster.put("device_sets", content)
        cluster.put("resource_slices", fact)


def claimant(cluster, *selectors, count=1, app="web", shared=False, **fields):
    """The shape of a pod that claims GPUs, from a template unless it is `shared`."""
    manifest = gpus.claim_template(app, *selectors, count=count)
    template, spec = devices.claim_template_fact(
        msgspec.convert(manifest, devices.WireClaimTemplate)
    )
    cluster.put("claim_specs", spec)
    if shared:
        cluster.put("resource_claims", ResourceClaim(template.name, spec.name))
    else:
        cluster.put("claim_templates", template)
    entry = PodClaim("gpu", **{"claim" if shared else "template": template.name})
    return shape(app=app, device_claims=(entry,), **{"cpu": 0.1, **fields})


def run(cluster, pod_shape, node, *indexes):
    """A pod that holds these GPUs of the node."""
    [pod], [entry] = cluster.pods(pod_shape, on=node), pod_shape.device_claims
    held = tuple(AllocatedDevice(gpus.DRIVER, node, f"gpu-{index}") for index in indexes)
    status = {"allocation": Allocation(held, node), "reserved_for": (pod,)}
    if entry.claim:
        cluster.change("resource_claims", entry.claim, **status)
    else:
        spec = cluster.state.claim_templates[entry.template].spec
        cluster.put("resource_claims", ResourceClaim(f"{pod}-gpu", spec, pod, "gpu", **status))
    return pod
