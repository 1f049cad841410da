"""When a group may not shrink, and when it cannot grow.

A lower count cannot name a MachineSet, so during a rollout it can cost any Machine of any set.
"""

from collections.abc import Iterator
from datetime import datetime

from events.groups import Veto, VetoKind
from services.providers.clusterapi import variants
from services.providers.clusterapi.api import DEPLOYMENT, POOL
from services.providers.clusterapi.group_objects import GroupObjects
from services.providers.clusterapi.variants import Variant, variant_of
from services.providers.clusterapi.wire import WireMachine


def vetoes(objects: GroupObjects, now: datetime) -> Iterator[Veto]:
    if cause := pause_reason(objects):
        yield Veto(VetoKind.PAUSED, cause)
    elif objects.owner.spec.paused:
        yield Veto(VetoKind.PAUSED, "its spec.paused is true")
    if rollout := _rollout(objects, now):
        yield Veto(VetoKind.ROLLOUT, rollout, "Cluster API")
    elif not _is_settled(objects):
        yield Veto(VetoKind.SETTLING, "Cluster API is catching up with a change")
    if pinned := _pinned(objects):
        yield Veto(VetoKind.GROW_ONLY, pinned)
    elif objects.kind == POOL and objects.owner.count and not objects.machines:
        yield Veto(VetoKind.GROW_ONLY, "it has no Machines, so none can be named for removal")
    elif variant_of(objects) is Variant.BLIND_POOL:
        kind = objects.owner.spec.template.spec.infrastructure_ref.kind
        yield Veto(VetoKind.GROW_ONLY, f"its {kind} might answer a lower count with any instance")


def machine_veto(objects: GroupObjects, machine: WireMachine) -> Veto | None:
    meta, paused = machine.metadata, objects.api.key("paused")
    if paused in meta.annotations:
        return Veto(VetoKind.PROTECTED, f"Machine {meta.key} has the annotation {paused}")
    return (
        variants.other_machine_veto(objects, machine)
        if variant_of(objects) is Variant.OPENSHIFT
        else None
    )


def stalled(objects: GroupObjects) -> str:
    return pause_reason(objects) or _pinned(objects)


def rollout_due(objects: GroupObjects) -> datetime | None:
    """The group's rollout-after time, unless its newest MachineSet is younger than that."""
    after = objects.owner.spec.rollout.after or objects.owner.spec.rollout_after
    born = objects.newest and objects.newest.metadata.creation_timestamp
    return after if after and born and born < after else None


def is_outdated(objects: GroupObjects, machine: WireMachine) -> bool:
    newest = objects.newest
    return newest is not None and (
        machine.metadata.owner("MachineSet") != newest.metadata.name or _template_changed(objects)
    )


def pause_reason(objects: GroupObjects) -> str:
    paused = objects.api.key("paused")
    if objects.cluster and objects.cluster.spec.paused:
        return f"Cluster {objects.cluster.metadata.name} is paused"
    if (authority := objects.owner.status.authoritative_api) not in ("", "MachineAPI"):
        return f"OpenShift has paused it, since its status.authoritativeAPI is {authority}"
    for each in (objects.owner, objects.newest):
        if each and paused in each.metadata.annotations:
            return f"{each.metadata.name} has the annotation {paused}"
    return ""


def _pinned(objects: GroupObjects) -> str:
    if objects.cluster is None:
        return ""
    workers, labels = objects.cluster.spec.topology.workers, objects.owner.metadata.labels
    is_pool = objects.kind == POOL
    name = labels.get(f"topology.{objects.api.key('pool-name' if is_pool else 'deployment-name')}")
    for worker in workers.machine_pools if is_pool else workers.machine_deployments:
        if worker.name == name and worker.replicas is not None:
            return f"the topology of Cluster {objects.cluster_name} pins its replicas; unset them"
    return ""


def _template_changed(objects: GroupObjects) -> bool:
    newest = objects.newest
    return bool(
        newest and newest.spec.template.spec.revision != objects.owner.spec.template.spec.revision
    )


def _rollout(objects: GroupObjects, now: datetime) -> str:
    if _template_changed(objects):
        return "its template has changed"
    newest = objects.newest
    parents = {each.metadata.owner("MachineSet") for each in objects.machines}
    for old in objects.sets:
        if old is not newest and (old.count or old.status.replicas or old.metadata.name in parents):
            return f"the older MachineSet {old.metadata.name} still has machines"
    if (due := rollout_due(objects)) and due <= now:
        return "its rollout-after time has passed"
    for machine in filter(_is_to_be_updated, objects.alive):
        return f"Machine {machine.metadata.key} is not up to date"
    return ""


def _is_to_be_updated(machine: WireMachine) -> bool:
    """Whether Cluster API will replace or update a Machine. RollingOut only sums these up.

    A kubelet whose version is not exactly the Machine's, such as v1.34.3-eks-1, makes the Machine
    "not up to date" for good. Cluster API does nothing about that, so it is no rollout.
    """
    status = machine.status
    if status.says("Updating", "True"):
        return True
    is_other_kubelet = status.node_info.kubelet_version not in ("", machine.spec.version)
    reasons = (each.reason for each in status.matching("UpToDate", "False"))
    return any(not (is_other_kubelet and reason == "Updating") for reason in reasons)


def _is_settled(objects: GroupObjects) -> bool:
    """Whether the controllers have caught up with the last resize, Tidemark's own included."""
    count = objects.owner.count
    if not objects.is_observed or len(objects.alive) > count:
        return False
    if variant_of(objects) is Variant.OPENSHIFT:
        return variants.has_counted(objects)
    return objects.kind != DEPLOYMENT or sum(each.count for each in objects.sets) == count
