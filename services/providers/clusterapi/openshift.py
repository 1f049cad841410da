"""What an OpenShift MachineSet has seen, and which Machines it would delete first."""

from events.groups import Veto, VetoKind
from services.providers.clusterapi.family import Family
from services.providers.clusterapi.marks import MARK
from services.providers.clusterapi.wire import WireMachine

_DELETE_ANNOTATIONS = ("delete-machine", "cluster-api-delete-machine")


def has_counted(objects: Family) -> bool:
    """Whether the set's status agrees with its Machines and their labels as they are now."""
    status, alive = objects.owner.status, objects.alive
    labelled = sum(_is_fully_labelled(objects, each) for each in alive)
    return status.replicas == len(alive) and status.fully_labeled_replicas in (None, labelled)


def spare_label(objects: Family, machine: WireMachine) -> str:
    """A label whose loss would show in the set's status, and leave the Machine in the set."""
    spec, selector = objects.owner.spec, objects.owner.spec.selector
    if not (objects.owner.status.fully_labeled_replicas and _is_fully_labelled(objects, machine)):
        return ""
    selected = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
    return max(spec.template.metadata.labels.keys() - selected, default="")


def other_machine_veto(objects: Family, machine: WireMachine) -> Veto | None:
    """Another Machine with a node that the set might delete, though this one is annotated."""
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


def _is_fully_labelled(objects: Family, machine: WireMachine) -> bool:
    return objects.owner.spec.template.metadata.labels.items() <= machine.metadata.labels.items()
