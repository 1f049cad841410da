"""A group's next node, from its hardware, its `node-template` tags and its EKS node group."""

import re
from collections.abc import Mapping

from events.devices import DeviceSet
from events.groups import GroupOptions, Template
from events.shapes import Taint
from services.kube.quantities import parse_resources
from services.providers.aws.hardware import InstanceSize
from services.providers.aws.launches import Malformed
from services.providers.aws.wire import Asg, Nodegroup
from services.providers.options import DEVICES, declared_devices, parse_options

PREFIX = "k8s.io/cluster-autoscaler/node-template/"
PODS = 110
EFFECTS = {
    "NO_SCHEDULE": "NoSchedule",
    "NO_EXECUTE": "NoExecute",
    "PREFER_NO_SCHEDULE": "PreferNoSchedule",
}

_REGION = re.compile(r"[a-z]+(?:-[a-z]+)+-\d+")


def node_template(
    asg: Asg, size: InstanceSize, revision: str, nodegroup: Nodegroup | None
) -> Template:
    labels = _well_known_labels(asg, size) | _under(asg.tags, "label/")
    taints = [_taint(key, text) for key, text in _under(asg.tags, "taint/").items()]
    resources = {"pods": PODS} | size.resources | _resources(asg.tags)
    if nodegroup:
        labels |= _nodegroup_labels(nodegroup)
        taints += [
            Taint(t.key, t.value, EFFECTS.get(t.effect, "NoSchedule")) for t in nodegroup.taints
        ]
        resources |= _resources(nodegroup.tags)
    distinct = tuple(dict.fromkeys(filter(None, taints)))
    devices = _devices(asg.tags | (nodegroup.tags if nodegroup else {}))
    return Template(resources, labels, distinct, revision, devices)


def group_options(asg: Asg) -> GroupOptions:
    return parse_options(_under(asg.tags, "autoscaling-options/"))


def _under(tags: Mapping[str, str], kind: str) -> dict[str, str]:
    prefix = PREFIX + kind
    return {
        key.removeprefix(prefix): value
        for key, value in sorted(tags.items())
        if key.startswith(prefix) and key != prefix
    }


def _well_known_labels(asg: Asg, size: InstanceSize) -> dict[str, str]:
    zone = asg.zones[0] if asg.zones else ""
    region = _REGION.match(zone)
    labels = {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": size.architecture,
        "node.kubernetes.io/instance-type": size.instance_type,
        "topology.kubernetes.io/region": region[0] if region else "",
        "topology.kubernetes.io/zone": zone,
        "topology.ebs.csi.aws.com/zone": zone,
    }
    return {key: value for key, value in labels.items() if value}


def _nodegroup_labels(nodegroup: Nodegroup) -> dict[str, str]:
    implied = {
        "eks.amazonaws.com/nodegroup": nodegroup.nodegroup_name,
        "eks.amazonaws.com/capacityType": nodegroup.capacity_type,
        "kubernetes.io/os": "windows" if nodegroup.ami_type.startswith("WINDOWS") else "",
    }
    return {key: value for key, value in implied.items() if value} | nodegroup.labels


def _taint(key: str, text: str) -> Taint | None:
    """Like Cluster Autoscaler, this passes over a taint that names no effect."""
    value, _, effect = text.rpartition(":")
    return Taint(key, value, effect) if ":" in text and effect in EFFECTS.values() else None


def _devices(tags: Mapping[str, str]) -> tuple[DeviceSet, ...]:
    try:
        return declared_devices(tags[DEVICES]) if tags.get(DEVICES) else ()
    except ValueError as error:
        raise Malformed(f"in its tag {DEVICES}, {error}. Correct or remove it.") from None


def _resources(tags: Mapping[str, str]) -> dict[str, int]:
    resources: dict[str, int] = {}
    for name, quantity in _under(tags, "resources/").items():
        try:
            resources |= parse_resources({name: quantity})
            if resources[name] < 0:
                raise ValueError(f"{quantity} is negative")
        except ValueError as error:
            raise Malformed(
                f"its tag {PREFIX}resources/{name} is wrong: {error}. Correct or remove it."
            ) from None
    return resources
