"""What each group's next node really is, whatever Tidemark has been told."""

from services.sandbox import manifests
from services.sandbox.aws.model import TYPES, ZONES
from services.sandbox.aws.nodes import RESERVED
from tests.sim.kube.filters import new_node
from tests.sim.kube.pods import ZONE, amounts_of, labels_of

DRIVER_ZONE = "topology.ebs.csi.aws.com/zone"
"""The storage driver repeats a node's zone under this label, which no group declares."""
TEMPLATES = "sandboxmachinetemplates"


def give_zones(sim, rng):
    """Put each group of Cluster API's in one zone, before it has nodes. AWS's have zones."""
    for group in sim.world.groups() if sim.world_name != "aws" else ():
        stored = sim.world.node_group(group.name)
        # The groups that Tidemark creates copy what their base declares, and not its template.
        is_base = "tidemark.dev/autoprovision" in stored.stored["metadata"]["annotations"]
        if not (is_base or ZONE in _hardware(sim, group)["labels"]):
            put_in_zone(sim, group, rng.choice(ZONES[:2] * 2 + ZONES[2:]))


def put_in_zone(sim, group, zone):
    stored = sim.world.node_group(group.name)
    labels = {"labels": {ZONE: zone, DRIVER_ZONE: zone}}
    sim.cluster.storage.patch(TEMPLATES, stored.key, {"spec": {"template": {"spec": labels}}})
    declared = manifests.capacity_annotations("", "", {**group.labels, ZONE: zone})
    stored.edit(metadata={"annotations": declared})


def next_nodes(sim, group):
    """For each zone of the group: its next node there, and the most launches that reach it."""
    if sim.world_name != "aws":
        return [(node_from(_hardware(sim, group)), 1)]
    scaling_group = sim.world.cloud.scaling.groups[group.name]
    kind = TYPES[scaling_group.template.versions[0].instance_type]
    capacity = {"cpu": str(kind.cores), "memory": f"{kind.memory_mib}Mi"}
    sizes = {z: sum(each.zone == z for each in scaling_group.counted) for z in scaling_group.zones}
    hardware = {"capacity": capacity, "reserved": RESERVED, "taints": group.taints}
    return [
        (
            node_from(hardware | {"labels": {**group.labels, ZONE: zone, DRIVER_ZONE: zone}}),
            sum(max(0, size + 1 - other) for other in sizes.values()),
        )
        for zone, size in sizes.items()
    ]


def node_from(hardware):
    """`hardware` is as a SandboxMachineTemplate has it."""
    memory = amounts_of(hardware["capacity"])["memory"] - amounts_of(hardware["reserved"])["memory"]
    allocatable = {"cpu": hardware["capacity"]["cpu"], "memory": str(memory)}
    return new_node(hardware["labels"], hardware["taints"], allocatable)


def hardware_of(storage, template):
    return storage[TEMPLATES][f"default/{template}"]["spec"]["template"]["spec"]


def zones_of(sim):
    nodes = (node for group in sim.world.groups() for node, _ in next_nodes(sim, group))
    return sorted({labels_of(node)[ZONE] for node in nodes if ZONE in labels_of(node)})


def _hardware(sim, group):
    stored = sim.world.node_group(group.name)
    reference = stored.stored["spec"]["template"]["spec"].get("infrastructureRef")
    return hardware_of(sim.cluster.storage, reference["name"] if reference else stored.short_name)
