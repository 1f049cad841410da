"""The systems that serve Cluster API's kinds, and differ in how a count may be changed."""

from enum import Enum, auto

from services.providers.clusterapi.api import DEPLOYMENT, POOL
from services.providers.clusterapi.family import Family
from services.providers.clusterapi.origin import origin_of

OPENSHIFT_GROUP = "machine.openshift.io"
RANCHER_POOL = "rke.cattle.io/rke-machine-pool-name"
"""The label of a Machine template by which Rancher finds the pool whose quantity to change."""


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


def variant_of(objects: Family) -> Variant:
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


def count_path(objects: Family) -> str:
    return f"{objects.path}/scale" if variant_of(objects) is Variant.RANCHER else objects.path
