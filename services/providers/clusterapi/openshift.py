"""What an OpenShift MachineSet has seen, and which Machines it would delete first."""

from events.groups import Veto, VetoKind
from services.providers.clusterapi.family import Family
from services.providers.clusterapi.marks import MARK
from services.providers.clusterapi.wire import WireMachine

_DELETE_ANNOTATIONS = ("delete-machine", "cluster-api-delete-machine")


def has_counted(family: Family) -> bool:
    """Whether the set's status agrees with its Machines and their labels as they are now."""
    status, alive = family.owner.status, family.alive
    labelled = sum(_is_fully_labelled(family, each) for each in alive)
    return status.replicas == len(alive) and status.fully_labeled_replicas in (None, labelled)


def spare_label(family: Family, machine: WireMachine) -> str:
    """A label whose loss would show in the set's status, and leave the Machine in the set."""
    spec, selector = family.owner.spec, family.owner.spec.selector
    if not (family.owner.status.fully_labeled_replicas and _is_fully_labelled(family, machine)):
        return ""
    selected = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
    return max(spec.template.metadata.labels.keys() - selected, default="")


def rival_of(family: Family, machine: WireMachine) -> Veto | None:
    """Another Machine with a node that the set might delete, though this one is annotated."""
    for other in family.alive:
        meta = other.metadata
        if meta.uid == machine.metadata.uid or not other.status.node_ref:
            continue
        if MARK in meta.finalizers:
            return Veto(VetoKind.SETTLING, f"Machine {meta.key} is being removed")
        instead = f"its MachineSet might delete Machine {meta.key} instead"
        for key in map(family.api.key, _DELETE_ANNOTATIONS):
            if meta.annotations.get(key):
                fix = f"delete that Machine, or take its annotation {key} off"
                return Veto(VetoKind.PROTECTED, f"{instead}; {fix}")
        # Of two that have failed, either may go first. Otherwise each would keep the other.
        if other.status.terminal_failure and not machine.status.terminal_failure:
            return Veto(VetoKind.PROTECTED, f"{instead}, since that one has failed")
    return None


def _is_fully_labelled(family: Family, machine: WireMachine) -> bool:
    return family.owner.spec.template.metadata.labels.items() <= machine.metadata.labels.items()
