"""The systems that serve Cluster API's kinds, and differ in how a count may be changed."""

from enum import Enum, auto

from events.groups import Veto, VetoKind
from services.providers.clusterapi.api import DEPLOYMENT, POOL
from services.providers.clusterapi.group_objects import GroupObjects
from services.providers.clusterapi.marks import MARK
from services.providers.clusterapi.origin import origin_of
from services.providers.clusterapi.wire import WireMachine

OPENSHIFT_GROUP = "machine.openshift.io"
RANCHER_POOL = "rke.cattle.io/rke-machine-pool-name"
"""The label of a Machine template by which Rancher finds the pool whose quantity to change."""
_DELETE_ANNOTATIONS = ("delete-machine", "cluster-api-delete-machine")


class Variant(Enum):
    """Which implementation runs a group, and so how one of its Machines is safely deleted."""

    UPSTREAM = auto()
    RANCHER = auto()
    """Rancher keeps the count itself, and learns of a new one only from the scale subresource."""
    OPENSHIFT = auto()
    """A MachineSet does not count a Machine that is being deleted."""
    AZURE_POOL = auto()
    """A Machine with the annotation delete-machine is deleted, whatever the count."""
    BLIND_POOL = auto()
    """A lower count may cost any instance. An AWSMachinePool leaves the choice to AWS."""


_POOLS = {
    "AzureMachinePool": Variant.AZURE_POOL,
    "DockerMachinePool": Variant.UPSTREAM,
    "DevMachinePool": Variant.UPSTREAM,
}
"""The kinds whose providers' source shows that they honour delete-machine."""


def variant_of(objects: GroupObjects) -> Variant:
    owner, template = objects.owner.metadata, objects.owner.spec.template
    if objects.api.group == OPENSHIFT_GROUP:
        return Variant.OPENSHIFT
    if objects.kind == POOL:
        return _POOLS.get(template.spec.infrastructure_ref.kind, Variant.BLIND_POOL)
    is_labelled = objects.kind == DEPLOYMENT and RANCHER_POOL in template.metadata.labels
    # A group that Tidemark created is no pool of Rancher's, even if it has its base's label.
    return (
        Variant.RANCHER if is_labelled and not origin_of(objects.kind, owner) else Variant.UPSTREAM
    )


def count_path(objects: GroupObjects) -> str:
    return f"{objects.path}/scale" if variant_of(objects) is Variant.RANCHER else objects.path


def has_counted(objects: GroupObjects) -> bool:
    """Whether an OpenShift set's status agrees with its Machines and their present labels."""
    status, alive = objects.owner.status, objects.alive
    labelled = sum(_is_fully_labelled(objects, each) for each in alive)
    return status.replicas == len(alive) and status.fully_labeled_replicas in (None, labelled)


def spare_label(objects: GroupObjects, machine: WireMachine) -> str:
    """A label whose loss shows in an OpenShift set's status, yet keeps the Machine in it."""
    spec, selector = objects.owner.spec, objects.owner.spec.selector
    if not (objects.owner.status.fully_labeled_replicas and _is_fully_labelled(objects, machine)):
        return ""
    selected = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
    return max(spec.template.metadata.labels.keys() - selected, default="")


def other_machine_veto(objects: GroupObjects, machine: WireMachine) -> Veto | None:
    """A veto if an OpenShift set might delete another Machine, though this one is annotated."""
    for other in objects.alive:
        meta = other.metadata
        if meta.uid == machine.metadata.uid or not other.status.node_ref:
            continue
        if MARK in meta.finalizers:
            return Veto(VetoKind.SETTLING, f"Machine {meta.key} is being removed")
        instead = f"its MachineSet might delete Machine {meta.key} instead"
        for key in map(objects.api.key, _DELETE_ANNOTATIONS):
            if meta.annotations.get(key):
                fix = f"delete that Machine, or take its annotation {key} off"
                return Veto(VetoKind.PROTECTED, f"{instead}; {fix}")
        # If both Machines have failed, either may go first, or each would keep the other.
        if other.status.terminal_failure and not machine.status.terminal_failure:
            return Veto(VetoKind.PROTECTED, f"{instead}, since that one has failed")
    return None


def _is_fully_labelled(objects: GroupObjects, machine: WireMachine) -> bool:
    return objects.owner.spec.template.metadata.labels.items() <= machine.metadata.labels.items()
