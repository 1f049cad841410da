"""When a group may not shrink, and when it cannot grow.

A lower count cannot name a MachineSet, so during a rollout it can cost any Machine of any set.
"""

from collections.abc import Iterator
from datetime import datetime

from events.groups import Veto, VetoKind
from services.providers.clusterapi import openshift
from services.providers.clusterapi.api import DEPLOYMENT, POOL
from services.providers.clusterapi.family import Family
from services.providers.clusterapi.variants import Variant, variant_of
from services.providers.clusterapi.wire import WireMachine


def vetoes(family: Family, now: datetime) -> Iterator[Veto]:
    if cause := frozen(family):
        yield Veto(VetoKind.PAUSED, cause)
    elif family.owner.spec.paused:
        yield Veto(VetoKind.PAUSED, "its spec.paused is true")
    if rollout := _rollout(family, now):
        yield Veto(VetoKind.ROLLOUT, rollout, "Cluster API")
    elif not _is_settled(family):
        yield Veto(VetoKind.SETTLING, "Cluster API is catching up with a change")
    if pinned := _pinned(family):
        yield Veto(VetoKind.GROW_ONLY, pinned)
    elif family.kind == POOL and family.owner.count and not family.machines:
        yield Veto(VetoKind.GROW_ONLY, "it has no Machines, so none can be named for removal")
    elif variant_of(family) is Variant.BLIND_POOL:
        kind = family.owner.spec.template.spec.infrastructure_ref.kind
        yield Veto(VetoKind.GROW_ONLY, f"its {kind} might answer a lower count with any instance")


def machine_veto(family: Family, machine: WireMachine) -> Veto | None:
    meta, paused = machine.metadata, family.api.key("paused")
    if paused in meta.annotations:
        return Veto(VetoKind.PROTECTED, f"Machine {meta.key} has the annotation {paused}")
    return openshift.rival_of(family, machine) if variant_of(family) is Variant.OPENSHIFT else None


def stalled(family: Family) -> str:
    return frozen(family) or _pinned(family)


def rollout_due(family: Family) -> datetime | None:
    """The time after which its Machines are to be replaced. No event tells of its passing."""
    after = family.owner.spec.rollout.after or family.owner.spec.rollout_after
    born = family.newest and family.newest.metadata.creation_timestamp
    return after if after and born and born < after else None


def is_outdated(family: Family, machine: WireMachine) -> bool:
    newest = family.newest
    return newest is not None and (
        machine.metadata.owner("MachineSet") != newest.metadata.name or _template_changed(family)
    )


def frozen(family: Family) -> str:
    paused = family.api.key("paused")
    if family.cluster and family.cluster.spec.paused:
        return f"Cluster {family.cluster.metadata.name} is paused"
    if (authority := family.owner.status.authoritative_api) not in ("", "MachineAPI"):
        return f"OpenShift has paused it, since its status.authoritativeAPI is {authority}"
    for each in (family.owner, family.newest):
        if each and paused in each.metadata.annotations:
            return f"{each.metadata.name} has the annotation {paused}"
    return ""


def _pinned(family: Family) -> str:
    if family.cluster is None:
        return ""
    workers, labels = family.cluster.spec.topology.workers, family.owner.metadata.labels
    is_pool = family.kind == POOL
    name = labels.get(f"topology.{family.api.key('pool-name' if is_pool else 'deployment-name')}")
    for worker in workers.machine_pools if is_pool else workers.machine_deployments:
        if worker.name == name and worker.replicas is not None:
            return f"the topology of Cluster {family.cluster_name} pins its replicas; unset them"
    return ""


def _template_changed(family: Family) -> bool:
    newest = family.newest
    return bool(
        newest and newest.spec.template.spec.recipe != family.owner.spec.template.spec.recipe
    )


def _rollout(family: Family, now: datetime) -> str:
    if _template_changed(family):
        return "its template has changed"
    newest = family.newest
    parents = {each.metadata.owner("MachineSet") for each in family.machines}
    for old in family.sets:
        if old is not newest and (old.count or old.status.replicas or old.metadata.name in parents):
            return f"the older MachineSet {old.metadata.name} still has machines"
    if (due := rollout_due(family)) and due <= now:
        return "its rollout-after time has passed"
    for machine in filter(_is_to_be_updated, family.alive):
        return f"Machine {machine.metadata.key} is not up to date"
    return ""


def _is_to_be_updated(machine: WireMachine) -> bool:
    """The group's condition RollingOut and its count of up-to-date replicas only sum these up.

    A kubelet whose version is not exactly the Machine's, such as v1.34.3-eks-1, makes the Machine
    "not up to date" for good. Cluster API does nothing about that, so it is no rollout.
    """
    status = machine.status
    if status.says("Updating", "True"):
        return True
    is_other_kubelet = status.node_info.kubelet_version not in ("", machine.spec.version)
    reasons = (each.reason for each in status.matching("UpToDate", "False"))
    return any(not (is_other_kubelet and reason == "Updating") for reason in reasons)


def _is_settled(family: Family) -> bool:
    """These signs of a rollout also show for a moment after any resize, Tidemark's own included."""
    count = family.owner.count
    if not family.is_observed or len(family.alive) > count:
        return False
    if variant_of(family) is Variant.OPENSHIFT:
        return openshift.has_counted(family)
    return family.kind != DEPLOYMENT or sum(each.count for each in family.sets) == count
